#pragma once

// How a process was started, where its variables alone cannot tell.

#include <fcntl.h>
#include <unistd.h>

#include <fstream>
#include <stridecheck/support/descriptor.hpp>
#include <stridecheck/support/text.hpp>
#include <string>

namespace stridecheck::detail {

/// It is 0 if there is none.
inline pid_t parent_process_of(pid_t process) {
  std::ifstream status(cat("/proc/", process, "/status"));
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("PPid:")) return std::stoi(line.substr(line.find(':') + 1));
  }
  return 0;
}

inline bool is_started_by_open_mpi(pid_t process) {
  std::ifstream environment(cat("/proc/", process, "/environ"));
  for (std::string entry; std::getline(environment, entry, '\0');) {
    if (entry.starts_with("OMPI_COMM_WORLD_RANK=")) return true;
  }
  return false;
}

/// An interactive shell gives each command a process group of its own. A launcher's task, and whatever a script of that
/// task runs, stay in the group that leads the terminal's session.
inline bool is_typed_at_prompt() {
  const Descriptor terminal(::open("/dev/tty", O_RDONLY | O_CLOEXEC));
  return terminal.is_open() && ::getpgrp() != ::getsid(0);
}

/// Slurm starts each step from a daemon with a title such as "slurmstepd: [12.0]", or "slurmstepd: [12.batch]".
inline bool is_in_batch_script() {
  for (pid_t process = ::getppid(); process > 0; process = parent_process_of(process)) {
    std::ifstream command_line(cat("/proc/", process, "/cmdline"));
    std::string title;
    std::getline(command_line, title, '\0');
    if (title.starts_with("slurmstepd")) return contains_text(title, ".batch");
  }
  return false;
}

}  // namespace stridecheck::detail
