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
#include <stridecheck/ranks/hang_watch.hpp>
#include <stridecheck/ranks/rank_report.hpp>
#include <stridecheck/ranks/seating.hpp>
#include <stridecheck/support/clock.hpp>
#include <stridecheck/support/json.hpp>
#include <string>
#include <utility>
#include <vector>

namespace stridecheck::detail {

/// The processes that run one case together.
struct RankGroup {
  std::uint32_t id;
  RankReports ranks;
  std::set<std::size_t> hosts{};
  Ranks state = Ranks::fresh;
  bool is_leased = false;
  bool is_usable = true;     ///< It is false from the start of a case until every rank has finished it in step.
  bool is_doubtful = false;  ///< A case has thrown in it or written astray, and none has matched since.
  int lane = 0;              ///< Groups in different lanes have different GPUs.
  std::int64_t last_lease = 0;
  std::int64_t cases = 0;
  int arrivals = 0;  ///< Of frames, which gives the order in which ranks failed.
  bool is_lasting = false;
  std::vector<std::shared_ptr<const void>> history{};  ///< What the callers have noted of each case that it has run.

  [[nodiscard]] int world() const { return static_cast<int>(ranks.size()); }
  [[nodiscard]] bool any_busy() const { return std::ranges::any_of(ranks, &RankReport::busy); }
  [[nodiscard]] bool any_failed() const { return std::ranges::any_of(ranks, &RankReport::failed); }
  [[nodiscard]] bool all_returned() const { return !any_busy() && !any_failed(); }

  /// Whether its one case has failed, as in a group that has only confirmed a finding.
  [[nodiscard]] bool has_only_failed() const { return cases == 1 && state == Ranks::any; }

  void mark_unclean() {
    state = Ranks::any;
    is_lasting = false;
    history.clear();
  }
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

  /// Returns once the ranks have finished, have had their grace after a failure, or seem to hang.
  void await(RankGroup& group, Wait wait) {
    if (!trusts_records_) wait.deadline_if_parted = never;
    const double start = now();
    double until = start + wait.deadline;
    double next_probe = start + wait.probe_interval;
    std::int64_t unanswered_probe = 0;
    HangWatch watch;
    for (bool in_grace = false; group.any_busy() && now() < until;) {
      serve(std::min(until, next_probe));
      const auto failed = std::ranges::find_if(group.ranks, &RankReport::failed);
      if (!in_grace && failed != group.ranks.end()) {
        in_grace = true;
        until = now() + wait.grace(*failed);
        next_probe = never;
      }
      if (in_grace) continue;
      if (unanswered_probe != 0 && has_answered(group, unanswered_probe)) {
        unanswered_probe = 0;
        watch.look_at(group.ranks);
        if (watch.sees_a_hang(wait, now() - start)) return;
      }
      if (now() < next_probe) continue;
      if (unanswered_probe == 0) unanswered_probe = send_probe(group, /*with_places=*/false);
      next_probe = now() + wait.probe_interval;
    }
    // Ranks that seemed parted have met after all, so for this subject only the deadline can tell a hang.
    if (watch.were_ever_parted() && group.all_returned()) trusts_records_ = false;
  }

  /// Asks each living rank which collectives it has entered. One that does not answer has no `progress` afterwards.
  void probe(RankGroup& group) {
    constexpr double answer_seconds = 0.5;
    const std::int64_t number = send_probe(group, /*with_places=*/true);
    const double until = now() + answer_seconds;
    while (!has_answered(group, number) && now() < until) serve(until);
    if (has_answered(group, number)) return;
    hear_from_agents();
    for (RankReport& rank : group.ranks) {
      if (rank.answered == number || rank.state == RankReport::State::died) continue;
      rank.progress.reset();
      rank.collectives = {};
    }
  }

  /// Returns once all that the agents hold now has arrived.
  void hear_from_agents() {
    const double start = now();
    while (!agents_.ping_unless_alive_at(start)) serve(never);
  }

 private:
  std::int64_t send_probe(const RankGroup& group, bool with_places) {
    const Json probe{{"probe", ++last_probe_}, {"with_places", with_places}};
    send(group, {Message::probe, group.id, 0, probe.dump()});
    return last_probe_;
  }

  static bool has_answered(const RankGroup& group, std::int64_t probe) {
    return std::ranges::all_of(group.ranks, [probe](const RankReport& rank) {
      return rank.answered == probe || rank.state == RankReport::State::died;
    });
  }

  /// Waits a short while for frames. One job at a time listens, and it handles the frames of all.
  void serve(double until) {
    agents_.require_answers();
    throw_if_told_to_stop();
    // A signal may go to another thread, so the wait is cut into slices.
    const double seconds = std::clamp(until - now(), 0.0, 0.1);
    if (has_listener_) return Baton::wait(seconds);
    has_listener_ = true;
    try {
      for (Frame& frame : agents_.receive(seconds)) handle(std::move(frame));
    } catch (...) {
      has_listener_ = false;
      throw;
    }
    has_listener_ = false;
    Baton::announce();
  }

  void handle(Frame frame) {
    const auto group = std::ranges::find(groups_, frame.group, &RankGroup::id);
    if (group == groups_.end()) return;
    if (frame.kind == Message::store_write) return send(*group, frame);
    RankReport& rank = group->ranks.at(frame.rank);
    rank.record(std::move(frame), ++group->arrivals);
  }

  Agents agents_;
  std::list<RankGroup> groups_;
  std::uint32_t last_id_ = 0;
  std::int64_t last_probe_ = 0;
  bool has_listener_ = false;
  bool trusts_records_ = true;
};

}  // namespace stridecheck::detail
