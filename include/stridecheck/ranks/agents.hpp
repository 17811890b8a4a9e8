#pragma once

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <cstddef>
#include <filesystem>
#include <map>
#include <optional>
#include <stridecheck/ranks/channel.hpp>
#include <stridecheck/ranks/job.hpp>
#include <stridecheck/ranks/worker.hpp>
#include <stridecheck/support/clock.hpp>
#include <stridecheck/support/error.hpp>
#include <stridecheck/support/spawn.hpp>
#include <stridecheck/support/time_limit.hpp>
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
    links_.emplace(0, Link{Channel(std::move(ours))});
  }
  Agents(const Agents&) = delete;
  Agents& operator=(const Agents&) = delete;
  ~Agents() {
    for (const auto& [host, link] : links_) ::shutdown(link.channel.descriptor(), SHUT_RDWR);
    // A stopped agent could not end its ranks. One that has none need not even finish loading.
    ::kill(own_pid_, has_had_work_ ? SIGCONT : SIGKILL);
    while (::waitpid(own_pid_, nullptr, 0) < 0 && errno == EINTR) {
    }
  }

  /// What a lost host or a stopped agent does not take waits in the channel.
  void send(std::size_t host, const Frame& frame) {
    constexpr int milliseconds = 100;
    has_had_work_ = true;
    if (!links_.contains(host)) links_.emplace(host, Link{Channel(Job::instance().start_agent(host))});
    Channel& channel = links_.at(host).channel;
    channel.send(frame, Waiting::forbidden);
    pollfd writable{channel.descriptor(), POLLOUT, 0};
    while (host == 0 && channel.has_unsent() && ::poll(&writable, 1, milliseconds) > 0)
      channel.flush(Waiting::forbidden);
  }

  /// The frames that have come, after a wait of at most so many seconds for the first. Other jobs run meanwhile.
  std::vector<Frame> receive(double seconds) {
    Job::instance().watch();
    exchange(seconds);
    std::vector<Frame> frames;
    for (auto& [host, link] : links_) {
      while (auto frame = link.channel.next()) {
        if (frame->kind != Message::ping)
          frames.push_back(*std::move(frame));
        else if (link.asked_at)
          link.alive_at = *std::exchange(link.asked_at, std::nullopt);
      }
    }
    ping_unless_alive_at(now() - ping_interval);
    return frames;
  }

  /// Asks the agents that have not answered since then. Returns whether all have, and so have sent all that they held.
  bool ping_unless_alive_at(double time) {
    bool are_all_alive = true;
    for (auto& [host, link] : links_) {
      if (link.alive_at >= time) continue;
      are_all_alive = false;
      if (link.asked_at) continue;
      link.asked_at = now();
      link.channel.send({Message::ping}, Waiting::forbidden);
    }
    return are_all_alive;
  }

  /// Throws if an agent has been silent for long. Its ranks would seem to hang, through no fault of the subject's.
  void require_answers() const {
    constexpr double seconds_to_load = 120;
    const double seconds_to_answer = TimeLimit::seconds_left() < 0 ? 2 : 10;
    for (const auto& [host, link] : links_) {
      if (link.silence < (link.alive_at == 0 ? seconds_to_load : seconds_to_answer)) continue;
      Job::instance().confirm();
      throw Error(cat(agent_text(host), " has not answered for ", seconds_text(link.silence),
                      ", so it is stopped or starved. That says nothing about the subject; run again"));
    }
  }

 private:
  static constexpr double ping_interval = 0.5;

  struct Link {
    Channel channel;
    std::optional<double> asked_at{};
    double alive_at = 0;  ///< When the last ping that it answered was sent.
    double silence = 0;   ///< For how long the driver has listened in vain.
  };

  static std::string agent_text(std::size_t host) {
    return "the process that starts the ranks" + (host == 0 ? "" : " on " + Job::instance().hosts(0)[host].name);
  }

  void exchange(double seconds) {
    std::vector<std::size_t> hosts;
    std::vector<pollfd> waited;
    for (const auto& [host, link] : links_) {
      const auto events = static_cast<short>(link.channel.has_unsent() ? POLLIN | POLLOUT : POLLIN);
      hosts.push_back(host);
      waited.push_back({link.channel.descriptor(), events, 0});
    }
    const double start = now();
    {
      const Baton::Released released;
      ::poll(waited.data(), waited.size(), static_cast<int>(std::ceil(seconds * 1000)));
    }
    for (std::size_t index = 0; index < hosts.size(); ++index) {
      Link& link = links_.at(hosts[index]);
      if (waited[index].revents == 0) {
        // The driver itself may have been stopped, and that time does not count.
        if (link.asked_at) link.silence += std::min(now() - start, seconds);
        continue;
      }
      link.silence = 0;
      link.channel.flush(Waiting::forbidden);
      if (link.channel.fill(Waiting::forbidden)) continue;
      Job::instance().confirm();
      throw Error(agent_text(hosts[index]) + " has ended; look for its message above, or for a lack of memory");
    }
  }

  pid_t own_pid_ = 0;
  bool has_had_work_ = false;
  std::map<std::size_t, Link> links_;
};

}  // namespace stridecheck::detail
