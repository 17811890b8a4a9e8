#pragma once

// A stand-in: see gloo/context.h.

namespace gloo::transport {

class Device;

// Complete, because LibTorch's header holds one in a std::unique_ptr.
class UnboundBuffer {
 public:
  virtual ~UnboundBuffer();
};

}  // namespace gloo::transport
