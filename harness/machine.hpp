#pragma once

#include <string>

namespace stridecheck::program {

/// What this build can use on this machine.
struct Machine {
  std::string libtorch;  ///< The version.
  std::string nccl;      ///< The version, or empty if the build has none.
  int gpus = 0;
  std::string why_no_gpu;  ///< The cause and the remedy.
};

/// Starts the CUDA driver, so only the driver process may call it.
Machine inspect_machine();

/// The reference's tensors are small, and OpenMP threads that spin between cases would starve the ranks.
void use_one_thread();

}  // namespace stridecheck::program
