#pragma once

// A launcher binds each process to the cores of one rank. A launched process here starts many ranks, which inherit its
// binding, so it takes the cores of all the processes on its machine.

#include <sched.h>
#include <unistd.h>

#include <bitset>
#include <cstddef>
#include <fstream>
#include <set>
#include <stridecheck/ranks/ancestry.hpp>
#include <stridecheck/support/text.hpp>
#include <string>

namespace stridecheck::detail {

/// The logical processors on which a process may run.
using Binding = std::bitset<CPU_SETSIZE>;

/// It is empty if the kernel does not tell.
inline Binding binding_of(pid_t process) {
  cpu_set_t allowed{};
  ::sched_getaffinity(process, sizeof allowed, &allowed);
  Binding binding;
  for (std::size_t processor = 0; processor < binding.size(); ++processor)
    binding[processor] = CPU_ISSET(processor, &allowed);
  return binding;
}

/// Lets this thread, and all that it starts, also run on `more`. The kernel keeps it within its cgroup all the same.
inline void widen_binding(const Binding& more) {
  const Binding own = binding_of(::getpid());
  if (own.none()) return;
  cpu_set_t allowed{};
  for (std::size_t processor = 0; processor < own.size(); ++processor) {
    if (own[processor] || more[processor]) CPU_SET(processor, &allowed);
  }
  ::sched_setaffinity(0, sizeof allowed, &allowed);
}

/// One core may have several logical processors.
inline bool is_one_core(const Binding& binding) {
  std::set<std::string> cores;
  for (std::size_t processor = 0; processor < binding.size(); ++processor) {
    if (!binding[processor]) continue;
    std::string siblings = std::to_string(processor);
    std::ifstream(cat("/sys/devices/system/cpu/cpu", processor, "/topology/thread_siblings_list")) >> siblings;
    cores.insert(siblings);
  }
  return cores.size() == 1;
}

/// By default Open MPI binds each process of a small job to one core, even if it is alone on its machine. This gives
/// such a process what `--bind-to none` would have, which is the binding of Open MPI's own daemon.
inline void undo_open_mpi_binding() {
  if (!is_started_by_open_mpi(::getpid()) || !is_one_core(binding_of(::getpid()))) return;
  pid_t daemon = ::getppid();
  // A user's script may stand between the daemon and this process.
  while (is_started_by_open_mpi(daemon)) daemon = parent_process_of(daemon);
  widen_binding(binding_of(daemon));
}

}  // namespace stridecheck::detail
