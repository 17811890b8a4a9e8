#pragma once

#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <fstream>
#include <list>
#include <optional>
#include <set>
#include <stridecheck/ranks/channel.hpp>
#include <stridecheck/ranks/foreign_parent.hpp>
#include <stridecheck/ranks/nccl_files.hpp>
#include <stridecheck/ranks/output_tail.hpp>
#include <stridecheck/ranks/poller.hpp>
#include <stridecheck/ranks/rank_process.hpp>
#include <stridecheck/support/json.hpp>
#include <stridecheck/support/text.hpp>
#include <string>
#include <utility>

namespace stridecheck::detail {

/// Forks ranks, relays their frames, and leaves nothing behind when the driver goes, however it goes.
/// It has one thread and never touches CUDA, which is what makes forking from it safe and fast.
class Agent {
 public:
  explicit Agent(Descriptor socket) : driver_(std::move(socket)) {
    ::prctl(PR_SET_NAME, "stridecheck-agt");
    ::prctl(PR_SET_CHILD_SUBREAPER, 1);
    sigset_t signals;
    sigemptyset(&signals);
    for (const int signal : {SIGCHLD, SIGTERM, SIGINT, SIGHUP}) sigaddset(&signals, signal);
    ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    signals_ = Descriptor(::signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
    poller_.add(driver_.descriptor());
    poller_.add(signals_.get());
  }

  [[noreturn]] void serve() {
    int status = EXIT_SUCCESS;
    try {
      while (serve_once()) {
      }
    } catch (const std::exception& error) {
      static_cast<void>(std::fprintf(stderr, "stridecheck agent: %s\n", error.what()));
      status = EXIT_FAILURE;
    }
    end_descendants();
    if (foreign_parent_) foreign_parent_->remove_scratch();
    for (const pid_t pid : {driver_pid_, ::getpid()}) remove_openmp_file(pid);
    ::_exit(status);
  }

 private:
  struct Child {
    pid_t pid;  ///< It is 0 until a foreign parent has answered.
    std::uint32_t group;
    std::uint32_t rank;
    Channel cases;
    Channel control;
    OutputTail output;
    bool has_gpu;
    bool is_ready = false;
  };

  bool serve_once() {
    for (const int ready : poller_.wait()) {
      if (ready == driver_.descriptor()) {
        const bool open = driver_.fill(Waiting::forbidden);
        while (const auto frame = driver_.next()) obey(*frame);
        if (!open) return false;
        flush(driver_);
      } else if (ready == signals_.get()) {
        if (!handle_signals()) return false;
      } else if (foreign_parent_ && ready == foreign_parent_->descriptor()) {
        adopt_new_ranks();
      } else if (ready == nccl_files_.descriptor()) {
        nccl_files_.note_new_files();
      } else {
        serve_child(ready);
      }
    }
    return true;
  }

  void obey(const Frame& frame) {
    if (frame.kind == Message::ping) return send(driver_, frame);
    if (frame.kind == Message::start_group) {
      const Json group = Json::from_cbor(frame.payload);
      std::uint32_t rank = 0;
      try {
        for (; rank < group["seats"].size(); ++rank) {
          if (group["seats"][rank]["host"] == group["host"]) fork_rank(group, frame.group, rank);
        }
      } catch (const Error& error) {
        send(driver_, {Message::error, frame.group, rank, error.what()});
      }
      return;
    }
    if (frame.kind == Message::stop_group) {
      children_.remove_if([&](Child& child) { return child.group == frame.group && dismiss(child); });
      return;
    }
    for (Child& child : children_) {
      if (child.group != frame.group) continue;
      if (frame.kind == Message::run_case) child.output.take();
      if (frame.kind == Message::probe) relay_output(child);
      send(frame.kind == Message::run_case ? child.cases : child.control, frame);
    }
  }

  void fork_rank(const Json& group, std::uint32_t group_id, std::uint32_t rank) {
    auto cases = Channel::socket_pair();
    auto control = Channel::socket_pair();
    auto output = Channel::socket_pair();
    RankEnds ends{std::move(cases.second), std::move(control.second), std::move(output.second)};
    const pid_t agent = ::getpid();
    const bool is_foreign = !group["parent"].empty();
    if (is_foreign) ask_foreign_parent(group, group_id, rank, ends);
    const pid_t pid = is_foreign ? 0 : ::fork();
    if (pid < 0) throw Error("cannot fork a rank: " + system_message() + "; raise the process limit (ulimit -u)");
    if (pid == 0 && !is_foreign) {
      poller_.abandon();
      children_.clear();
      driver_ = {};
      for (Descriptor* ours : {&signals_, &cases.first, &control.first, &output.first}) ours->close();
      run_rank(std::move(ends), group, rank, agent);
    }
    if (pid > 0) ::setpgid(pid, pid);
    for (const Descriptor* ours : {&cases.first, &control.first, &output.first}) poller_.add(ours->get());
    children_.push_back({0, group_id, rank, Channel(std::move(cases.first)), Channel(std::move(control.first)),
                         OutputTail(std::move(output.first)), group["seats"][rank]["gpu"] >= 0});
    if (pid > 0) note_pid(children_.back(), pid);
  }

  void note_pid(Child& child, pid_t pid) {
    child.pid = pid;
    if (child.has_gpu) nccl_files_.follow(pid, poller_);
  }

  void ask_foreign_parent(const Json& group, std::uint32_t group_id, std::uint32_t rank, const RankEnds& ends) {
    if (!foreign_parent_) {
      foreign_parent_.emplace(group["parent"].get<std::vector<std::string>>());
      poller_.add(foreign_parent_->descriptor());
    }
    if (foreign_parent_->has_ended()) throw Error(foreign_parent_->why_no_rank());
    Json seat = group["seats"][rank];
    seat.update({{"group", group_id}, {"rank", rank}, {"world", group["seats"].size()}});
    for (const Json& each : group["seats"]) seat["hosts"].push_back(each["host"]);
    foreign_parent_->ask_for_rank(seat, ends);
    asked_for_.emplace_back(group_id, rank);
  }

  void adopt_new_ranks() {
    if (!foreign_parent_) return;
    for (const pid_t pid : foreign_parent_->new_ranks()) {
      const auto is_next = [&](const Child& child) { return std::pair(child.group, child.rank) == asked_for_.at(0); };
      const auto child = std::ranges::find_if(children_, is_next);
      asked_for_.pop_front();
      // Its group may have been stopped in the meantime.
      if (child == children_.end()) ::kill(-pid, SIGKILL);
      if (child != children_.end()) note_pid(*child, pid);
    }
    if (!foreign_parent_->has_ended()) return;
    poller_.remove(foreign_parent_->descriptor());
    for (const auto& [group, rank] : std::exchange(asked_for_, {}))
      send(driver_, {Message::error, group, rank, foreign_parent_->why_no_rank()});
  }

  static void kill_with_descendants(const Child& child) {
    if (child.pid > 0) ::kill(-child.pid, SIGKILL);
  }

  /// Kills the rank with whatever it has started, and stops listening to it.
  bool dismiss(const Child& child) {
    nccl_files_.remove_files_of(child.pid);
    kill_with_descendants(child);
    for (const int descriptor : {child.cases.descriptor(), child.control.descriptor(), child.output.descriptor()}) {
      poller_.remove(descriptor);
      writing_.erase(descriptor);
    }
    return true;
  }

  void serve_child(int ready) {
    for (Child& child : children_) {
      if (ready == child.cases.descriptor()) relay(child, child.cases);
      if (ready == child.control.descriptor()) relay(child, child.control);
      if (ready == child.output.descriptor() && !child.output.drain()) poller_.remove(ready);
    }
  }

  void relay(Child& child, Channel& channel) {
    flush(channel);
    if (!channel.fill(Waiting::forbidden)) poller_.remove(channel.descriptor());
    try {
      while (auto frame = channel.next()) {
        child.is_ready = child.is_ready || frame->kind == Message::ready;
        tell_driver(child, frame->kind, std::move(frame->payload));
      }
    } catch (const Error&) {
      // Only a subject that writes to a descriptor which is not its own gets here.
      tell_driver(child, Message::output, "\nstridecheck ended this rank, which wrote garbage to its channel\n");
      kill_with_descendants(child);
    }
  }

  void relay_output(Child& child) {
    std::string text = child.output.take();
    if (!text.empty()) send(driver_, {Message::output, child.group, child.rank, std::move(text)});
  }

  void tell_driver(Child& child, Message kind, std::string payload) {
    relay_output(child);
    send(driver_, {kind, child.group, child.rank, std::move(payload)});
  }

  bool handle_signals() {
    signalfd_siginfo info{};
    while (::read(signals_.get(), &info, sizeof info) > 0) {
      if (info.ssi_signo != SIGCHLD) return false;
    }
    int status = 0;
    for (pid_t pid = 0; (pid = ::waitpid(-1, &status, WNOHANG | WUNTRACED)) > 0;) {
      // A foreign parent names a rank before the agent can adopt it, but that line may still be unread.
      adopt_new_ranks();
      if (WIFSTOPPED(status)) {
        // A stop during a case is a hang. Before the first, the group would only be waited for in vain.
        const auto stopped = std::ranges::find(children_, pid, &Child::pid);
        if (stopped != children_.end() && !stopped->is_ready) ::kill(pid, SIGKILL);
        continue;
      }
      remove_openmp_file(pid);
      children_.remove_if([&](Child& child) {
        if (child.pid != pid) return false;
        relay(child, child.cases);
        relay(child, child.control);
        tell_driver(child, Message::exited, std::to_string(status));
        return dismiss(child);
      });
    }
    return true;
  }

  // As subreaper we inherit what a rank has started, even in a new session, once that rank is dead.
  void end_descendants() {
    for (const Child& child : children_) dismiss(child);
    for (pid_t reaped = 0; reaped >= 0; reaped = ::waitpid(-1, nullptr, 0)) {
      if (reaped > 0) remove_openmp_file(reaped);
      std::ifstream adopted(cat("/proc/self/task/", ::getpid(), "/children"));
      for (pid_t pid = 0; adopted >> pid;) ::kill(pid, SIGKILL);
    }
  }

  void send(Channel& channel, const Frame& frame) {
    channel.send(frame, Waiting::forbidden);
    flush(channel);
  }

  void flush(Channel& channel) {
    channel.flush(Waiting::forbidden);
    const int descriptor = channel.descriptor();
    const bool changed = channel.has_unsent() ? writing_.insert(descriptor).second : writing_.erase(descriptor) > 0;
    if (changed) poller_.watch_writes(descriptor, channel.has_unsent());
  }

  pid_t driver_pid_ = ::getppid();
  Channel driver_;
  Descriptor signals_;
  Poller poller_;
  NcclFiles nccl_files_;
  std::set<int> writing_;
  std::list<Child> children_;
  std::optional<ForeignParent> foreign_parent_;
  std::deque<std::pair<std::uint32_t, std::uint32_t>> asked_for_;  // The group and rank of each unanswered request.
};

}  // namespace stridecheck::detail
