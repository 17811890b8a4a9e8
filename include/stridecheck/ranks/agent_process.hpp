#pragma once

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>
#include <stridecheck/support/spawn.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <stridecheck/ranks/agent.hpp>
#include <stridecheck/ranks/channel.hpp>
#include <stridecheck/ranks/worker.hpp>
#include <stridecheck/support/clock.hpp>
#include <stridecheck/support/error.hpp>
#include <stridecheck/support/interrupt.hpp>
#include <string>
#include <utility>
#include <vector>

namespace stridecheck {
namespace detail {

inline constexpr const char* agent_variable = "STRIDECHECK_AGENT";
inline constexpr int agent_socket = 3;

inline std::string executable_path() { return std::filesystem::read_symlink("/proc/self/exe").string(); }

/// The driver's handle on its agent: a fresh exec of this binary, so that no thread or CUDA context of the
/// driver reaches a rank.
class AgentProcess {
 public:
  AgentProcess() {
    if (!Registry::instance().agent_entry_exists) {
      throw Error(
          "ranks are copies of this program, and it has no entry for them. Include <stridecheck/catch2.hpp> in a "
          "Catch2 test, or call stridecheck::serve_ranks_if_asked() first in main()");
    }
    auto [ours, theirs] = Channel::socket_pair();
    // In a session of its own the agent outlives Ctrl-C or a kill of the driver's group, and cleans up.
    pid_ = spawn({.command = {executable_path()},
                  .descriptors = {{agent_socket, theirs.get()}},
                  .variables = {std::string(agent_variable) + "=1"},
                  .file = "/proc/self/exe",
                  .own_session = true});
    channel_ = Channel(std::move(ours));
  }

  AgentProcess(const AgentProcess&) = delete;
  AgentProcess& operator=(const AgentProcess&) = delete;

  ~AgentProcess() {
    ::shutdown(channel_.descriptor(), SHUT_RDWR);
    while (::waitpid(pid_, nullptr, 0) < 0 && errno == EINTR) {
    }
  }

  void send(const Frame& frame) { channel_.send(frame); }

  /// The next frame, or nothing once `until` has passed with none waiting.
  std::optional<Frame> receive(double until) {
    for (;;) {
      if (auto frame = channel_.next()) return frame;
      if (InterruptGuard::interrupted()) throw Interrupted{};
      // The signal may go to another thread, so the wait is cut into slices.
      const double seconds = std::clamp(until - now(), 0.0, 0.1);
      pollfd readable{channel_.descriptor(), POLLIN, 0};
      if (::poll(&readable, 1, static_cast<int>(std::ceil(seconds * 1000))) <= 0) {
        if (seconds == 0) return std::nullopt;
      } else if (!channel_.fill(Waiting::forbidden)) {
        throw Error("the process that starts the ranks has ended; look for its message above, or for a lack of memory");
      }
    }
  }

 private:
  pid_t pid_ = 0;
  Channel channel_;
};

}  // namespace detail

/// Call first in `main`. Ranks are copies of the running program, and in such a copy this never returns.
/// `<stridecheck/catch2.hpp>` makes the call for a Catch2 test.
inline void serve_ranks_if_asked() {
  detail::Registry::instance().agent_entry_exists = true;
  if (std::getenv(detail::agent_variable) == nullptr) return;
  ::unsetenv(detail::agent_variable);
  ::fcntl(detail::agent_socket, F_SETFD, FD_CLOEXEC);
  detail::Agent(detail::Descriptor(detail::agent_socket)).serve();
}

}  // namespace stridecheck
