#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <list>
#include <set>
#include <stridecheck/ranks/entry.hpp>
#include <stridecheck/ranks/placement.hpp>
#include <stridecheck/ranks/rank_report.hpp>
#include <stridecheck/support/clock.hpp>
#include <stridecheck/support/device.hpp>
#include <stridecheck/support/json.hpp>
#include <string>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

namespace stridecheck::detail {

struct RankRequest {
  int world = 2;
  std::string payload{};
  double deadline = 10;
  bool fresh = false;  ///< Use ranks that have run no case.
  double stall = 0;    ///< If not 0, the case ends once every busy rank has been asleep for so long.
  /// Seconds for which a failed rank's peers may still finish.
  std::function<double(const RankReport&)> grace = [](const RankReport& /*failed*/) { return 0.25; };
  std::function<void()> meanwhile = [] {};  ///< The driver's own work, done while the ranks run.
};

/// Runs cases on groups of rank processes that stay alive between cases.
class RankPool {
 public:
  RankPool(std::size_t worker, Device device, int visible_gpus, int gpu_gibibytes = 0)
      : worker_(worker), device_(device), visible_gpus_(visible_gpus), gpu_gibibytes_(gpu_gibibytes) {}

  /// Ranks come from another program. Since its subjects leak memory and state, each group runs only so many cases.
  RankPool(std::vector<std::string> parent, Device device, int visible_gpus, int gpu_gibibytes)
      : RankPool(0, device, visible_gpus, gpu_gibibytes) {
    constexpr std::int64_t cases_per_group = 250;
    parent_ = std::move(parent);
    most_cases_ = cases_per_group;
  }

  /// A group in which any rank did not return is replaced.
  std::vector<RankReport> run(const RankRequest& request) {
    if (request.fresh) discard_used(request.world);
    Group& group = acquire(request.world);
    ++group.cases;
    for (RankReport& rank : group.ranks) {
      if (!rank.failed()) rank = {};
    }
    send(group, {Message::run_case, group.id, 0, request.payload});
    try {
      request.meanwhile();
    } catch (...) {
      discard_used(request.world);
      throw;
    }
    await(group, request);
    if (!group.any(&RankReport::failed) && group.any(is_busy)) probe(group);
    if (group.all_returned() && group.cases < most_cases_) return take_results(group);
    if (!group.all_returned()) Job::instance().confirm();
    auto reports = std::move(group.ranks);
    discard_used(request.world);
    return reports;
  }

  /// Ends the group that ran the last case of this world size.
  void discard_used(int world) {
    if (stop_if([&](const Group& group) { return group.world == world && group.cases > 0; }) == 0) return;
    // A subject that has failed once will again, and a GPU group takes a second to form.
    const int spares = spare_groups(world, static_cast<int>(std::thread::hardware_concurrency()),
                                    device_ == Device::cuda ? Job::instance().gpus(visible_gpus_) : 0, gpu_gibibytes_);
    while (std::count_if(groups_.begin(), groups_.end(), [&](const Group& group) { return group.world == world; }) <=
           spares) {
      start(world);
    }
  }

 private:
  static bool is_busy(const RankReport& rank) { return rank.state == RankReport::State::busy; }

  struct Group {
    std::uint32_t id;
    int world;
    std::vector<RankReport> ranks;
    std::set<std::size_t> hosts{};
    std::int64_t cases = 0;
    int arrivals = 0;

    template <class Test>
    [[nodiscard]] bool any(Test test) const {
      return std::ranges::any_of(ranks, test);
    }
    [[nodiscard]] bool all_returned() const { return !any(is_busy) && !any(&RankReport::failed); }
  };

  static std::vector<RankReport> take_results(Group& group) {
    std::vector<RankReport> reports(group.ranks.size());
    reports.swap(group.ranks);
    return reports;
  }

  void send(const Group& group, const Frame& frame) {
    for (const std::size_t host : group.hosts) agents_.send(host, frame);
  }

  Group& start(int world) {
    Group group{++last_id_, world, std::vector<RankReport>(static_cast<std::size_t>(world))};
    Json seats = Json::array();
    for (const Seat& seat : place_ranks(world, device_, Job::instance().hosts(visible_gpus_)).seats) {
      seats.push_back({{"host", seat.host}, {"gpu", seat.gpu}, {"environment", seat.environment}});
      group.hosts.insert(seat.host);
    }
    for (const std::size_t host : group.hosts) {
      Frame frame{Message::start_group, group.id};
      Json::to_cbor(Json{{"worker", worker_}, {"parent", parent_}, {"seats", seats}, {"host", host}}, frame.payload);
      agents_.send(host, frame);
    }
    return groups_.emplace_back(std::move(group));
  }

  template <class Test>
  std::size_t stop_if(Test test) {
    return groups_.remove_if([&](const Group& group) {
      if (!test(group)) return false;
      send(group, {Message::stop_group, group.id});
      return true;
    });
  }

  Group& acquire(int world) {
    // Shrinking moves between two world sizes. More would only hold memory.
    if (world != recent_world_) {
      stop_if([&](const Group& group) { return group.world != world && group.world != recent_world_; });
      recent_world_ = world;
    }
    for (int tries = 1;; ++tries) {
      const auto oldest =
          std::find_if(groups_.begin(), groups_.end(), [&](const Group& group) { return group.world == world; });
      Group& group = oldest != groups_.end() ? *oldest : start(world);
      if (group.cases > 0) return group;
      const double start_seconds = parent_.empty() || group.id > 2 ? 120 : 1800;  // A parent may first compile.
      await(group, {.deadline = start_seconds, .grace = [](const RankReport& /*failed*/) { return 0.0; }});
      if (group.all_returned()) return group;
      Job::instance().confirm();
      // A kill comes from outside, and says nothing of the next try.
      const int most_tries = group.any(&RankReport::was_killed) ? 8 : 2;
      if (tries >= most_tries || !group.any(&RankReport::failed)) throw Error(start_failure(group));
      stop_if([&](const Group& other) { return other.world == world; });
    }
  }

  static std::string start_failure(const Group& group) {
    const auto first = std::ranges::min_element(
        group.ranks, {}, [](const RankReport& rank) { return std::tuple(!rank.failed(), !is_busy(rank), rank.order); });
    return printable(cat("the ranks could not start: rank ", first - group.ranks.begin(), ": ",
                         first->failed() ? first_line(first->payload) : "no answer in time", '\n', first->output,
                         "Check the subject's constructor, and see `stridecheck doctor`"));
  }

  void await(Group& group, const RankRequest& request) {
    const double start = now();
    const double probe_interval = request.stall > 0 ? std::min(request.stall / 2, 0.25) : never;
    const auto is_awake = [&](const RankReport& rank) { return is_busy(rank) && rank.asleep < request.stall; };
    double until = start + request.deadline;
    double next_probe = start + probe_interval;
    for (bool in_grace = false; group.any(is_busy);) {
      const auto failed = std::ranges::find_if(group.ranks, &RankReport::failed);
      if (!in_grace && failed != group.ranks.end()) {
        in_grace = true;
        until = now() + request.grace(*failed);
      }
      if (request.stall > 0 && now() > start + request.stall && !group.any(is_awake)) return;
      if (handle_frame(std::min(until, next_probe))) continue;
      if (now() >= until) return;
      if (now() < next_probe) continue;
      for (RankReport& rank : group.ranks) rank.asleep = 0;
      send(group, {Message::probe, group.id});
      next_probe = now() + probe_interval;
    }
  }

  void probe(Group& group) {
    constexpr double answer_seconds = 0.5;
    send(group, {Message::probe, group.id});
    const double until = now() + answer_seconds;
    while (group.any([](const RankReport& rank) { return is_busy(rank) && !rank.progress; }) && handle_frame(until)) {
    }
  }

  bool handle_frame(double until) {
    auto frame = agents_.receive(until);
    if (!frame) return false;
    const auto group = std::ranges::find(groups_, frame->group, &Group::id);
    if (group == groups_.end()) return true;
    if (frame->kind == Message::store_write) {
      send(*group, *frame);
      return now() < until;
    }
    RankReport& rank = group->ranks.at(frame->rank);
    rank.record(*std::move(frame), ++group->arrivals);
    return true;
  }

  std::size_t worker_;
  Device device_;
  int visible_gpus_;
  int gpu_gibibytes_;
  std::vector<std::string> parent_;
  std::int64_t most_cases_ = std::numeric_limits<std::int64_t>::max();
  Agents agents_;
  std::list<Group> groups_;  // Oldest first, so the one in use comes before its spares.
  std::uint32_t last_id_ = 0;
  int recent_world_ = 0;
};

}  // namespace stridecheck::detail
