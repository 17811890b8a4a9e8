#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <stridecheck/search/drawer.hpp>
#include <stridecheck/search/search.hpp>
#include <stridecheck/search/shard.hpp>
#include <stridecheck/search/triage.hpp>
#include <stridecheck/support/clock.hpp>
#include <stridecheck/support/interrupt.hpp>
#include <utility>

namespace stridecheck::detail {

struct Budget {
  std::int64_t cases = std::numeric_limits<std::int64_t>::max();
  double until = never;
  double overtime = 0;  ///< Seconds that the last shrink may borrow from what runs next.
  Shard shard{};
};

inline bool holds_a_found_hang(const Search& search, const AnyCase& drawn) {
  const auto hangs = [](const Finding* finding) { return finding->outcome.verdict == Verdict::hang; };
  if (search.result.findings.empty()) return false;
  return search.found.find(drawn, {Verdict::hang}, {}) != nullptr ||
         std::ranges::any_of(search.found.held_by(drawn), hangs);
}

/// Runs a drawn case and counts it. A failure goes to triage.
inline void try_drawn_case(Search& search, const CasePtr& drawn, std::uint32_t salt, double until) {
  const Trials& trials = search.trials;
  // Waiting out both deadlines for each case that holds a found hang would use up the run.
  const bool expects_hang = holds_a_found_hang(search, *drawn);
  // A fault may need hundreds of earlier cases, so one group gets every case that is not expected to end it.
  const bool may_end_its_ranks = drawn->is_excluded() || !search.found.held_by(*drawn).empty();
  const Ranks ranks = may_end_its_ranks ? Ranks::clean : Ranks::lasting;
  Trial trial{drawn, trials.run(*drawn, expects_hang ? Patience::brief : Patience::patient, ranks)};
  if (expects_hang && trial.outcome.verdict == Verdict::hang) {
    Trial copy = trial;
    if (Finding* finding = find_explanation(search, copy, salt)) {
      ++finding->occurrences;
      search.count(trial);
      return;
    }
    trial.outcome = trials.run(*drawn, Patience::patient, Ranks::clean);
  }
  search.count(trial);
  search.meter.measure(trial.outcome, search.result.sensitivity);
  if (trials.fails(trial.outcome)) Triage(search, salt, until).handle(std::move(trial));
}

/// Draws cases, steers them away from what is found, and runs them until the budget is spent.
inline void explore(Search& search, const Drawer& drawer, const Budget& budget) {
  const double shrink_until = budget.until + budget.overtime;
  for (Trial& stored : std::exchange(search.awaiting_triage, {}))
    Triage(search, 0, shrink_until).handle(std::move(stored));

  // Drawing stops early enough for a last failure to be shrunk in time.
  const double most_reserve = std::max(0.0, budget.until - now()) / 4;
  const auto has_time = [&] {
    const double reserve = std::min(most_reserve, 2 * search.longest_shrink);
    return now() < std::min(budget.until, shrink_until - reserve);
  };
  for (std::int64_t turn = 0;; ++turn) {
    const std::int64_t index = draw_number(budget.shard, turn, drawer.operation_count());
    if (index >= budget.cases) return;
    const bool each_operation_had_a_turn = turn >= drawer.operation_count();
    if (each_operation_had_a_turn && !has_time()) return;
    if (InterruptGuard::interrupted()) throw Interrupted{};
    auto [drawn, may_steer, salt] = drawer.draw(static_cast<std::uint64_t>(index));
    if (may_steer && !search.found.held_by(*drawn).empty()) {
      drawn = search.found.steer(std::move(drawn), salt);
      ++search.result.steered;
    }
    try_drawn_case(search, drawn, salt, shrink_until);
    search.on_progress();
  }
}

}  // namespace stridecheck::detail
