#pragma once

#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <stridecheck/layout/storage_image.hpp>
#include <stridecheck/search/timing.hpp>
#include <stridecheck/tensor/rank.hpp>
#include <thread>
#include <utility>
#include <vector>

#ifdef STRIDECHECK_WITH_NCCL
#include <ATen/cuda/Sleep.h>
#endif

namespace stridecheck::detail {

/// Makes calls under a `Timing`. It never waits for the GPU between them, since any wait would hide a race.
class Pacer {
 public:
  /// `storages` are the bytes of every call's tensors, as they should be before it.
  Pacer(const Timing& timing, const Rank& rank, std::vector<at::Tensor> storages)
      : timing_(timing),
        is_late_(timing.late_rank == rank.index()),
        device_(rank.device()),
        live_(std::move(storages)) {
    for (const at::Tensor& storage : live_) kept_.push_back(storage.clone());
    if (!device_.is_cuda()) return;
    if (timing.late_inputs) std::ranges::for_each(live_, overwrite);
    cuda().synchronizeDevice(device_.index());
    if (timing.side_stream) stream_.reset_stream(side_stream());
  }

  /// Makes a call on `count` storages from `first`. They then go on to their next use, on the current stream.
  template <class Call>
  void pace(std::size_t first, std::size_t count, Call call) {
    if (is_late_) std::this_thread::sleep_for(std::chrono::microseconds(timing_.microseconds));
    if (device_.is_cuda() && timing_.late_streams) delay_other_streams();
    if (device_.is_cuda() && timing_.late_inputs) {
      delay(timing_.microseconds);
      for (std::size_t i = first; i < first + count; ++i) live_[i].copy_(kept_[i]);
    }
    for (std::size_t i = first; i < first + count; ++i) recycle(live_[i]);
    call();
    for (std::size_t i = first; i < first + count; ++i) {
      recycle(live_[i]);
      kept_[i].copy_(live_[i]);
      overwrite(live_[i]);
    }
  }

  /// Gives each storage what it held just after its call.
  void finish() {
    if (device_.is_cuda()) cuda().synchronizeDevice(device_.index());
    stream_.reset();
    for (std::size_t i = 0; i < live_.size(); ++i) live_[i].copy_(kept_[i]);
  }

 private:
  static c10::impl::VirtualGuardImpl cuda() { return {at::kCUDA}; }
  static void overwrite(const at::Tensor& bytes) { bytes.fill_(0x3C); }

  static void delay([[maybe_unused]] std::int64_t microseconds) {
#ifdef STRIDECHECK_WITH_NCCL
    constexpr std::int64_t cycles_per_microsecond = 2000;  // Near the fastest clock, so a delay is seldom short.
    at::cuda::sleep(microseconds * cycles_per_microsecond);
#endif
  }

  // Always the same one: the allocator keeps each stream's memory apart, and a rehearsal must warm it.
  [[nodiscard]] c10::Stream side_stream() const {
    static const c10::Stream stream = cuda().getStreamFromGlobalPool(device_);
    return stream;
  }

  void delay_other_streams() const {
    constexpr int streams_per_pool = 32;
    const c10::Stream current = cuda().getStream(device_);
    for (int i = 0; i < 2 * streams_per_pool; ++i) {
      const c10::StreamGuard other(cuda().getStreamFromGlobalPool(device_, /*isHighPriority=*/i % 2 == 1));
      if (other.current_stream() != current) delay(std::int64_t{2} * timing_.microseconds);
    }
  }

  // A subject's temporaries are about the size of its tensors, and the allocator hands out the best fit.
  void recycle(const at::Tensor& storage) const {
    if (!device_.is_cuda() || !timing_.recycled_memory) return;
    const std::int64_t unguarded = storage.numel() - StorageImage::leading_bytes - StorageImage::trailing_bytes;
    std::vector<at::Tensor> taken;
    for (const std::int64_t bytes : {unguarded, unguarded, unguarded / 2, 2 * unguarded}) {
      taken.push_back(at::empty({bytes}, storage.options()));
      overwrite(taken.back());
    }
  }

  Timing timing_;
  bool is_late_;
  at::Device device_;
  std::vector<at::Tensor> live_;
  std::vector<at::Tensor> kept_;
  c10::OptionalStreamGuard stream_;
};

/// Runs a timed case twice. Loading a kernel or pinning memory waits for the whole GPU, so a rehearsal gets that
/// done. It has other values, or a stale buffer would hold the right ones.
template <class Case, class Run>
auto rehearsed(const Case& drawn, Run run) {
  if (drawn.timing != Timing{}) {
    Case rehearsal = drawn;
    rehearsal.timing.microseconds = 0;
    ++rehearsal.seed;
    run(rehearsal);
  }
  return run(drawn);
}

}  // namespace stridecheck::detail
