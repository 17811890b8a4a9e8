#pragma once

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <filesystem>
#include <map>
#include <optional>
#include <stridecheck/ranks/channel.hpp>
#include <stridecheck/ranks/job.hpp>
#include <stridecheck/ranks/worker.hpp>
#include <stridecheck/support/clock.hpp>
#include <stridecheck/support/error.hpp>
#include <stridecheck/support/interrupt.hpp>
#include <stridecheck/support/spawn.hpp>
#include <string>
#include <utility>
#include <vector>

namespace stridecheck::detail {

inline constexpr const char* agent_variable = "STRIDECHECK_AGENT";
inline constexpr int agent_socket = 3;

inline std::string executable_path() { return std::filesystem::read_symlink("/proc/self/exe").string(); }

/// A fresh exec of this binary, so that no thread or CUDA context reaches a rank. In a session of its own it outlives
/// Ctrl-C or a kill of our process group, and cleans up.
inline pid_t spawn_agent(const Descriptor& socket, const std::string& kind) {
  return spawn({.command = {executable_path()},
                .descriptors = {{agent_socket, socket.get()}},
                .variables = {cat(agent_variable, '=', kind)},
                .file = "/proc/self/exe",
                .own_session = true});
}

/// The driver's agents: one here, and one on each other host that gets a rank.
class Agents {
 public:
  Agents() {
    if (!Registry::instance().agent_entry_exists) {
      throw Error(
          "ranks are copies of this program, and it has no entry for them. Include <stridecheck/catch2.hpp> in a "
          "Catch2 test, or call stridecheck::serve_ranks_if_asked() first in main()");
    }
    auto [ours, theirs] = Channel::socket_pair();
    own_pid_ = spawn_agent(theirs, "local");
    channels_.emplace(0, std::move(ours));
  }
  Agents(const Agents&) = delete;
  Agents& operator=(const Agents&) = delete;
  ~Agents() {
    for (const auto& [host, channel] : channels_) ::shutdown(channel.descriptor(), SHUT_RDWR);
    while (::waitpid(own_pid_, nullptr, 0) < 0 && errno == EINTR) {
    }
  }

  void send(std::size_t host, const Frame& frame) {
    if (!channels_.contains(host)) channels_.emplace(host, Job::instance().start_agent(host));
    // A lost host takes nothing, so its frames wait in the channel.
    channels_.at(host).send(frame, host == 0 ? Waiting::allowed : Waiting::forbidden);
  }

  /// The next frame, or nothing once `until` has passed with none waiting.
  std::optional<Frame> receive(double until) {
    for (;;) {
      for (auto& [host, channel] : channels_) {
        if (auto frame = channel.next()) return frame;
      }
      Job::instance().watch();
      if (InterruptGuard::interrupted()) throw Interrupted{};
      // The signal may go to another thread, so the wait is cut into slices.
      const double seconds = std::clamp(until - now(), 0.0, 0.1);
      if (!exchange(seconds) && seconds == 0) return std::nullopt;
    }
  }

 private:
  /// False if nothing could be read or written within that time.
  bool exchange(double seconds) {
    std::vector<pollfd> waited;
    for (const auto& [host, channel] : channels_)
      waited.push_back({channel.descriptor(), static_cast<short>(channel.has_unsent() ? POLLIN | POLLOUT : POLLIN), 0});
    if (::poll(waited.data(), waited.size(), static_cast<int>(std::ceil(seconds * 1000))) <= 0) return false;
    for (auto ready = waited.begin(); auto& [host, channel] : channels_) {
      if ((ready++)->revents == 0) continue;
      channel.flush(Waiting::forbidden);
      if (channel.fill(Waiting::forbidden)) continue;
      Job::instance().confirm();
      throw Error(cat("the process that starts the ranks",
                      host == 0 ? "" : " on " + Job::instance().hosts(0)[host].name,
                      " has ended; look for its message above, or for a lack of memory"));
    }
    return true;
  }

  pid_t own_pid_ = 0;
  std::map<std::size_t, Channel> channels_;
};

}  // namespace stridecheck::detail
