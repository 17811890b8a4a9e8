#pragma once

// Finds the earlier cases that a failure needs, where fresh ranks do not show it.
//
// Invariants:
// - A history is always run from fresh ranks, so what it shows depends on nothing else.
// - Each step keeps the symptom. It makes the history shorter, or puts one case in place of all the others.
// - A failure that its whole history does not bring back, or that the shrunk one does not bring back once more,
//   has none, and is left to be a flaky finding.
// - A history runs alone, and may take as long as the suite has. So only the first try may end after the time is up.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <stridecheck/search/case_with_history.hpp>
#include <stridecheck/search/slots.hpp>
#include <stridecheck/search/symptom.hpp>
#include <stridecheck/search/trials.hpp>
#include <stridecheck/support/clock.hpp>
#include <utility>

namespace stridecheck::detail {

inline Outcome broken_history() {
  return {.verdict = Verdict::inconclusive,
          .summary = "not run: the cases of its history did not all run in the same ranks",
          .ran = false};
}

/// Runs a case's history and then the case, all in the same fresh ranks.
inline Outcome run_after_history(const Executor& execute, const AnyCase& drawn, Patience patience) {
  Ranks ranks = Ranks::fresh;
  for (const auto& [earlier, times] : drawn.history()) {
    const bool is_the_same_case = earlier->json() == drawn.json();
    for (std::int64_t time = 0; time < times; ++time) {
      Outcome outcome = execute(*earlier, Patience::patient, ranks);
      if (!outcome.ran || (ranks != Ranks::fresh && outcome.in_fresh_ranks)) return broken_history();
      ranks = Ranks::same;
      // The case has failed sooner than it had to, which may have ended the ranks.
      if (is_the_same_case && is_failure(outcome.verdict, /*strict=*/false)) return outcome;
    }
  }
  Outcome outcome = execute(drawn, patience, ranks);
  return outcome.in_fresh_ranks ? broken_history() : outcome;
}

/// The same executor, for cases with a history too. It runs as many cases at once as there are slots.
inline Executor with_histories(Executor execute, std::shared_ptr<Slots> slots = std::make_shared<Slots>(1)) {
  return
      [execute = std::move(execute), slots = std::move(slots)](const AnyCase& drawn, Patience patience, Ranks ranks) {
        const bool has_history = !drawn.history().empty();
        // A history runs alone, so that no other job takes its ranks between two of its cases.
        const Slots::Held held(*slots, has_history ? slots->count() : 1);
        if (!has_history) return execute(drawn, patience, ranks);
        Outcome outcome = run_after_history(execute, drawn, patience);
        outcome.in_fresh_ranks = true;
        return outcome;
      };
}

class HistoryFinder {
 public:
  HistoryFinder(const Trials& trials, const Trial& failure, double until)
      : trials_(trials), last_(failure.drawn), symptom_(Symptom::of(failure.outcome)), until_(until) {
    for (const CasePtr& earlier : failure.outcome.earlier_cases) history_.push_back({earlier});
  }

  /// The failure as a case with a history, if it is one.
  std::optional<Trial> find() {
    // A case file could not hold many more.
    constexpr std::size_t most_stored = 1000;
    const std::int64_t length = std::ssize(history_);
    // The whole history comes first, since most such failures have none, and it takes no longer than it did before.
    if (!try_history(history_)) return std::nullopt;
    shrink_until_ = std::min(until_, now() + most_seconds);
    // Most such faults only count calls or leak, and then the failing case can stand for all the others. It may make
    // fewer calls than they did.
    if (!try_history({{last_, length}})) try_history({{last_, 4 * length}});
    remove_cases();
    // What is left may be many cases of one kind, and then any of them will do for all.
    if (history_.size() > 1) try_history({{history_.front().drawn, length_of_history(history_)}});
    lower_counts();
    if (history_.size() > most_stored) {
      is_too_long_ = true;
      return std::nullopt;
    }
    if (has_time_for(history_) && !try_history(history_)) return std::nullopt;
    return failure_;
  }

  /// Whether some shorter history was not tried, since it would have taken too long.
  [[nodiscard]] bool was_cut_short() const { return was_cut_short_; }

  /// Whether a history brings the failure back, and has stayed too long for a case file.
  [[nodiscard]] bool is_too_long() const { return is_too_long_; }

 private:
  static constexpr double most_seconds = 120;

  /// It goes by the pace of the longest history so far.
  bool has_time_for(const History& history) {
    if (longest_tried_ == 0) return true;
    const double seconds = seconds_of_a_case_ * static_cast<double>(length_of_history(history));
    const bool has_time = now() + seconds <= until_;
    if (!has_time) was_cut_short_ = true;
    return has_time;
  }

  bool try_history(History history) {
    if (!has_time_for(history)) return false;
    const double start = now();
    Trial trial{after_history(history, last_)};
    trial.outcome = trials_.run(*trial.drawn, patience_for(symptom_.verdict), Ranks::fresh);
    if (const std::int64_t length = length_of_history(history); length >= longest_tried_) {
      longest_tried_ = length;
      seconds_of_a_case_ = (now() - start) / static_cast<double>(length);
    }
    if (!symptom_.shows_in(trial.outcome)) return false;
    history_ = std::move(history);
    failure_ = std::move(trial);
    return true;
  }

  /// Leaves out each half, then each quarter, and so on down to single cases.
  void remove_cases() {
    for (std::ptrdiff_t run = std::ssize(history_) / 2; run > 0; run /= 2) {
      for (std::ptrdiff_t first = 0; first < std::ssize(history_) && now() < shrink_until_;) {
        History shorter = history_;
        shorter.erase(shorter.begin() + first, shorter.begin() + std::min(first + run, std::ssize(shorter)));
        if (shorter.empty() || !try_history(std::move(shorter))) first += run;
      }
    }
  }

  /// Finds each case's lowest count by bisection.
  void lower_counts() {
    for (std::size_t index = 0; index < history_.size(); ++index) {
      for (std::int64_t too_few = 0; too_few + 1 < history_[index].times && now() < shrink_until_;) {
        History shorter = history_;
        const std::int64_t middle = (too_few + history_[index].times) / 2;
        shorter[index].times = middle;
        if (!try_history(std::move(shorter))) too_few = middle;
      }
    }
  }

  const Trials& trials_;
  CasePtr last_;
  Symptom symptom_;
  double until_;
  double shrink_until_ = never;
  History history_;
  Trial failure_;
  std::int64_t longest_tried_ = 0;
  double seconds_of_a_case_ = 0;
  bool was_cut_short_ = false;
  bool is_too_long_ = false;
};

}  // namespace stridecheck::detail
