#pragma once

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <random>
#include <set>
#include <stridecheck/ranks/agents.hpp>
#include <stridecheck/ranks/binding.hpp>
#include <stridecheck/ranks/host_card.hpp>
#include <stridecheck/ranks/rank_process.hpp>
#include <string>
#include <utility>

namespace stridecheck::detail {

/// The life of a launched process other than the first. The first connection to it is the driver's lifeline, on which
/// it answers pings, and each later one gets an agent. It is never a rank, so no subject can end the job.
class HostServer {
 public:
  [[noreturn]] static void serve(const Launch& launch) {
    HostServer server;
    int status = EXIT_SUCCESS;
    try {
      server.hand_in_card(launch);
      while (server.serve_once()) {
      }
    } catch (const std::exception& error) {
      static_cast<void>(std::fprintf(stderr, "stridecheck: process %d: %s\n", launch.index, error.what()));
      status = 2;
    }
    for (const pid_t agent : server.agents_) ::kill(agent, SIGTERM);
    for (const pid_t agent : server.agents_) ::waitpid(agent, nullptr, 0);
    remove_openmp_file(::getpid());
    ::_exit(status);
  }

 private:
  void hand_in_card(const Launch& launch) {
    HostCard card = HostCard::of_this_process();
    listener_ = listen_at(address_toward({launch.store_address, launch.store_port}));
    card.endpoint = own_end(listener_);
    card.is_reached_at(card.endpoint.address);
    for (std::random_device random; card.secret.size() < 40;) card.secret += std::to_string(random());
    secret_ = card.secret;
    Registry::instance().collect_cards(launch, compact_text(card));
    give_up_at_ = now() + launch.seconds;
  }

  bool serve_once() {
    std::array<pollfd, 2> waited{{{listener_.get(), POLLIN, 0}, {lifeline_.descriptor(), POLLIN, 0}}};
    ::poll(waited.data(), waited.size(), 1000);
    std::erase_if(agents_, [](pid_t agent) { return ::waitpid(agent, nullptr, WNOHANG) != 0; });
    if (waited[0].revents != 0) accept();
    if (now() > give_up_at_) throw Error("the first process never called; look for its message, or for a firewall");
    if (waited[1].revents == 0) return true;
    errno = 0;
    if (!lifeline_.fill(Waiting::forbidden)) {
      if (errno == 0 || errno == ECONNRESET) return false;
      throw Error("lost the first process's host: " + system_message());
    }
    while (const auto ping = lifeline_.next()) lifeline_.send(*ping, Waiting::forbidden);
    return true;
  }

  void accept() {
    Descriptor socket(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    const timeval limit{1, 0};
    ::setsockopt(socket.get(), SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
    std::string greeting(secret_.size() + Binding().size(), '\0');
    const ssize_t received = ::recv(socket.get(), greeting.data(), greeting.size(), MSG_WAITALL);
    if (received != std::ssize(greeting) || !greeting.starts_with(secret_)) return;
    widen_binding(Binding(greeting.substr(secret_.size())));
    tune_connection(socket.get());
    if (lifeline_.descriptor() >= 0) {
      agents_.insert(spawn_agent(socket, "hosted"));
      return;
    }
    // Unanswered data stops the keep-alive probes, and would be resent for a quarter of an hour.
    const int milliseconds = 60'000;
    ::setsockopt(socket.get(), IPPROTO_TCP, TCP_USER_TIMEOUT, &milliseconds, sizeof milliseconds);
    lifeline_ = Channel(std::move(socket));
    give_up_at_ = never;
  }

  Descriptor listener_;
  std::string secret_;
  double give_up_at_ = never;
  Channel lifeline_;
  std::set<pid_t> agents_;
};

}  // namespace stridecheck::detail
