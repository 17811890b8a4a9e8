#pragma once

// ProcessGroupNCCL throws for some dtypes between ncclGroupStart and ncclGroupEnd. NCCL then only queues each later
// call of that thread, so later cases would be wrong or would hang. Ending NCCL's group is not enough, because LibTorch
// may still be coalescing. So the rank tells the driver, which replaces it.

#include <dlfcn.h>

#include <cstdio>

namespace stridecheck::detail {

/// A rank prints this line. The worker in Python has the same one.
inline constexpr const char* open_nccl_group_line = "stridecheck: the error has left a group of NCCL calls open\n";

/// A rank on a GPU calls this after an error, on the thread that threw it.
inline void tell_of_open_nccl_group() {
  constexpr int no_group_is_open = 5;  // It is NCCL's code for invalid usage.
  const auto end_group = reinterpret_cast<int (*)()>(::dlsym(RTLD_DEFAULT, "ncclGroupEnd"));
  if (end_group != nullptr && end_group() != no_group_is_open)
    static_cast<void>(std::fputs(open_nccl_group_line, stderr));
}

}  // namespace stridecheck::detail
