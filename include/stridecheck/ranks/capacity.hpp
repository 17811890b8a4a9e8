#pragma once

#include <algorithm>
#include <sstream>
#include <stridecheck/support/text.hpp>
#include <string>
#include <vector>

namespace stridecheck::detail {

inline constexpr int most_jobs = 64;

/// How many groups of ranks a machine can bear.
struct Capacity {
  int cores = 1;
  double host_gibibytes = 0;  ///< Of memory that is free.
  int gpus = 0;               ///< It is 0 for ranks on the CPU.
  int gpu_gibibytes = 0;
  bool is_one_host = true;
  double model_gibibytes = 0;  ///< What training the user's own model adds to a rank.

  /// How many groups can each have GPUs of their own. It is 1 where all must share, as on several hosts.
  [[nodiscard]] int lanes(int world) const { return is_one_host ? std::max(gpus / world, 1) : 1; }

  /// How many groups work at once, unless the user says.
  [[nodiscard]] int jobs(int world) const {
    constexpr int most_on_the_cpu = 8;
    // Groups on one GPU take turns, so more than these only hide the time that a group takes to start.
    constexpr int most_on_one_gpu = 4;
    // A job keeps a lasting group, a used one and a spare, and its reference is as large as a rank.
    const int by_memory = static_cast<int>(host_gibibytes / 2 / ((3 * world + 1) * gibibytes_of_rank()));
    // A job's ranks rest while its reference runs, so one more job keeps the cores busy.
    if (gpus == 0) return std::clamp(std::min(cores / world + 1, by_memory), 1, most_on_the_cpu);
    // NCCL spins while it waits, so each rank needs a core to itself.
    const int by_host = std::min(cores / (world + 1), by_memory);
    if (lanes(world) > 1) return std::clamp(by_host, 1, std::min(lanes(world), most_jobs));
    return std::clamp(std::min(by_host, groups_in_gpu_memory(world) / 4), 1, most_on_one_gpu);
  }

  /// How many groups of one lane may form in the background, while that many jobs use it.
  [[nodiscard]] int spares(int world, int jobs) const {
    const int by_cores = cores / (world * lanes(world));
    if (gpus == 0) return std::min(by_cores / 2, jobs);
    // A GPU gives about one new group a second, however many are forming, and they slow its other work.
    const int wanted = std::clamp(by_cores, 1, 4);
    return std::clamp(groups_in_gpu_memory(world) - 3 * jobs, 0, wanted);
  }

 private:
  [[nodiscard]] double gibibytes_of_rank() const { return (gpus == 0 ? 0.25 : 1) + model_gibibytes; }

  /// Half of the memory is left to the cases, since running out would be blamed on them.
  [[nodiscard]] int groups_in_gpu_memory(int world) const {
    const int ranks_per_gpu = (world + gpus - 1) / gpus;
    return static_cast<int>(gpu_gibibytes / (2 * ranks_per_gpu * gibibytes_of_rank()));
  }
};

/// The value of CUDA_VISIBLE_DEVICES that shows a group only the GPUs of its lane, given this process's own value.
/// Frameworks take rank i to have GPU i, and so it has in every lane.
inline std::string gpus_of_lane(int lane, int width, const std::string& own_value) {
  std::vector<std::string> visible;
  std::istringstream names(own_value);
  for (std::string gpu; std::getline(names, gpu, ',');) visible.push_back(gpu);
  std::vector<std::string> own;
  for (int gpu = lane * width; gpu < (lane + 1) * width; ++gpu)
    own.push_back(visible.empty() ? std::to_string(gpu) : visible.at(static_cast<std::size_t>(gpu)));
  return join(own, ",");
}

}  // namespace stridecheck::detail
