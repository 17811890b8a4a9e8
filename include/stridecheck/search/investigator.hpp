#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <stridecheck/search/case_space.hpp>
#include <stridecheck/search/finding.hpp>
#include <stridecheck/search/found_set.hpp>
#include <stridecheck/search/shrinker.hpp>
#include <stridecheck/search/trials.hpp>
#include <stridecheck/support/clock.hpp>
#include <utility>

namespace stridecheck::detail {

template <CaseSpace P>
Finding make_finding(const Failure<typename P::Case>& failure, int world) {
  return {.operation = Space<P>::operation(failure.drawn),
          .outcome = failure.outcome,
          .elements = Space<P>::elements(failure.drawn),
          .world = Space<P>::world(failure.drawn, world),
          .witness = failure.drawn,
          .description = Space<P>::describe(failure.drawn)};
}

/// Decides whether a failure is one already found, and makes a finding of it if not.
template <CaseSpace P>
class Investigator {
 public:
  using Case = typename P::Case;

  Investigator(const Trials<Case>& trials, const FoundSet<P>& found, const Contract<Case>& contract, int world,
               Device device, bool leaks_state)
      : trials_(trials),
        found_(found),
        contract_(contract),
        world_(world),
        device_(device),
        leaks_state_(leaks_state) {}

  /// The finding that accounts for the failure. If there is none, `failure` becomes the case to shrink: the
  /// repaired one, when that fails too.
  Finding* explain(Failure<Case>& failure, std::uint32_t salt) const {
    const auto held = found_.held_by(failure.drawn);
    const auto agrees = std::ranges::find(held, failure.outcome.verdict,
                                          [](const Finding* finding) { return finding->outcome.verdict; });
    if (agrees == held.end() && found_.find(failure.drawn, failure.outcome.verdict, {}) == nullptr) return nullptr;
    if (!held.empty()) {
      Case repaired = found_.steer(failure.drawn, salt);
      Outcome outcome = trials_.run(repaired);
      // The failure may have left the ranks out of step.
      if (trials_.fails(outcome)) outcome = trials_.run(repaired, Patience::patient, Ranks::fresh);
      if (!trials_.fails(outcome)) return agrees != held.end() && is_cure(outcome) ? *agrees : nullptr;
      if (agrees == held.end() && outcome.verdict != failure.outcome.verdict) return nullptr;
      failure = {std::move(repaired), std::move(outcome)};
    }
    const Verdict verdict = failure.outcome.verdict;
    Finding* untriggered = found_.find(failure.drawn, verdict, {});
    if (untriggered == nullptr) return nullptr;
    const int attempts = Recurrence{untriggered->reruns, untriggered->recurrences}.attempts();
    const Outcome plain =
        trials_.first_failure(Space<P>::plain(failure.drawn), attempts, Trials<Case>::patience_for(verdict));
    return plain.verdict == verdict ? untriggered : nullptr;
  }

  /// `finding` changes only once the case is shrunk, so that an interruption leaves the unshrunk one.
  void shrink(const Failure<Case>& original, double until, Finding& finding) const {
    constexpr double most_seconds = 60;
    until = std::min(until, now() + most_seconds);
    const Recurrence seen = shrink_with(trials_, original, until, finding);
    if (leaks_state_ ? seen.in_fresh_ranks : seen.recurrences > 0) return;
    // It does not recur by itself, so what the first failure left in the ranks may have misled the shrinking.
    const Trials<Case> fresh = trials_.in_fresh_ranks();
    const Verdict verdict = original.outcome.verdict;
    if (fresh.run(original.drawn, Trials<Case>::patience_for(verdict)).verdict == verdict)
      shrink_with(fresh, original, until, finding);
  }

 private:
  /// A race that came by chance may come every time under bad timing, which must then survive the shrinking.
  bool shrink_steadied(const Trials<Case>& trials, const Failure<Case>& original, double until,
                       Finding& finding) const {
    constexpr int times_to_be_steady = 20;
    constexpr int times_while_shrinking = 8;
    const auto steadied = Space<P>::steadied(original.drawn, device_);
    // Each of the other verdicts costs new ranks, or a deadline.
    if (!steadied || original.outcome.verdict != Verdict::mismatch) return false;
    const Trials<Case> sure = trials.insisting(times_to_be_steady);
    Failure<Case> failure{*steadied, sure.run(*steadied, Patience::patient, Ranks::fresh)};
    if (failure.outcome.verdict != Verdict::mismatch) return false;
    const Trials<Case> insistent = trials.insisting(times_while_shrinking);
    const Shrinker<P> shrinker(insistent, found_, contract_, 1);
    const bool shrunk = shrinker.shrink(failure, until);
    if (sure.run(failure.drawn, Patience::patient, Ranks::fresh).verdict != Verdict::mismatch) return false;
    finding = make_finding<P>(failure, world_);
    finding.trigger = shrinker.trigger(failure);
    finding.shrunk = shrunk;
    finding.reruns = finding.recurrences = times_to_be_steady;
    finding.occurrences = 1;
    return true;
  }

  /// Returns how often the shrunk case failed again.
  Recurrence shrink_with(const Trials<Case>& trials, const Failure<Case>& original, double until,
                         Finding& finding) const {
    const Verdict verdict = original.outcome.verdict;
    Failure<Case> failure = original;
    int attempts = 1;
    bool shrunk = Shrinker<P>(trials, found_, contract_, attempts).shrink(failure, until);
    Recurrence seen = trials.measure(failure.drawn, verdict, until);
    if (seen.attempts() > attempts && shrink_steadied(trials, original, until, finding)) return {1, 1, true};
    if (seen.attempts() > attempts && seen.recurrences > 0) {
      // It is a race, so candidates that seemed to pass may only have been lucky.
      attempts = seen.attempts();
      shrunk = Shrinker<P>(trials, found_, contract_, attempts).shrink(failure, until);
      seen = trials.measure(failure.drawn, verdict, until);
    }
    // The brief deadline of shrinking may have taken a slow case for a stuck one.
    const bool unconfirmed =
        verdict == Verdict::hang && trials.first_failure(failure.drawn, attempts, Patience::patient).verdict != verdict;
    if (unconfirmed || seen.recurrences == 0) {
      failure = original;
      shrunk = false;
    }
    finding = make_finding<P>(failure, world_);
    finding.shrunk = shrunk;
    finding.reruns = seen.reruns;
    finding.recurrences = seen.recurrences;
    finding.occurrences = 1;
    const bool has_time = attempts == 1 || now() < until;
    if (seen.recurrences > 0 && has_time)
      finding.trigger = Shrinker<P>(trials, found_, contract_, attempts).trigger(failure);
    // The failure may have left the ranks out of step, and then every repair failed too.
    if (finding.trigger.empty() && attempts == 1 && seen.recurrences > 0) {
      const Trials<Case> fresh = trials.in_fresh_ranks();
      finding.trigger = Shrinker<P>(fresh, found_, contract_, attempts).trigger(failure);
    }
    return seen;
  }

  const Trials<Case>& trials_;
  const FoundSet<P>& found_;
  const Contract<Case>& contract_;
  int world_;
  Device device_;
  bool leaks_state_;
};

}  // namespace stridecheck::detail
