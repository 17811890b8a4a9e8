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

  Investigator(const Trials<Case>& trials, const FoundSet<P>& found, const Contract<Case>& contract, int world)
      : trials_(trials), found_(found), contract_(contract), world_(world) {}

  /// The finding that accounts for the failure. If there is none, `failure` becomes the case to shrink: the
  /// repaired one, when that fails too.
  Finding* explain(Failure<Case>& failure, std::uint32_t salt) const {
    const auto held = found_.held_by(failure.drawn);
    if (!held.empty()) {
      Case repaired = found_.steer(failure.drawn, salt);
      Outcome outcome = trials_.run(repaired);
      if (trials_.fails(outcome)) {
        failure = {std::move(repaired), std::move(outcome)};
      } else {
        const auto agrees = [&](const Finding* finding) { return finding->outcome.verdict == failure.outcome.verdict; };
        const auto match = std::ranges::find_if(held, agrees);
        return match == held.end() ? nullptr : *match;
      }
    }
    const Verdict verdict = failure.outcome.verdict;
    Finding* untriggered = found_.find(failure.drawn, verdict, {});
    if (untriggered == nullptr) return nullptr;
    const int attempts = Recurrence{untriggered->reruns, untriggered->recurrences}.attempts();
    const Outcome plain =
        trials_.first_failure(Space<P>::plain(failure.drawn), attempts, Trials<Case>::patience_for(verdict));
    return plain.verdict == verdict ? untriggered : nullptr;
  }

  /// Keeps `finding` up to date as it goes, so that an interruption loses nothing.
  void shrink(const Failure<Case>& original, double until, Finding& finding) const {
    constexpr double most_seconds = 60;
    until = std::min(until, now() + most_seconds);
    const Verdict verdict = original.outcome.verdict;
    Failure<Case> failure = original;
    int attempts = 1;
    bool shrunk = Shrinker<P>(trials_, found_, contract_, attempts).shrink(failure, until);
    Recurrence seen = trials_.measure(failure.drawn, verdict);
    if (seen.attempts() > attempts && seen.recurrences > 0) {
      // It is a race, so candidates that seemed to pass may only have been lucky.
      attempts = seen.attempts();
      shrunk = Shrinker<P>(trials_, found_, contract_, attempts).shrink(failure, until);
      seen = trials_.measure(failure.drawn, verdict);
    }
    if (verdict == Verdict::hang &&
        trials_.first_failure(failure.drawn, attempts, Patience::patient).verdict != verdict) {
      // The brief deadline of shrinking took a slow case for a stuck one.
      failure = original;
      shrunk = false;
    }
    finding = make_finding<P>(failure, world_);
    finding.shrunk = shrunk;
    finding.reruns = seen.reruns;
    finding.recurrences = seen.recurrences;
    finding.occurrences = 1;
    if (seen.recurrences > 0) finding.trigger = Shrinker<P>(trials_, found_, contract_, attempts).trigger(failure);
  }

 private:
  const Trials<Case>& trials_;
  const FoundSet<P>& found_;
  const Contract<Case>& contract_;
  int world_;
};

}  // namespace stridecheck::detail
