#pragma once

// LibTorch exports ProcessGroupGloo but ships none of the Gloo headers that its own header includes. This folder
// declares just enough for that header to parse. CMake uses it only where the real headers are absent, and
// stridecheck never makes or calls any of these types.

#include <chrono>

namespace gloo {

class Context {
 public:
  void setTimeout(std::chrono::milliseconds timeout);
};

}  // namespace gloo
