#include "machine.hpp"

#include <ATen/Parallel.h>

#include <stridecheck/support/text.hpp>
#include <stridecheck/tensor/process_group.hpp>

namespace stridecheck::program {

Machine inspect_machine() {
  Machine machine{TORCH_VERSION, "", detail::usable_gpus(), ""};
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

void use_one_thread() { at::set_num_threads(1); }

}  // namespace stridecheck::program
