#pragma once

#include <chrono>
#include <cstdint>
#include <stridecheck/kernels/sweep.cuh>

namespace stridecheck {
namespace detail {

/// It counts naps rather than watch a clock, so that nothing can keep it from ending.
template <unsigned nap_nanoseconds>
__global__ void nap(std::int64_t naps) {
  while (naps-- > 0) __nanosleep(nap_nanoseconds);
}

}  // namespace detail

namespace kernels {

inline constexpr std::chrono::microseconds longest_delay = std::chrono::seconds(1);

/// Holds up the stream for about this long, and at most twice that, so that a missing wait on it fails every time.
inline void delay(std::chrono::microseconds duration, cudaStream_t stream = nullptr) {
  constexpr unsigned nap_microseconds = 16;
  if (duration > longest_delay) throw Error("a stream may be delayed by at most a second");
  detail::nap<1000 * nap_microseconds><<<1, 1, 0, stream>>>(duration.count() / nap_microseconds + 1);
  detail::require_success(cudaGetLastError(), "launching a delay");
}

}  // namespace kernels
}  // namespace stridecheck
