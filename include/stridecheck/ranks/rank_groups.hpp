#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <set>
#include <stridecheck/ranks/agents.hpp>
#include <stridecheck/ranks/cleanliness.hpp>
#include <stridecheck/ranks/rank_report.hpp>
#include <stridecheck/ranks/seating.hpp>
#include <stridecheck/support/clock.hpp>
#include <stridecheck/support/json.hpp>
#include <string>
#include <utility>
#include <vector>

namespace stridecheck::detail {

/// How long to wait for the ranks of one case.
struct Wait {
  double deadline = 10;
  double stall = 0;  ///< If it is not 0, the wait ends once every busy rank has been asleep for so long.
  /// Seconds for which a failed rank's peers may still finish.
  std::function<double(const RankReport&)> grace = [](const RankReport& /*failed*/) { return 0.25; };
};

/// The processes that run one case together.
struct RankGroup {
  std::uint32_t id;
  RankReports ranks;
  std::set<std::size_t> hosts{};
  Ranks state = Ranks::fresh;
  bool is_leased = false;
  bool is_usable = true;  ///< It is false from the start of a case until every rank has returned.
  std::int64_t cases = 0;
  int arrivals = 0;  ///< Of frames, which gives the order in which ranks failed.
  bool is_lasting = false;
  std::vector<std::shared_ptr<const void>> history{};  ///< What the callers have noted of each case that it has run.

  [[nodiscard]] int world() const { return static_cast<int>(ranks.size()); }
  [[nodiscard]] bool any_busy() const { return std::ranges::any_of(ranks, &RankReport::busy); }
  [[nodiscard]] bool any_failed() const { return std::ranges::any_of(ranks, &RankReport::failed); }
  [[nodiscard]] bool all_returned() const { return !any_busy() && !any_failed(); }
};

/// The groups that are alive, and the messages to and from them. Waiting for one group serves the others too.
class RankGroups {
 public:
  /// The oldest comes first.
  [[nodiscard]] std::list<RankGroup>& all() { return groups_; }

  /// `program` tells the agent what the ranks run. This does not wait for them.
  RankGroup& start(const std::vector<Seat>& seats, Json program) {
    RankGroup group{++last_id_, RankReports(seats.size())};
    for (const Seat& seat : seats) {
      program["seats"].push_back({{"host", seat.host}, {"gpu", seat.gpu}, {"environment", seat.environment}});
      group.hosts.insert(seat.host);
    }
    for (const std::size_t host : group.hosts) {
      program["host"] = host;
      Frame frame{Message::start_group, group.id};
      Json::to_cbor(program, frame.payload);
      agents_.send(host, frame);
    }
    return groups_.emplace_back(std::move(group));
  }

  /// Ends the groups that pass the test and are not leased. Returns how many.
  std::size_t stop_if(const std::function<bool(const RankGroup&)>& test) {
    return groups_.remove_if([&](const RankGroup& group) {
      if (group.is_leased || !test(group)) return false;
      send(group, {Message::stop_group, group.id});
      return true;
    });
  }

  void send(const RankGroup& group, const Frame& frame) {
    for (const std::size_t host : group.hosts) agents_.send(host, frame);
  }

  void await(RankGroup& group, const Wait& wait) {
    const double start = now();
    const double probe_interval = wait.stall > 0 ? std::min(wait.stall / 2, 0.25) : never;
    const auto is_awake = [&](const RankReport& rank) { return rank.busy() && rank.asleep < wait.stall; };
    double until = start + wait.deadline;
    double next_probe = start + probe_interval;
    for (bool in_grace = false; group.any_busy();) {
      const auto failed = std::ranges::find_if(group.ranks, &RankReport::failed);
      if (!in_grace && failed != group.ranks.end()) {
        in_grace = true;
        until = now() + wait.grace(*failed);
      }
      if (wait.stall > 0 && now() > start + wait.stall && std::ranges::none_of(group.ranks, is_awake)) return;
      if (handle_frame(std::min(until, next_probe))) continue;
      if (now() >= until) return;
      if (now() < next_probe) continue;
      for (RankReport& rank : group.ranks) rank.asleep = 0;
      send(group, {Message::probe, group.id});
      next_probe = now() + probe_interval;
    }
  }

  /// Asks each busy rank how far it has come.
  void probe(RankGroup& group) {
    constexpr double answer_seconds = 0.5;
    send(group, {Message::probe, group.id});
    const double until = now() + answer_seconds;
    const auto has_not_answered = [](const RankReport& rank) { return rank.busy() && !rank.progress; };
    while (std::ranges::any_of(group.ranks, has_not_answered) && handle_frame(until)) {
    }
  }

 private:
  bool handle_frame(double until) {
    auto frame = agents_.receive(until);
    if (!frame) return false;
    const auto group = std::ranges::find(groups_, frame->group, &RankGroup::id);
    if (group == groups_.end()) return true;
    if (frame->kind == Message::store_write) {
      send(*group, *frame);
      return now() < until;
    }
    RankReport& rank = group->ranks.at(frame->rank);
    rank.record(*std::move(frame), ++group->arrivals);
    return true;
  }

  Agents agents_;
  std::list<RankGroup> groups_;
  std::uint32_t last_id_ = 0;
};

}  // namespace stridecheck::detail
