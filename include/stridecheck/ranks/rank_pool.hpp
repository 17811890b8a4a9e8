#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <stridecheck/ranks/rank_groups.hpp>
#include <stridecheck/ranks/seating.hpp>
#include <stridecheck/ranks/worker.hpp>
#include <stridecheck/support/device.hpp>
#include <string>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

namespace stridecheck::detail {

/// A group of ranks that one caller has to itself, for one case. The group goes back to its pool with the lease.
class Lease {
 public:
  Lease(RankGroups& groups, RankGroup& group) : groups_(&groups), group_(&group), was_fresh_(group.cases == 0) {
    group.is_leased = true;
  }
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease() { group_->is_leased = false; }

  /// Whether the ranks had run no case before this one.
  [[nodiscard]] bool was_fresh() const { return was_fresh_; }

  /// Sends the case, and does not wait.
  void start(std::string payload) {
    ++group_->cases;
    group_->state = std::min(group_->state, Ranks::clean);
    group_->is_usable = false;
    for (RankReport& rank : group_->ranks) {
      if (!rank.failed()) rank = {};
    }
    groups_->send(*group_, {Message::run_case, group_->id, 0, std::move(payload)});
  }

  /// Waits for the case. The group is used again only if every rank has returned.
  RankReports finish(const Wait& wait = {}) {
    groups_->await(*group_, wait);
    if (!group_->any_failed() && group_->any_busy()) groups_->probe(*group_);
    if (!group_->all_returned()) Job::instance().confirm();
    group_->is_usable = group_->all_returned();
    return std::exchange(group_->ranks, RankReports(group_->ranks.size()));
  }

  /// The case failed, so the ranks are no longer clean.
  void mark_failed() {
    group_->state = Ranks::any;
    group_->is_lasting = false;
  }

  /// The caller's own record of the group's cases. It ends with the group.
  [[nodiscard]] std::vector<std::shared_ptr<const void>>& history() { return group_->history; }

  /// The ranks may have written anywhere, so they are not used again.
  void mark_damaged() { group_->is_usable = false; }

 private:
  RankGroups* groups_;
  RankGroup* group_;
  bool was_fresh_;
};

/// Leases groups of rank processes, which stay alive between cases. Several leases may be out at once.
class RankPool {
 public:
  /// Ranks are copies of this program that run the registered worker.
  RankPool(std::size_t worker, Device device, std::vector<Gpu> gpus = {})
      : worker_(worker), device_(device), gpus_(std::move(gpus)) {}

  /// Ranks come from another program.
  RankPool(std::vector<std::string> parent, Device device, std::vector<Gpu> gpus)
      : device_(device), gpus_(std::move(gpus)), parent_(std::move(parent)) {}

  /// Ends the idle groups that have run any case.
  void stop_used_groups() {
    groups_.stop_if([](const RankGroup& group) { return group.cases > 0; });
  }

  /// Starts a group in the background, unless one of that size is idle.
  void prepare(int world) {
    if (idle_count(world) == 0) start(world);
  }

  /// Waits until a group of that size is ready. Throws `Error` if none can start.
  [[nodiscard]] Lease lease(int world, Ranks wanted = Ranks::clean) {
    // Shrinking moves between two world sizes. More would only hold memory.
    if (world != recent_world_) {
      groups_.stop_if([&](const RankGroup& group) {
        return group.world() != world && group.world() != recent_world_ && !group.is_lasting;
      });
      recent_world_ = world;
    }
    retire(world, wanted == Ranks::lasting ? Ranks::clean : wanted);
    return {groups_, wanted == Ranks::lasting ? lasting_group(world) : ready_group(world)};
  }

  /// Ends the idle groups of that size that are spent or less clean than `wanted`, and starts others in their place.
  void retire(int world, Ranks wanted = Ranks::any) {
    const auto is_spent = [&](const RankGroup& group) {
      const bool is_too_old = group.is_lasting && group.cases >= most_lasting_cases;
      return group.world() == world && (!group.is_usable || is_too_old || (!group.is_lasting && group.state < wanted));
    };
    if (groups_.stop_if(is_spent) == 0) return;
    // A subject that has failed once will again, and a GPU group takes a second to form.
    const int cores = static_cast<int>(std::thread::hardware_concurrency());
    const int gpus = device_ == Device::cuda ? Job::instance().gpus(own_gpus()) : 0;
    const int spares = spare_groups(world, cores, gpus, gpus_.empty() ? 0 : gpus_.front().gibibytes);
    while (idle_count(world) <= spares) start(world);
  }

  /// Runs one case from start to end.
  RankReports run(int world, std::string payload, const Wait& wait = {}, Ranks wanted = Ranks::clean) {
    Lease ranks = lease(world, wanted);
    ranks.start(std::move(payload));
    return ranks.finish(wait);
  }

 private:
  /// The driver holds each case of a group's history, so even a lasting group must end.
  static constexpr std::int64_t most_lasting_cases = 50'000;

  [[nodiscard]] int own_gpus() const { return static_cast<int>(gpus_.size()); }

  static bool is_idle(const RankGroup& group, int world) {
    return group.world() == world && !group.is_leased && !group.is_lasting;
  }

  std::ptrdiff_t idle_count(int world) {
    return std::ranges::count_if(groups_.all(), [&](const RankGroup& group) { return is_idle(group, world); });
  }

  RankGroup& start(int world) {
    const Seating seating = seat_ranks(world, device_, Job::instance().hosts(own_gpus()));
    return groups_.start(seating.seats, {{"worker", worker_}, {"parent", parent_}});
  }

  RankGroup& lasting_group(int world) {
    for (RankGroup& group : groups_.all()) {
      if (group.is_lasting && group.world() == world && !group.is_leased) return group;
    }
    RankGroup& group = ready_group(world);
    group.is_lasting = true;
    return group;
  }

  RankGroup& ready_group(int world) {
    for (int tries = 1;; ++tries) {
      const auto oldest =
          std::ranges::find_if(groups_.all(), [&](const RankGroup& each) { return is_idle(each, world); });
      RankGroup& group = oldest != groups_.all().end() ? *oldest : start(world);
      if (group.cases > 0) return group;
      // Another program may have to compile something before it gives its first ranks.
      const double start_seconds = parent_.empty() || group.id > 2 ? 120 : 1800;
      groups_.await(group, {.deadline = start_seconds, .grace = [](const RankReport& /*failed*/) { return 0.0; }});
      if (group.all_returned()) return group;
      Job::instance().confirm();
      // A kill comes from outside, and says nothing of the next try.
      const int most_tries = std::ranges::any_of(group.ranks, &RankReport::was_killed) ? 8 : 2;
      if (tries >= most_tries || !group.any_failed()) throw Error(start_failure(group));
      groups_.stop_if([&](const RankGroup& other) { return other.world() == world; });
    }
  }

  static std::string start_failure(const RankGroup& group) {
    const auto first = std::ranges::min_element(
        group.ranks, {}, [](const RankReport& rank) { return std::tuple(!rank.failed(), !rank.busy(), rank.order); });
    return printable(cat("the ranks could not start: rank ", first - group.ranks.begin(), ": ",
                         first->failed() ? first_line(first->payload) : "no answer in time", '\n', first->output,
                         "Check the subject's constructor, and see `stridecheck doctor`"));
  }

  std::size_t worker_ = 0;
  Device device_;
  std::vector<Gpu> gpus_;
  std::vector<std::string> parent_;
  RankGroups groups_;
  int recent_world_ = 0;
};

}  // namespace stridecheck::detail
