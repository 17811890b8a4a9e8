#pragma once

#include <sched.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <thread>

namespace stridecheck::detail {

/// The cores that this process may use. A launcher's binding or a container's quota may leave it few of the machine's.
inline int usable_cores() {
  cpu_set_t allowed;
  const bool has_mask = ::sched_getaffinity(0, sizeof allowed, &allowed) == 0;
  const int cores = has_mask ? CPU_COUNT(&allowed) : static_cast<int>(std::thread::hardware_concurrency());
  std::int64_t quota = 0;
  std::int64_t period = 0;
  const bool has_quota = static_cast<bool>(std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period) && period > 0;
  return has_quota ? static_cast<int>(std::clamp<std::int64_t>(quota / period, 1, cores)) : cores;
}

}  // namespace stridecheck::detail
