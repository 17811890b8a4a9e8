#pragma once

#include <algorithm>
#include <stridecheck/search/case_file.hpp>
#include <stridecheck/search/search.hpp>
#include <stridecheck/search/timing.hpp>
#include <stridecheck/support/clock.hpp>
#include <string>

namespace stridecheck::detail {

/// A stored case is run often enough that its failure is seldom missed.
inline int attempts_for(const StoredCase& stored, const AnyCase& drawn) {
  constexpr int attempts_with_late_streams = 10;
  if (stored.flaky) return Recurrence{1, 0}.attempts();
  // A delay can run out while the GPU serves another process, and the race then stays hidden in that run.
  return holds_up_a_stream(drawn.feature_names()) ? attempts_with_late_streams : 1;
}

/// The stored trigger, in the letter case of the case's own features.
inline Trigger stored_trigger(const StoredCase& stored, const AnyCase& drawn) {
  Trigger trigger = stored.trigger;
  for (const std::string& feature : drawn.feature_names())
    std::ranges::replace_if(trigger, [&](const std::string& name) { return same_name(name, feature); }, feature);
  std::ranges::sort(trigger);
  return trigger;
}

/// The finding for a stored case that has failed. It has the stored trigger only if it failed as it was stored.
inline Finding finding_from(const Search& search, const StoredCase& stored, const Trial& failure) {
  Finding finding = search.finding_for(failure);
  if (fails_as_stored(stored, failure.outcome)) {
    finding.trigger = stored_trigger(stored, *failure.drawn);
    if (!stored.cause.empty()) finding.cause = Cause{stored.cause};
  }
  if (stored.flaky) {
    const Recurrence seen = search.trials.measure(failure);
    finding.reruns = seen.reruns;
    finding.recurrences = seen.recurrences;
  }
  return finding;
}

/// Runs a stored case as it is, with no shrinking.
inline void replay(Search& search, const StoredCase& stored) {
  const double start = now();
  Trial trial{search.suite.read(stored)};
  const int attempts = attempts_for(stored, *trial.drawn);
  trial.outcome = search.trials.on(Ranks::clean).first_failure(*trial.drawn, attempts, Patience::patient);
  if (search.leaks_state && search.trials.fails(trial.outcome) && !trial.outcome.in_fresh_ranks)
    trial.outcome = search.confirming_trials().first_failure(*trial.drawn, attempts, Patience::patient);
  if (!trial.outcome.ran) throw Error(cat(stored.origin, ": ", trial.outcome.summary));
  search.count(trial);
  search.result.replays.push_back({stored.origin, trial.outcome.verdict, trial.outcome.summary, now() - start});
  if (search.trials.fails(trial.outcome)) {
    search.cross_check(*trial.drawn);
    Finding finding = finding_from(search, stored, trial);
    finding.occurrences = 1;
    finding.case_file = stored.origin;
    search.result.findings.push_back(std::move(finding));
    search.add_location(trial.drawn);
  }
  search.on_progress();
}

}  // namespace stridecheck::detail
