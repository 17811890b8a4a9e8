#pragma once

#include <fcntl.h>
#include <sys/prctl.h>

#include <csignal>
#include <cstdlib>
#include <stridecheck/ranks/agent.hpp>
#include <stridecheck/ranks/agents.hpp>
#include <stridecheck/ranks/binding.hpp>
#include <stridecheck/ranks/host_server.hpp>
#include <stridecheck/ranks/job.hpp>
#include <stridecheck/ranks/launcher.hpp>
#include <stridecheck/support/memory.hpp>
#include <string>

namespace stridecheck::detail {

/// Turns this process into an agent or a host's server if it was started as one, and then never returns.
inline void take_role() {
  Registry::instance().agent_entry_exists = true;
  if (const std::string kind = variable(agent_variable); !kind.empty()) {
    ::unsetenv(agent_variable);
    ::fcntl(agent_socket, F_SETFD, FD_CLOEXEC);
    // A host's server holds no end of the socket, so its death would go unnoticed.
    if (kind == "hosted") ::prctl(PR_SET_PDEATHSIG, SIGTERM);
    forget_launcher();
    keep_freed_memory();
    Agent(Descriptor(agent_socket)).serve();
  }
  take_ctest_gpus();
  if (Registry::instance().collect_cards == nullptr) return;
  if (variable(launcher_variable).empty()) undo_open_mpi_binding();
  const auto launch = read_launch();
  if (!launch) return;
  ::setenv(launcher_variable, "none", 1);  // For any program that this one starts.
  if (launch->index > 0) HostServer::serve(*launch);
  Job::instance().gather(*launch);
}

}  // namespace stridecheck::detail
