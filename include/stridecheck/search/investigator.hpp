#pragma once

#include <algorithm>
#include <optional>
#include <stridecheck/search/search.hpp>
#include <stridecheck/search/shrinker.hpp>
#include <stridecheck/search/trigger.hpp>
#include <stridecheck/support/clock.hpp>
#include <utility>

namespace stridecheck::detail {

/// Makes a finding of a new failure: it shrinks the case, measures how steadily that fails, and finds its trigger.
class Investigator {
 public:
  /// A finding, with its case and with how often that failed again.
  struct Conclusion {
    Finding finding;
    CasePtr shrunk;
    Recurrence seen;
  };

  Investigator(const Search& search, Trial original, double until)
      : search_(search),
        original_(std::move(original)),
        symptom_(Symptom::of(original_.outcome)),
        until_(std::min(until, now() + most_seconds)) {}

  Conclusion conclude() {
    if (search_.leaks_state && !original_.outcome.earlier_cases.empty()) {
      // Fresh ranks have not shown it so far. If they never do, no smaller case would replay either.
      const Recurrence seen = search_.confirming_trials().measure(original_, until_);
      if (seen.recurrences == 0) return conclusion_for(original_, /*shrunk=*/false, seen);
    }
    Conclusion first = conclude_with(search_.trials);
    const bool recurs_by_itself = search_.leaks_state ? first.seen.in_fresh_ranks : first.seen.recurrences > 0;
    if (recurs_by_itself) return first;
    // What the first failure left in the ranks may have misled the shrinking.
    const Trials fresh = search_.trials.on(Ranks::fresh);
    if (!symptom_.shows_in(fresh.run(*original_.drawn, patience_for(symptom_.verdict)))) return first;
    return conclude_with(fresh);
  }

 private:
  static constexpr double most_seconds = 60;

  bool shrink(const Trials& trials, int attempts, Trial& failure) {
    return Shrinker(trials, search_.found, symptom_, attempts, steps_).shrink(failure, until_);
  }

  Conclusion conclude_with(const Trials& trials) {
    steps_.clear();
    Trial failure = original_;
    int attempts = 1;
    bool shrunk = shrink(trials, attempts, failure);
    Recurrence seen = trials.measure(failure, until_);
    if (seen.attempts() > 1) {
      if (auto certain = conclude_under_bad_timing(trials)) return *std::move(certain);
    }
    // A race, or a crash that strikes in a different place each time, may have turned good candidates away.
    const bool is_race = seen.attempts() > 1 && seen.recurrences > 0;
    if (is_race || (seen.signature_varies && !symptom_.signature.empty())) {
      if (seen.signature_varies) symptom_.signature.clear();
      attempts = seen.attempts();
      shrunk = shrink(trials, attempts, failure);
      seen = trials.measure(failure, until_);
    }
    if (seen.recurrences == 0 || is_only_slow(trials, failure, attempts)) {
      failure = original_;
      shrunk = false;
      steps_.clear();
    }
    Conclusion conclusion = conclusion_for(failure, shrunk, seen);
    const bool has_time = attempts == 1 || now() < until_;
    if (seen.recurrences > 0 && has_time) conclusion.finding.trigger = trigger_of(trials, *failure.drawn, attempts);
    return conclusion;
  }

  /// The brief deadline of shrinking may have taken a slow case for a stuck one.
  [[nodiscard]] bool is_only_slow(const Trials& trials, const Trial& failure, int attempts) const {
    if (symptom_.verdict != Verdict::hang) return false;
    return trials.first_failure(*failure.drawn, attempts, Patience::patient).verdict != Verdict::hang;
  }

  [[nodiscard]] Trigger trigger_of(const Trials& trials, const AnyCase& drawn, int attempts) const {
    Trigger trigger = find_trigger(trials, drawn, symptom_, attempts);
    if (!trigger.empty() || attempts > 1) return trigger;
    // The failure may have left the ranks out of step, and then every repair failed too.
    return find_trigger(trials.on(Ranks::fresh), drawn, symptom_, attempts);
  }

  /// A race that came by chance may come every time under bad timing, which must then survive the shrinking.
  std::optional<Conclusion> conclude_under_bad_timing(const Trials& trials) {
    constexpr int times_to_be_certain = 20;
    constexpr int times_while_shrinking = 8;
    // Each of the other verdicts costs new ranks, or a deadline.
    if (symptom_.verdict != Verdict::mismatch) return std::nullopt;
    const CasePtr timed = original_.drawn->with_bad_timing(search_.result.target.device);
    if (!timed) return std::nullopt;
    const Trials certain = trials.insisting(times_to_be_certain);
    Trial failure{timed, certain.run(*timed, Patience::patient, Ranks::fresh)};
    if (!symptom_.shows_in(failure.outcome)) return std::nullopt;
    const Trials insistent = trials.insisting(times_while_shrinking);
    const bool shrunk = shrink(insistent, 1, failure);
    if (!symptom_.shows_in(certain.run(*failure.drawn, Patience::patient, Ranks::fresh))) return std::nullopt;
    Conclusion conclusion = conclusion_for(failure, shrunk, {times_to_be_certain, times_to_be_certain, true});
    conclusion.finding.trigger = find_trigger(insistent, *failure.drawn, symptom_, 1);
    return conclusion;
  }

  [[nodiscard]] Conclusion conclusion_for(const Trial& failure, bool shrunk, const Recurrence& seen) const {
    Finding finding = search_.finding_for(failure);
    finding.shrunk = shrunk;
    finding.reruns = seen.reruns;
    finding.recurrences = seen.recurrences;
    finding.occurrences = 1;
    finding.shrink_steps = steps_;
    finding.has_any_signature = symptom_.signature.empty() && !failure.outcome.signature.empty();
    return {std::move(finding), failure.drawn, seen};
  }

  const Search& search_;
  Trial original_;
  Symptom symptom_;
  double until_;
  ShrinkSteps steps_;
};

}  // namespace stridecheck::detail
