#include <stridecheck/collectives.hpp>

// This comes after stridecheck's headers, which keep it from redefining CHECK.
#include <ATen/Parallel.h>

#include "../cli/edition.hpp"
#include "checks.hpp"

namespace stridecheck::program {

void prepare_edition(int /*argc*/, char** /*argv*/) {}

// The reference's tensors are small, and OpenMP threads that spin between cases would starve the ranks.
void prepare_driver() { at::set_num_threads(1); }

Machine inspect_machine() {
  Machine machine{"LibTorch", TORCH_VERSION, "", detail::usable_gpus(), ""};
#ifdef STRIDECHECK_WITH_NCCL
  machine.nccl = detail::cat(NCCL_MAJOR, '.', NCCL_MINOR, '.', NCCL_PATCH);
#endif
  if (machine.nccl.empty()) {
    machine.why_no_gpu =
        "this build has no CUDA support; install a CUDA build of PyTorch and the CUDA Toolkit, then run ci/quickstart "
        "again";
  } else if (machine.gpus == 0) {
    machine.why_no_gpu = "CUDA sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES";
  }
  return machine;
}

std::vector<Check> checks_in_cpp() {
  std::vector<Check> checks{collectives_check<subjects::Gloo>(), collectives_check<subjects::Nccl>()};
  for (Check& check : nccl_raw_checks()) checks.push_back(std::move(check));
  checks.push_back(collectives_check<subjects::Safe>());
  for (Check& check : libtorch_checks()) checks.push_back(std::move(check));
  return checks;
}

std::string why_absent(const std::string& subject) {
  const Machine machine = inspect_machine();
  if (machine.gpus == 0) return subject + " needs a GPU here, but " + machine.why_no_gpu;
  return subject + " needs NCCL 2.28 or newer, and this build found no such libnccl.so.2; install one and build again";
}

}  // namespace stridecheck::program
