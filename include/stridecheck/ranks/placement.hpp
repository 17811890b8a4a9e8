#pragma once

#include <algorithm>
#include <map>
#include <stridecheck/support/device.hpp>
#include <stridecheck/support/error.hpp>
#include <stridecheck/support/text.hpp>
#include <string>
#include <vector>

namespace stridecheck::detail {

struct Seat {
  int gpu = -1;  ///< The CUDA ordinal, or -1 on the CPU.
  std::map<std::string, std::string> environment{};
};

struct Placement {
  std::vector<Seat> seats;
  std::string description;
};

inline void require_gpus(int visible, int required) {
  if (visible >= required) return;
  throw Error(cat("this run needs ", counted(required, "GPU"), " and ", visible,
                  " can be used here; `stridecheck doctor` says why. Run it on a larger machine, or ask for less"));
}

/// How many groups may form in the background. On GPUs a rank takes about 1 GiB, two world sizes may be alive at
/// once, and half of the memory is left to the cases: running out would be blamed on the subject.
inline int spare_groups(int world, int cores, int gpus, int gpu_gibibytes) {
  if (gpus == 0) return std::min(cores / (2 * world), 1);
  const int ranks_per_gpu = (world + gpus - 1) / gpus;
  return std::clamp(gpu_gibibytes / (4 * ranks_per_gpu) - 1, 0, std::clamp(cores / (2 * world), 1, 4));
}

inline Placement place_ranks(int world, Device device, int visible_gpus) {
  Placement placement{std::vector<Seat>(static_cast<std::size_t>(world)), counted(world, "rank") + " on the CPU"};
  if (device == Device::cpu) return placement;
  require_gpus(visible_gpus, 1);
  const bool shared = visible_gpus < world;
  int rank = 0;
  for (Seat& seat : placement.seats) {
    seat.gpu = rank % visible_gpus;
    if (shared) {
      // NCCL refuses two ranks on one GPU unless it takes them for different hosts.
      seat.environment = {{"NCCL_HOSTID", cat("stridecheck-rank-", rank)},
                          {"NCCL_SOCKET_IFNAME", "lo"},
                          {"NCCL_IB_DISABLE", "1"},
                          {"NCCL_RAS_ENABLE", "0"}};
    }
    ++rank;
  }
  placement.description = shared ? cat(world, " ranks share ", counted(visible_gpus, "GPU"),
                                       " over NCCL's socket transport; NVLink, P2P and shared memory are not exercised")
                                 : counted(world, "rank") + ", one GPU each";
  return placement;
}

}  // namespace stridecheck::detail
