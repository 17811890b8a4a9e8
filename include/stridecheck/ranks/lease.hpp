#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <stridecheck/ranks/open_nccl_group.hpp>
#include <stridecheck/ranks/rank_groups.hpp>
#include <string>
#include <utility>
#include <vector>

namespace stridecheck::detail {

/// A group of ranks that one caller has to itself, for one case. The group goes back to its pool with the lease.
class Lease {
 public:
  Lease(RankGroups& groups, RankGroup& group) : groups_(&groups), group_(&group) { group.is_leased = true; }
  Lease(Lease&& other) noexcept : groups_(other.groups_), group_(std::exchange(other.group_, nullptr)) {}
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  Lease& operator=(Lease&&) = delete;
  ~Lease() {
    if (group_ != nullptr) group_->is_leased = false;
  }

  /// Whether the ranks had run no case before this one.
  [[nodiscard]] bool was_fresh() const { return was_fresh_; }
  /// Whether no case had failed in them.
  [[nodiscard]] bool was_clean() const { return was_clean_; }
  /// Whether a case had thrown in them or written astray, and none had matched since.
  [[nodiscard]] bool was_doubtful() const { return was_doubtful_; }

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

  /// Waits for the case. The group is used again if every rank has returned, or if they have all stopped in step.
  RankReports finish(const Wait& wait = {}) {
    groups_->await(*group_, wait);
    if (!group_->all_returned()) look_into_failure();
    if (group_->all_returned()) group_->is_usable = true;
    return std::exchange(group_->ranks, RankReports(group_->ranks.size()));
  }

  /// Adds to the reports of a finished case which collectives each rank had entered.
  void add_records(RankReports& reports) {
    groups_->probe(*group_);
    for (std::size_t rank = 0; rank < reports.size(); ++rank) {
      reports[rank].progress = group_->ranks[rank].progress;
      reports[rank].collectives = std::move(group_->ranks[rank].collectives);
    }
  }

  /// The case matched, so whatever went wrong in these ranks before has left them in working order.
  void mark_matched() { group_->is_doubtful = false; }

  /// The case may have broken the ranks, which only a later match can rule out.
  void mark_doubtful() { group_->is_doubtful = true; }

  /// The case failed, so the ranks are no longer clean.
  void mark_failed() { group_->mark_unclean(); }

  /// The ranks may have written anywhere, or are out of step, so they are not used again.
  void mark_damaged() { group_->is_usable = false; }

  /// The caller's own record of the group's cases. It ends with the group's first failure.
  [[nodiscard]] std::vector<std::shared_ptr<const void>>& history() { return group_->history; }

 private:
  void look_into_failure() {
    const RankReports& ranks = group_->ranks;
    // The frame that a rank seems to owe may be on its way.
    if (group_->any_busy()) groups_->hear_from_agents();
    const auto has_died = [](const RankReport& rank) { return rank.state == RankReport::State::died; };
    const auto has_left_a_record = [&](const RankReport& rank) { return has_died(rank) && rank.progress; };
    const bool has_a_death = std::ranges::any_of(ranks, has_died);
    const bool have_all_stopped = !has_a_death && !group_->any_busy();
    if (!group_->any_failed() || have_all_stopped || std::ranges::any_of(ranks, has_left_a_record))
      groups_->probe(*group_);
    Job::instance().confirm();
    if (!have_all_stopped || !group_->any_failed()) return;
    const auto has_answered = [&](const RankReport& rank) { return rank.progress && !has_died(rank); };
    const auto has_open_nccl_group = [](const RankReport& rank) {
      return contains_text(rank.output, open_nccl_group_line);
    };
    group_->is_usable = std::ranges::all_of(ranks, has_answered) && !find_parting(ranks) &&
                        std::ranges::none_of(ranks, has_open_nccl_group);
    mark_doubtful();
    group_->state = Ranks::any;
    group_->is_lasting = false;
  }

  RankGroups* groups_;
  RankGroup* group_;
  bool was_fresh_ = group_->cases == 0;
  bool was_clean_ = group_->state != Ranks::any;
  bool was_doubtful_ = group_->is_doubtful;
};

}  // namespace stridecheck::detail
