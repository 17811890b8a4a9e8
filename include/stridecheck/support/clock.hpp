#pragma once

#include <chrono>
#include <limits>

namespace stridecheck::detail {

inline constexpr double never = std::numeric_limits<double>::infinity();

/// Seconds on this process's monotonic clock. Only differences mean anything.
inline double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace stridecheck::detail
