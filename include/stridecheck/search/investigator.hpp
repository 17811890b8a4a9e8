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
  /// A finding, with its case.
  struct Conclusion {
    Finding finding;
    CasePtr shrunk;
  };

  Investigator(Search& search, Trial original, double until)
      : search_(search),
        original_(std::move(original)),
        symptom_(Symptom::of(original_.outcome)),
        until_(std::min(until, now() + search.longest_shrink)) {}

  /// The smallest case that has failed so far. It is for when an exception has ended the work.
  [[nodiscard]] const Trial& smallest() const { return failure_; }

  Conclusion conclude() {
    if (search_.leaks_state && !original_.outcome.earlier_cases.empty()) {
      // Fresh ranks have not shown it so far. If they never do, no smaller case would replay either.
      const Recurrence seen = search_.confirming_trials().measure(original_, until_);
      if (seen.recurrences == 0) return conclusion_for(original_, /*shrunk=*/false, seen);
    }
    const Trials& trials = search_.trials;
    bool shrunk = shrink_where_it_is_cheap() || shrink(experiments(trials, 1, &search_.cache), failure_);
    const Recurrence seen = trials.measure(failure_, at_once);
    if (seen.is_steady() || steps_.empty() || !trials.measure(original_, at_once).is_steady())
      return conclude_with(trials, &search_.cache, shrunk, seen);

    // A steady failure has become one that comes by chance. So shrinking has slid into a race, or was misled by what
    // a failure had left in the ranks. It starts again, with steps that hold in fresh ranks and hold several times.
    constexpr int times = 3;
    search_.cache.clear();
    steps_.clear();
    failure_ = original_;
    const Trials careful = trials.insisting(times).on(Ranks::fresh);
    shrunk = shrink(experiments(careful, 1, nullptr), failure_);
    return conclude_with(careful, nullptr, shrunk, {});
  }

  /// Most failures come every time and in any ranks, and then one fresh group at the end is enough to confirm them. In
  /// a run that has failed, a variant of a found fault needs none. Returns nothing for any other failure.
  std::optional<Conclusion> conclude_in_used_ranks() {
    const Trials& trials = search_.trials;
    bool shrunk = shrink_where_it_is_cheap();
    if (!shrunk && !comes_again(Ranks::any)) return std::nullopt;
    shrunk = shrunk || shrink(experiments(trials, 1, &search_.cache), failure_);
    if (!comes_again(Ranks::any) || !comes_again(Ranks::any)) return std::nullopt;
    Conclusion conclusion = conclusion_for(failure_, shrunk, {2, 2});
    Finding& finding = conclusion.finding;
    try {
      const Trials in_time = trials.ending_at(shrunk ? never : until_ + seconds_for_a_late_trigger);
      finding.trigger = trigger_of(in_time, 1, &search_.cache);
    } catch (const TooLate&) {
      finding.shrunk = false;
    }
    if (search_.lets_doubts_wait() && search_.found.has_variant_of(finding)) return conclusion;
    if (!comes_again(Ranks::fresh)) {
      search_.cache.clear();
      return std::nullopt;
    }
    finding.reruns = ++finding.recurrences;
    return conclusion;
  }

  /// For a finding's own case on another code path. If that fails steadily and for the same features, it is a variant,
  /// and as small as the finding's case.
  std::optional<Conclusion> conclude_as_variant(const Trigger& core) {
    Conclusion conclusion = conclusion_for(original_, /*shrunk=*/true, {});
    conclusion.finding.trigger = find_trigger(experiments(search_.trials, 1, &search_.cache), *original_.drawn);
    if (core_of(conclusion.finding) != core) return std::nullopt;
    if (!symptom_.shows_in(search_.trials.run(*original_.drawn, patience_for(symptom_.verdict)))) return std::nullopt;
    conclusion.finding.reruns = conclusion.finding.recurrences = 1;
    return conclusion;
  }

 private:
  static constexpr double seconds_for_a_late_trigger = 20;
  static constexpr double at_once = 0;  // As a time by which to stop, it leaves only the first few reruns.

  /// A step that could go on for long leaves half of the time to those after it.
  [[nodiscard]] double halfway() const { return (now() + until_) / 2; }

  [[nodiscard]] Experiments experiments(const Trials& trials, int attempts, RunCache* cache) const {
    const bool gains_by_width = !search_.groups_take_turns || is_out_of_step(symptom_.verdict);
    return {trials, symptom_, attempts, cache, gains_by_width ? search_.shrink_width : 1};
  }

  bool shrink(Experiments experiments, Trial& failure) {
    return Shrinker(std::move(experiments), search_.found, failure, steps_).shrink(until_);
  }

  /// The run in fresh ranks gets the long deadline, which tells a hang from a slow case.
  [[nodiscard]] bool comes_again(Ranks ranks) const {
    const Patience patience = ranks == Ranks::fresh ? Patience::patient : patience_for(symptom_.verdict);
    return symptom_.shows_in(search_.trials.on(ranks).run_expecting(*failure_.drawn, symptom_, patience));
  }

  static bool is_out_of_step(Verdict verdict) { return verdict == Verdict::hang || verdict == Verdict::crash; }

  /// Returns true if a cheaper device shows the failure too, and the case that was shrunk there fails here as before.
  bool shrink_where_it_is_cheap() {
    const Trials* cheaper = search_.cheaper_trials();
    if (cheaper == nullptr) return false;
    Trial there{failure_.drawn, cheaper->run_expecting(*failure_.drawn, symptom_, Patience::brief)};
    // Where NCCL hangs on ranks that are out of step, Gloo may abort.
    const bool is_alike = is_out_of_step(there.outcome.verdict) && is_out_of_step(symptom_.verdict);
    if (!is_alike && !symptom_.shows_in(there.outcome)) return false;
    const Experiments cheap(*cheaper, Symptom::of(there.outcome), 1, &search_.cache_of_cheaper_trials,
                            search_.shrink_width);
    const bool shrunk = shrink(cheap, there);
    Outcome here = search_.trials.run_expecting(*there.drawn, symptom_, Patience::brief);
    if (!symptom_.shows_in(here)) {
      steps_.clear();
      return false;
    }
    failure_ = {there.drawn, std::move(here)};
    return shrunk;
  }

  /// Goes on from the first shrink, of whose case `seen` has the reruns so far.
  Conclusion conclude_with(const Trials& trials, RunCache* cache, bool shrunk, Recurrence seen) {
    int attempts = 1;
    seen = trials.measure(failure_, halfway(), seen);
    if (seen.attempts() > 1) {
      if (auto certain = conclude_under_bad_timing(trials)) return *std::move(certain);
    }
    // A race, or a crash that strikes in a different place each time, may have turned good candidates away.
    const bool is_race = seen.attempts() > 1 && seen.recurrences > 0;
    if (is_race || (seen.signature_varies && !symptom_.signature.empty())) {
      if (seen.signature_varies) symptom_.signature.clear();
      attempts = seen.attempts();
      shrunk = shrink(experiments(trials, attempts, nullptr), failure_);
      seen = trials.measure(failure_, until_);
    }
    if (seen.recurrences == 0 || is_only_slow(trials, attempts)) {
      failure_ = original_;
      shrunk = false;
      steps_.clear();
    }
    Conclusion conclusion = conclusion_for(failure_, shrunk, seen);
    const bool has_time = attempts == 1 || now() < until_;
    if (seen.recurrences == 0 || !has_time) return conclusion;
    // A race or a large case takes so many runs that its trigger could use up the search's time.
    const double latest = shrunk && attempts == 1 ? never : until_ + seconds_for_a_late_trigger;
    try {
      conclusion.finding.trigger = trigger_of(trials.ending_at(latest), attempts, cache);
    } catch (const TooLate&) {
      conclusion.finding.shrunk = false;
    }
    return conclusion;
  }

  /// The brief deadline of shrinking may have taken a slow case for a stuck one. Ranks that can never meet are another
  /// matter, which triage confirms once for all of a fault's variants.
  [[nodiscard]] bool is_only_slow(const Trials& trials, int attempts) const {
    if (symptom_.verdict != Verdict::hang) return false;
    return trials.first_failure(*failure_.drawn, attempts, Patience::patient).verdict != Verdict::hang;
  }

  [[nodiscard]] Trigger trigger_of(const Trials& trials, int attempts, RunCache* cache) const {
    Trigger trigger = find_trigger(experiments(trials, attempts, cache), *failure_.drawn);
    if (!trigger.empty() || attempts > 1) return trigger;
    // The failure may have left the ranks out of step, and then every repair failed too.
    const Trials fresh = trials.on(Ranks::fresh);
    return find_trigger(experiments(fresh, attempts, nullptr), *failure_.drawn);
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
    const bool shrunk = shrink(experiments(insistent, 1, nullptr), failure);
    if (!symptom_.shows_in(certain.run(*failure.drawn, Patience::patient, Ranks::fresh))) return std::nullopt;
    Conclusion conclusion = conclusion_for(failure, shrunk, {times_to_be_certain, times_to_be_certain});
    conclusion.finding.trigger = find_trigger(experiments(insistent, 1, nullptr), *failure.drawn);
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
    return {std::move(finding), failure.drawn};
  }

  Search& search_;
  Trial original_;
  Trial failure_ = original_;
  Symptom symptom_;
  double until_;
  ShrinkSteps steps_;
};

}  // namespace stridecheck::detail
