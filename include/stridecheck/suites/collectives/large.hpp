#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <stridecheck/layout/device_checks.hpp>
#include <stridecheck/ranks/worker.hpp>
#include <stridecheck/suites/collectives/buffers.hpp>
#include <stridecheck/suites/collectives/inputs.hpp>
#include <stridecheck/support/error.hpp>
#include <string>

// Which cases are checked on the GPU that they lie on, and how large a case may be.
namespace stridecheck::detail {

/// The kernels compute an element from its index alone, and compare it exactly.
inline bool kernels_can_check(const CollectiveCase& call) {
  const auto overlaps = [](const auto& entry) { return !entry.second.is_unique(); };
  if (std::ranges::any_of(call.layouts, overlaps) || call.sequence != Sequence{}) return false;
  if (!signature(call.operation).reduces) return true;
  const bool truncates = call.reduce_op.kind == ReduceOp::avg && !is_floating(call.dtype);
  return reduces_exactly(call) && !truncates;
}

/// Smaller cases go to the driver whole, which can then tell more of a failure.
inline bool is_checked_by_kernels(const CollectiveCase& call, Device device) {
  constexpr std::int64_t most_sent = std::int64_t{1} << 16;
  return device == Device::cuda && DeviceChecks::make != nullptr && largest_tensor(call) > most_sent &&
         kernels_can_check(call);
}

inline std::int64_t storage_bytes(const Buffer& buffer, Dtype dtype) {
  return StorageImage::storage_size(buffer.layout, dtype) * item_size(dtype);
}

inline std::int64_t case_bytes(const CollectiveCase& call) {
  std::int64_t bytes = 0;
  for (const CollectiveCase& each : calls_of(call)) {
    for (const Buffer& buffer : all_buffers(each)) bytes += storage_bytes(buffer, each.dtype);
  }
  return bytes;
}

inline constexpr std::int64_t gibibyte = std::int64_t{1} << 30;

/// Running out of memory would be blamed on the subject, so this refuses first. Returns the case's bytes.
inline std::int64_t require_room(const CollectiveCase& call, bool by_kernels) {
  constexpr std::int64_t copies = 3;  // The tensors, and a subject's packed input and output.
  const std::int64_t bytes = case_bytes(call);
  if (bytes <= gibibyte) return bytes;
  if (!by_kernels) {
    throw BeyondSubject(cat("its tensors take ", bytes >> 20,
                            " MiB, and the limit is 1024; make them smaller. Only exact cases on a GPU may take more"));
  }
  const auto gpus = static_cast<int>(Registry::instance().find_gpus().size());
  std::map<int, std::int64_t> by_gpu;
  std::int64_t needed = 0;
  for (const Buffer& buffer : all_buffers(call)) {
    std::int64_t& held = by_gpu[buffer.slot.rank % gpus];
    held += storage_bytes(buffer, call.dtype);
    needed = std::max(needed, copies * held);
  }
  if (needed > DeviceChecks::make()->free_bytes()) {
    throw BeyondSubject(
        cat("it needs ", needed / gibibyte + 1, " GiB on a GPU, and less is free; use smaller tensors or fewer ranks"));
  }
  return bytes;
}

}  // namespace stridecheck::detail
