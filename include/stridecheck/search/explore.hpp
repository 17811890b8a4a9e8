#pragma once

// Shares a search's time between drawing cases and the triage of those that fail.
//
// Invariants:
// - With no limit on the time, a failure is triaged before the next draw. So with one job a seed gives one run.
// - With a limit, triage gets a share of the time so far. Failures wait for it, and the most novel goes first.
// - No two jobs triage failures of one operation and symptom at once, since those are often the same fault.
// - A failure that is still waiting at the end stays in `Search::awaiting_triage`.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <list>
#include <optional>
#include <stridecheck/search/drawer.hpp>
#include <stridecheck/search/drawn_case.hpp>
#include <stridecheck/search/pair_coverage.hpp>
#include <stridecheck/search/search.hpp>
#include <stridecheck/search/shard.hpp>
#include <stridecheck/search/triage.hpp>
#include <stridecheck/support/clock.hpp>
#include <stridecheck/support/time_limit.hpp>
#include <string>
#include <tuple>
#include <utility>

namespace stridecheck::detail {

inline constexpr std::int64_t any_number_of_cases = std::numeric_limits<std::int64_t>::max();

struct Budget {
  std::int64_t cases = any_number_of_cases;
  double until = never;             ///< No case is drawn after this time.
  double overtime = 0;              ///< Seconds after that for which a failure may still be shrunk.
  double time_of_later_suites = 0;  ///< It is part of the overtime.
  double longest_triage = never;    ///< Seconds for one failure, with its variants.
  Shard shard{};
  /// Whether the next suite can triage the failure, so that it needs no overtime.
  std::function<bool(const Trial&)> can_wait = [](const Trial& /*failure*/) { return false; };
  /// It is called for a drawn case that the end of the run has cut off, though it had already taken far too long.
  std::function<void(const CasePtr&, double seconds)> on_stuck_case = [](const CasePtr& /*drawn*/, double /*seconds*/) {
  };
};

class Explorer {
 public:
  Explorer(Search& search, const Drawer& drawer, const Budget& budget)
      : search_(search), drawer_(drawer), budget_(budget) {}

  void run() {
    if (is_led_by_time()) search_.meter.keep_to_share_of_time();
    Baton::run_together(static_cast<std::size_t>(search_.jobs), [this](std::size_t /*job*/) { work(); });
  }

 private:
  struct Investigation {
    std::string operation;
    Symptom symptom;
    double start;
  };

  void work() {
    for (;;) {
      throw_if_told_to_stop();
      const bool may_draw = has_draws_left();
      std::optional<Trial> failure = !may_draw || is_turn_of_triage() ? take_failure() : std::nullopt;
      if (!failure && !may_draw && busy_jobs_ == 0) return Baton::announce();
      if (!failure && !may_draw) {
        Baton::wait(0.1);
        continue;
      }
      ++busy_jobs_;
      Stopwatch stopwatch(search_.result.profile);
      const char* activity = failure ? "search: triage" : "search: drawn cases";
      failure ? triage(*std::move(failure)) : draw_one();
      stopwatch.lap(activity);
      --busy_jobs_;
    }
  }

  [[nodiscard]] std::int64_t next_draw() const { return draw_number(budget_.shard, turn_, drawer_.operation_count()); }

  [[nodiscard]] bool has_draws_left() const {
    const bool each_operation_had_a_turn = turn_ >= drawer_.operation_count();
    // While one job takes the later suites' time for a shrink, the others need not rest.
    const double until = investigations_.empty() ? budget_.until : budget_.until + budget_.time_of_later_suites;
    return next_draw() < budget_.cases && (!each_operation_had_a_turn || now() < until);
  }

  /// A run of a given number of cases is the same however fast the machine is, until its time ends.
  [[nodiscard]] bool is_led_by_time() const { return budget_.cases == any_number_of_cases && budget_.until != never; }

  [[nodiscard]] bool is_turn_of_triage() const {
    constexpr double share_of_triage = 0.6;
    constexpr double last_part = 0.25;
    if (!is_led_by_time() || now() > budget_.until - last_part * (budget_.until - start_)) return true;
    if (std::ssize(investigations_) >= std::max(1, search_.jobs / 2)) return false;
    double seconds = seconds_of_triage_;
    for (const Investigation& open : investigations_) seconds += now() - open.start;
    return seconds <= share_of_triage * (now() - start_) * search_.jobs;
  }

  [[nodiscard]] bool may_start_on(const Trial& failure) const {
    // Later suites lend their time for a shrink that has begun, and only a little of it for a new one.
    const double borrowed = std::min(budget_.overtime, std::max(2.0, (budget_.until - start_) / 2));
    if (now() > budget_.until && (budget_.can_wait(failure) || now() > budget_.until + borrowed)) return false;
    return std::ranges::none_of(investigations_, [&](const Investigation& open) {
      return open.operation == operation_of(failure) && open.symptom.shows_in(failure.outcome);
    });
  }

  /// A failure is the more novel, the less it has in common with the findings. Among equals the plainest is quickest.
  [[nodiscard]] auto familiarity(const Trial& failure) const {
    const auto has_this_symptom = [&](const Finding& finding) {
      return Symptom::of(finding).shows_in(failure.outcome);
    };
    return std::tuple(search_.found.suspect_in(*failure.drawn, failure.outcome).has_value(),
                      search_.found.cores_held_by(*failure.drawn).size(),
                      std::ranges::any_of(search_.result.findings, has_this_symptom),
                      failure.drawn->feature_names().size());
  }

  std::optional<Trial> take_failure() {
    auto& waiting = search_.awaiting_triage;
    auto best = waiting.end();
    std::optional<decltype(familiarity(*best))> least;
    for (auto failure = waiting.begin(); failure != waiting.end(); ++failure) {
      if (!may_start_on(*failure)) continue;
      if (const auto own = familiarity(*failure); !least || own < *least) {
        best = failure;
        least = own;
      }
    }
    if (best == waiting.end()) return std::nullopt;
    Trial taken = std::move(*best);
    waiting.erase(best);
    return taken;
  }

  void triage(Trial failure) {
    const auto open =
        investigations_.insert(investigations_.end(), {operation_of(failure), Symptom::of(failure.outcome), now()});
    Triage(search_, std::min(budget_.until + budget_.overtime, now() + budget_.longest_triage))
        .handle(std::move(failure));
    seconds_of_triage_ += now() - open->start;
    investigations_.erase(open);
  }

  void draw_one() {
    const auto index = static_cast<std::uint64_t>(next_draw());
    ++turn_;
    Stopwatch stopwatch(search_.result.profile);
    auto [drawn, may_steer, salt] = is_led_by_time() ? coverage_.choose(drawer_, index) : drawer_.draw(index);
    if (may_steer && !search_.found.held_by(*drawn).empty()) {
      drawn = search_.found.steer(std::move(drawn), salt);
      ++search_.result.steered;
    }
    stopwatch.lap("drawing");
    const double start = now();
    try {
      if (try_drawn_case(search_, drawn, salt) == Verdict::match) note_match(*drawn, now() - start);
    } catch (const OutOfTime& cut_off) {
      // A hang must not pass merely because the run ended before its deadline.
      const bool is_overdue = cut_off.seconds_in_ranks > (slowest_match_ > 0 ? std::max(2.5, 3 * slowest_match_) : 5);
      if (is_overdue && !holds_a_found_hang(search_, *drawn)) budget_.on_stuck_case(drawn, cut_off.seconds_in_ranks);
      throw;
    }
    search_.on_progress();
  }

  void note_match(const AnyCase& drawn, double seconds) {
    slowest_match_ = std::max(slowest_match_, seconds);
    if (is_led_by_time()) coverage_.note_match(drawn);
  }

  Search& search_;
  const Drawer& drawer_;
  const Budget& budget_;
  PairCoverage coverage_;
  std::list<Investigation> investigations_;
  double start_ = now();
  double seconds_of_triage_ = 0;
  double slowest_match_ = 0;
  std::int64_t turn_ = 0;
  int busy_jobs_ = 0;
};

/// Draws cases, steers them away from what is found, and runs them until the budget is spent.
inline void explore(Search& search, const Drawer& drawer, const Budget& budget) {
  Explorer(search, drawer, budget).run();
}

}  // namespace stridecheck::detail
