#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <stridecheck/ranks/lockstep.hpp>
#include <stridecheck/ranks/rank_report.hpp>
#include <stridecheck/support/clock.hpp>
#include <utility>
#include <vector>

namespace stridecheck::detail {

/// How long to wait for the ranks of one case.
struct Wait {
  double deadline = 10;
  double stall = 0;  ///< If it is not 0, the wait ends once every busy rank has been asleep for so long.
  /// Seconds for which a failed rank's peers may still finish.
  std::function<double(const RankReport&)> grace = [](const RankReport& /*failed*/) { return 0.25; };
  double probe_interval = never;
  double deadline_if_parted = never;  ///< It holds in place of `deadline` for ranks that can never meet.
};

/// Follows the ranks' answers to the probes during one case.
class HangWatch {
 public:
  /// Call it once every rank has answered the same probe.
  void look_at(const RankReports& ranks) {
    // The ranks answer at different moments, so one round may show a collective on one and not yet on the other.
    std::vector<std::int64_t> positions;
    for (const RankReport& rank : ranks) {
      positions.push_back(rank.progress.value_or(-1));
      positions.push_back(rank.busy() ? 1 : 0);
    }
    still_rounds_ = std::exchange(positions_, positions) == positions ? still_rounds_ + 1 : 0;
    // A busy machine may hold all ranks up for a moment, between starting a collective and joining a peer's.
    constexpr int rounds_for_a_circle = 3;
    are_parted_ = still_rounds_ > 0 && can_never_meet(ranks) &&
                  (still_rounds_ >= rounds_for_a_circle || !is_a_circle_of_waits(ranks));
    were_ever_parted_ = were_ever_parted_ || are_parted_;
    asleep_ = never;
    for (const RankReport& rank : ranks) {
      if (rank.busy()) asleep_ = std::min(asleep_, rank.asleep);
    }
  }

  [[nodiscard]] bool sees_a_hang(const Wait& wait, double seconds) const {
    const bool are_asleep = wait.stall > 0 && std::min(seconds, asleep_) >= wait.stall;
    return are_asleep || (are_parted_ && seconds >= wait.deadline_if_parted);
  }

  [[nodiscard]] bool were_ever_parted() const { return were_ever_parted_; }

 private:
  std::vector<std::int64_t> positions_;
  int still_rounds_ = 0;
  bool are_parted_ = false;
  bool were_ever_parted_ = false;
  double asleep_ = 0;
};

}  // namespace stridecheck::detail
