#pragma once

#include <poll.h>

#include <algorithm>
#include <cstddef>
#include <optional>
#include <set>
#include <stridecheck/ranks/binding.hpp>
#include <stridecheck/ranks/channel.hpp>
#include <stridecheck/ranks/host_card.hpp>
#include <stridecheck/support/clock.hpp>
#include <stridecheck/support/interrupt.hpp>
#include <string>
#include <utility>
#include <vector>

namespace stridecheck::detail {

/// The first process's view of those that a launcher started with it. It has none if the program runs alone.
class Job {
 public:
  /// One for the process, since the launcher starts each only once.
  static Job& instance() {
    static Job job;
    return job;
  }

  void gather(const Launch& launch) {
    own_ = HostCard::of_this_process();
    for (const std::string& text : Registry::instance().collect_cards(launch, "")) {
      // Another build may have another form of card, so the builds are compared before the rest is read.
      const Json card = Json::parse(text);
      if (const std::string build = card.at("build"); build != own_.build) {
        throw Error(cat(card.at("host").at("name").get<std::string>(), " runs another build (", build, ") than ",
                        own_.host.name, " (", own_.build, "); start the same program on every host"));
      }
      peers_.push_back({card.get<HostCard>()});
    }
    widen_binding(binding_on(own_.host.machine));
    for (Peer& peer : peers_) {
      Descriptor socket = connect(peer);
      if (peer.card.host.machine != own_.host.machine) own_.is_reached_at(own_end(socket).address);
      peer.lifeline = Channel(std::move(socket));
    }
    // These met the store on loopback, which other machines cannot reach.
    for (Peer& peer : peers_) {
      if (peer.card.host.machine == own_.host.machine) peer.card.host.interface = own_.host.interface;
    }
  }

  [[nodiscard]] int processes() const { return static_cast<int>(peers_.size()) + 1; }

  /// One for each process. The first is this one, which sees `own_gpus`.
  [[nodiscard]] std::vector<Host> hosts(int own_gpus) const {
    std::vector<Host> all{peers_.empty() ? lone_host(own_gpus) : own_.host};
    for (const Peer& peer : peers_) all.push_back(peer.card.host);
    return all;
  }

  [[nodiscard]] int gpus(int own_gpus) const {
    std::set<std::string> distinct;
    for (const Host& host : hosts(own_gpus)) distinct.insert(host.gpus.begin(), host.gpus.end());
    return static_cast<int>(distinct.size());
  }

  /// Never under two seconds, or a busy host would seem lost.
  void notice_loss_within(double seconds) { silence_ = std::max(seconds - 2 * ping_interval, 2.0); }

  /// A connection to a new agent on that host.
  Descriptor start_agent(std::size_t host) {
    confirm();
    return connect(peers_.at(host - 1));
  }

  /// Throws if a host is lost. Call it often: it never waits.
  void watch() {
    if (!peers_.empty() && now() >= next_look_) look(ping_interval);
  }

  /// Waits to hear from every host, so that the loss of one is not blamed on the subject.
  void confirm() {
    const double start = now();
    while (std::ranges::any_of(peers_, [&](const Peer& peer) { return peer.alive_at < start; })) {
      look(0);
      if (InterruptGuard::interrupted()) throw Interrupted{};
      ::poll(nullptr, 0, 1);
    }
  }

 private:
  static constexpr double ping_interval = 0.25;

  struct Peer {
    HostCard card;
    Channel lifeline{};
    std::optional<double> asked_at{};
    double alive_at = 0;  ///< When the last ping that it answered was sent.
  };

  /// The cores that the launcher gave to any of its processes on that machine.
  [[nodiscard]] Binding binding_on(const std::string& machine) const {
    Binding binding = own_.host.machine == machine ? Binding(own_.binding) : Binding();
    for (const Peer& peer : peers_) {
      if (peer.card.host.machine == machine) binding |= Binding(peer.card.binding);
    }
    return binding;
  }

  /// A connection opens with the peer's secret, and then the cores that it may use.
  [[nodiscard]] Descriptor connect(const Peer& peer) const {
    Descriptor socket = connect_to(peer.card.endpoint, silence_);
    const std::string greeting = peer.card.secret + binding_on(peer.card.host.machine).to_string();
    ::send(socket.get(), greeting.data(), greeting.size(), MSG_NOSIGNAL);
    return socket;
  }

  void look(double interval) {
    for (Peer& peer : peers_) {
      if (!peer.lifeline.fill(Waiting::forbidden)) lose(peer, "its process has ended");
      if (peer.lifeline.next() && peer.asked_at) peer.alive_at = *std::exchange(peer.asked_at, std::nullopt);
      if (peer.asked_at && now() > *peer.asked_at + silence_) lose(peer, "no answer for " + seconds_text(silence_));
      if (peer.asked_at || now() < peer.alive_at + interval) continue;
      peer.asked_at = now();
      peer.lifeline.send({Message::probe}, Waiting::forbidden);
    }
    next_look_ = now() + ping_interval / 5;
  }

  [[noreturn]] static void lose(const Peer& peer, const std::string& sign) {
    throw Error(printable(cat("lost the host ", peer.card.host.name, " (", peer.card.endpoint.address, "): ", sign,
                              ". That says nothing about the subject; check the host and the network, and run again")));
  }

  HostCard own_;
  std::vector<Peer> peers_;
  double silence_ = 10;
  double next_look_ = 0;
};

}  // namespace stridecheck::detail
