#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <stridecheck/layout/device_checks.hpp>
#include <stridecheck/ranks/job.hpp>
#include <stridecheck/ranks/seating.hpp>
#include <stridecheck/ranks/worker.hpp>
#include <stridecheck/suites/collectives/buffers.hpp>
#include <stridecheck/suites/collectives/calls.hpp>
#include <stridecheck/suites/collectives/inputs.hpp>
#include <stridecheck/support/error.hpp>
#include <string>
#include <vector>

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

/// Throws unless each rank's tensors fit on the GPU on which it is seated.
///
/// The driver can measure what is free only on its own first GPU, since a context on another would take memory from a
/// rank. Any other GPU is taken to be empty but for its ranks. If it is not, they run out of memory, which is no
/// finding.
inline void require_room_on_gpus(const CollectiveCase& call, const std::vector<Host>& hosts,
                                 std::int64_t free_on_first_gpu) {
  constexpr std::int64_t copies = 3;  // The tensors, and a subject's packed input and output.
  constexpr std::int64_t taken_by_idle_rank = gibibyte;
  const std::vector<Seat> seats = choose_seats(process_count(call), Device::cuda, hosts);
  const auto gpu_of = [&](const Seat& seat) { return hosts[seat.host].gpus[static_cast<std::size_t>(seat.gpu)]; };
  const std::vector<int> members = members_of(call);
  std::map<std::string, std::int64_t> needed_by_gpu;
  for (const Buffer& buffer : all_buffers(call)) {
    const auto rank = static_cast<std::size_t>(members[static_cast<std::size_t>(buffer.slot.rank)]);
    needed_by_gpu[gpu_of(seats[rank])] += copies * storage_bytes(buffer, call.dtype);
  }
  for (const Seat& seat : seats) {
    const Host& host = hosts[seat.host];
    const std::int64_t size = host.gibibytes.at(static_cast<std::size_t>(seat.gpu)) * gibibyte;
    const std::int64_t taken = std::ranges::count(seats, gpu_of(seat), gpu_of) * taken_by_idle_rank;
    const bool is_measured = seat.host == 0 && seat.gpu == 0;
    const std::int64_t needed = needed_by_gpu[gpu_of(seat)];
    if (needed <= (is_measured ? free_on_first_gpu : size - taken)) continue;
    throw BeyondSubject(cat("it needs ", needed / gibibyte + 1, " GiB on GPU ", seat.gpu,
                            host.name.empty() ? "" : " of " + host.name,
                            ", and less is free; use smaller tensors or fewer ranks"));
  }
}

/// The run's hosts, each with the sizes of its GPUs.
inline std::vector<Host> hosts_with_memory() {
  const std::vector<Gpu> own_gpus = Registry::instance().find_gpus();
  std::vector<Host> hosts = Job::instance().hosts(static_cast<int>(own_gpus.size()));
  // Only a launched process has a card, which is where the sizes come from.
  if (hosts.size() > 1) return hosts;
  for (const Gpu& gpu : own_gpus) hosts.front().gibibytes.push_back(gpu.gibibytes);
  return hosts;
}

/// Running out of memory would be blamed on the subject, so this refuses first. Returns the case's bytes.
inline std::int64_t require_room(const CollectiveCase& call, bool by_kernels) {
  const std::int64_t bytes = case_bytes(call);
  if (bytes <= gibibyte) return bytes;
  if (!by_kernels) {
    throw BeyondSubject(cat("its tensors take ", bytes >> 20,
                            " MiB, and the limit is 1024; make them smaller. Only exact cases on a GPU may take more"));
  }
  require_room_on_gpus(call, hosts_with_memory(), DeviceChecks::make()->free_bytes());
  return bytes;
}

}  // namespace stridecheck::detail
