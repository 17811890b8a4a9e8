#pragma once

#include <malloc.h>

namespace stridecheck::detail {

/// glibc maps each block of over 32 MiB afresh, and faulting it in costs a large case 40% of its time.
/// For our own processes only: a test's allocator is its own business.
inline void keep_freed_memory() {
  ::mallopt(M_MMAP_MAX, 0);
  ::mallopt(M_TRIM_THRESHOLD, 1 << 30);
}

}  // namespace stridecheck::detail
