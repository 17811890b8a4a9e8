#pragma once

#include <sched.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <string>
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

/// The memory that this process and its children could take, within a container's limit too.
inline double free_gibibytes() {
  std::ifstream table("/proc/meminfo");
  std::string word;
  while (table >> word && word != "MemAvailable:") {
  }
  double kibibytes = 0;
  table >> kibibytes;
  double limit_in_bytes = 0;
  if (std::ifstream("/sys/fs/cgroup/memory.max") >> limit_in_bytes)
    kibibytes = std::min(kibibytes, limit_in_bytes / 1024);
  return kibibytes / (1 << 20);
}

}  // namespace stridecheck::detail
