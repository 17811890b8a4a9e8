#pragma once

// Leases groups of rank processes, which stay alive between cases.
//
// Invariants:
// - A case gets a used group if one is idle and clean enough, so that fresh groups are left for those that need one.
// - Where the GPUs suffice, groups that work at the same time are in different lanes, and so share no GPU.
// - A lane keeps, for each of its jobs, at most one lasting group and one other that has run a case.
// - A GPU's driver forms and ends one group at a time, and holds up the others meanwhile. So there the pool forms no
//   group that is unlikely to be used, and keeps those that have loaded their kernels and made their sub-groups.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <stridecheck/ranks/capacity.hpp>
#include <stridecheck/ranks/launcher.hpp>
#include <stridecheck/ranks/lease.hpp>
#include <stridecheck/ranks/rank_groups.hpp>
#include <stridecheck/ranks/seating.hpp>
#include <stridecheck/ranks/worker.hpp>
#include <stridecheck/support/device.hpp>
#include <stridecheck/support/resources.hpp>
#include <stridecheck/support/time_limit.hpp>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

namespace stridecheck::detail {

class RankPool {
 public:
  /// Ranks are copies of this program that run the registered worker.
  RankPool(std::size_t worker, Device device, std::vector<Gpu> gpus = {})
      : worker_(worker), device_(device), gpus_(std::move(gpus)) {}

  /// Ranks come from another program.
  RankPool(std::vector<std::string> parent, Device device, std::vector<Gpu> gpus)
      : device_(device), gpus_(std::move(gpus)), parent_(std::move(parent)) {}

  [[nodiscard]] const Capacity& capacity() const { return capacity_; }

  /// Whether a new group takes only milliseconds, as copies of this program do on the CPU.
  [[nodiscard]] bool has_cheap_groups() const { return parent_.empty() && device_ == Device::cpu; }

  /// A large model leaves room for fewer groups.
  void expect_model_of(double gibibytes) { capacity_.model_gibibytes = gibibytes; }

  /// Says how many leases will be out at once, on groups of at most that size.
  void expect_jobs(int jobs, int world) {
    lanes_ = std::min(jobs, capacity().lanes(world));
    lane_width_ = world;
    jobs_per_lane_ = (jobs + lanes_ - 1) / lanes_;
  }

  /// Keeps every clean group, however many leases have been out at once.
  void keep_all_groups() { jobs_per_lane_ = most_jobs; }

  /// Ends the idle groups that have run any case.
  void stop_used_groups() {
    groups_.stop_if([](const RankGroup& group) { return group.cases > 0; });
  }

  /// No group that has run a case counts as clean any longer, and so none has a history.
  void forget_histories() {
    for (RankGroup& group : groups_.all()) {
      if (group.cases > 0) group.mark_unclean();
    }
  }

  /// Starts a group in the background, unless one of that size is idle.
  void prepare(int world) {
    if (idle_groups(world, 0).empty()) start(world, 0);
  }

  /// Waits until a group of that size is ready. Throws `Error` if none can start.
  [[nodiscard]] Lease lease(int world, Ranks wanted = Ranks::clean) {
    stop_other_sizes(world);
    for (int tries = 1;; ++tries) {
      stop_spent_groups(world);
      RankGroup& group = choose_group(world, wanted);
      group.last_lease = ++last_lease_;
      if (wanted == Ranks::lasting) group.is_lasting = true;
      Lease ranks(groups_, group);
      if (group.cases > 0) return ranks;
      start_spares(world, group.lane);
      if (becomes_ready(group)) return ranks;
      ranks.mark_damaged();
      // A kill comes from outside, and says nothing of the next try.
      const int most_tries = std::ranges::any_of(group.ranks, &RankReport::was_killed) ? 8 : 2;
      if (tries >= most_tries || !group.any_failed()) throw Error(start_failure(group));
      groups_.stop_if([&](const RankGroup& other) { return other.world() == world && other.cases == 0; });
    }
  }

  /// Ends the idle groups of that size that are spent, and starts others in their place.
  void replace_spent_groups(int world) {
    if (!stop_spent_groups(world)) return;
    for (int lane = 0; lane < lanes_; ++lane) {
      start_spares(world, lane);
      if (idle_groups(world, lane).empty()) start(world, lane);
    }
  }

  /// Runs one case from start to end.
  RankReports run(int world, std::string payload, const Wait& wait = {}, Ranks wanted = Ranks::clean) {
    Lease ranks = lease(world, wanted);
    ranks.start(std::move(payload));
    return ranks.finish(wait);
  }

 private:
  using Groups = std::vector<RankGroup*>;

  static constexpr const char* visible_gpus = "CUDA_VISIBLE_DEVICES";

  /// The driver holds each case of a group's history, so even a lasting group must end.
  static constexpr std::int64_t most_lasting_cases = 50'000;

  [[nodiscard]] int own_gpus() const { return static_cast<int>(gpus_.size()); }

  [[nodiscard]] Capacity measure_capacity() const {
    Capacity capacity{usable_cores(), free_gibibytes()};
    if (device_ == Device::cpu) return capacity;
    capacity.gpus = Job::instance().gpus(own_gpus());
    capacity.gpu_gibibytes = gpus_.empty() ? 0 : gpus_.front().gibibytes;
    capacity.is_one_host = Job::instance().processes() == 1;
    return capacity;
  }

  Groups groups_where(const std::function<bool(const RankGroup&)>& test) {
    Groups chosen;
    for (RankGroup& group : groups_.all()) {
      if (test(group)) chosen.push_back(&group);
    }
    return chosen;
  }

  /// The lasting ones are not among them.
  Groups idle_groups(int world, int lane) {
    return groups_where([&](const RankGroup& group) {
      return group.world() == world && group.lane == lane && !group.is_leased && !group.is_lasting;
    });
  }

  /// Only shrinking and known lists ask for another size than the run's own.
  [[nodiscard]] bool is_size_of_the_run(int world) const { return lane_width_ == 0 || world == lane_width_; }

  /// Whether a used group on a GPU would still have to load its kernels and make its sub-groups.
  [[nodiscard]] bool is_cold(const RankGroup& group) const {
    return device_ == Device::cuda && group.has_only_failed();
  }

  /// Shrinking moves between two world sizes. More would only hold memory.
  void stop_other_sizes(int world) {
    if (world == recent_world_) return;
    groups_.stop_if([&](const RankGroup& group) {
      const bool is_in_demand = group.world() == world || group.world() == recent_world_;
      const bool is_dear = device_ == Device::cuda && group.world() == lane_width_;
      return !is_in_demand && !is_dear && !group.is_lasting;
    });
    recent_world_ = world;
  }

  /// Returns whether there was any.
  bool stop_spent_groups(int world) {
    for (int lane = 0; lane < lanes_; ++lane) {
      Groups used = idle_groups(world, lane);
      std::erase_if(used, [](const RankGroup* group) { return group->cases == 0 || !group->is_usable; });
      const auto worth = [this](const RankGroup* group) { return std::pair(!is_cold(*group), group->last_lease); };
      std::ranges::sort(used, std::greater(), worth);
      for (auto kept = static_cast<std::size_t>(jobs_per_lane_); kept < used.size(); ++kept)
        used[kept]->is_usable = false;
    }
    const std::size_t stopped = groups_.stop_if([](const RankGroup& group) {
      return !group.is_usable || (group.is_lasting && group.cases >= most_lasting_cases);
    });
    // A subject that has failed once will again, and a GPU group takes a second to form.
    if (stopped > 0) wants_spares_ = true;
    return stopped > 0;
  }

  void start_spares(int world, int lane) {
    constexpr double last_seconds = 5;
    const bool may_go_unused = !is_size_of_the_run(world) || TimeLimit::seconds_left() < last_seconds;
    if (!wants_spares_ || (device_ == Device::cuda && may_go_unused)) return;
    const auto fresh = std::ranges::count(idle_groups(world, lane), 0, &RankGroup::cases);
    for (auto count = fresh; count < capacity().spares(world, jobs_per_lane_); ++count) start(world, lane);
  }

  int least_busy_lane() {
    std::vector<int> leases(static_cast<std::size_t>(lanes_));
    for (const RankGroup& group : groups_.all()) {
      if (group.is_leased && group.lane < lanes_) ++leases[static_cast<std::size_t>(group.lane)];
    }
    return static_cast<int>(std::ranges::min_element(leases) - leases.begin());
  }

  RankGroup& choose_group(int world, Ranks wanted) {
    const int lane = least_busy_lane();
    const Groups asked_for = groups_where([&](const RankGroup& group) {
      if (group.is_leased || group.world() != world) return false;
      if (wanted == Ranks::same) return group.last_lease == last_lease_;
      return wanted == Ranks::lasting && group.is_lasting && group.lane == lane;
    });
    if (!asked_for.empty()) return *asked_for.front();
    const Ranks least = wanted == Ranks::same ? Ranks::fresh : wanted == Ranks::lasting ? Ranks::clean : wanted;
    Groups idle = idle_groups(world, lane);
    if (std::erase_if(idle, [least](const RankGroup* group) { return group->state < least; }) > 0) wants_spares_ = true;
    if (idle.empty()) return start(world, lane);
    // The newest used group has the least left over in it, and the oldest fresh one is the first to be ready.
    const auto preference = [this](const RankGroup* group) {
      const std::int64_t id = group->id;
      return std::tuple(group->cases == 0, is_cold(*group), group->cases == 0 ? id : -id);
    };
    return **std::ranges::min_element(idle, {}, preference);
  }

  RankGroup& start(int world, int lane) {
    Seating seating = seat_ranks(world, device_, Job::instance().hosts(lanes_ > 1 ? lane_width_ : own_gpus()));
    for (Seat& seat : seating.seats) {
      if (lanes_ > 1) seat.environment[visible_gpus] = gpus_of_lane(lane, lane_width_, variable(visible_gpus));
    }
    RankGroup& group = groups_.start(seating.seats, {{"worker", worker_}, {"parent", parent_}});
    group.lane = lane;
    return group;
  }

  bool becomes_ready(RankGroup& group) {
    // Another program may have to compile something before it gives its first ranks.
    const double seconds = parent_.empty() || has_given_ranks_ ? 120 : 1800;
    groups_.await(group, {.deadline = seconds, .grace = [](const RankReport& /*failed*/) { return 0.0; }});
    if (!group.all_returned()) Job::instance().confirm();
    has_given_ranks_ = has_given_ranks_ || group.all_returned();
    return group.all_returned();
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
  Capacity capacity_ = measure_capacity();
  int lanes_ = 1;
  int lane_width_ = 0;
  int jobs_per_lane_ = 1;
  int recent_world_ = 0;
  std::int64_t last_lease_ = 0;
  bool wants_spares_ = false;
  bool has_given_ranks_ = false;
};

}  // namespace stridecheck::detail
