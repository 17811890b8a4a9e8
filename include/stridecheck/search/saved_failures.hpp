#pragma once

#include <stridecheck/search/explanation.hpp>
#include <stridecheck/search/replay.hpp>
#include <stridecheck/search/search.hpp>
#include <stridecheck/support/clock.hpp>
#include <utility>

namespace stridecheck::detail {

/// Whether a finding with the saved case's verdict, signature and trigger is already there.
inline bool is_already_found(const Search& search, const StoredCase& saved, const AnyCase& drawn) {
  const Trigger trigger = stored_trigger(saved, drawn);
  return std::ranges::any_of(search.result.findings, [&](const Finding& finding) {
    const bool has_symptom =
        finding.has_any_signature ? saved.verdict == finding.outcome.verdict : fails_as_stored(saved, finding.outcome);
    return has_symptom && finding.trigger == trigger && finding.operation == drawn.operation();
  });
}

/// A failure that an earlier run saved is a finding again if it still fails, unless a known one accounts for it.
inline void retry_saved_failure(Search& search, const StoredCase& saved) {
  const double start = now();
  const Trials& trials = search.trials;
  Trial trial{search.suite.read(saved)};
  const auto is_this_case = [&](const Finding& finding) { return finding.witness == trial.drawn->json(); };
  replay_entries_held_by(search, *trial.drawn);
  if (std::ranges::any_of(search.result.findings, is_this_case)) return;
  // Two signatures may differ only in their line, which a stored one does not tell, so those are run to be sure.
  if (saved.shrunk && saved.signature.empty() && is_already_found(search, saved, *trial.drawn)) return;
  trial.outcome = trials.run(*trial.drawn, Patience::patient, Ranks::fresh);
  const int attempts = attempts_for(saved, *trial.drawn);
  if (attempts > 1 && !trials.fails(trial.outcome))
    trial.outcome = search.confirming_trials().first_failure(*trial.drawn, attempts, Patience::patient);
  if (search.found.find(*trial.drawn, trial.outcome, stored_trigger(saved, *trial.drawn))) return;
  search.result.saved.push_back({saved.origin, trial.outcome.verdict, trial.outcome.summary, now() - start});
  if (!trials.fails(trial.outcome)) return;
  // A case with no trigger may be one that was never shrunk.
  if (!fails_as_stored(saved, trial.outcome) || saved.trigger.empty() || !saved.shrunk) {
    search.awaiting_triage.push_back(std::move(trial));
    return;
  }
  Trial copy = trial;
  if (const auto explanation = find_explanation(search, copy, 0); explanation && search.found[*explanation].known)
    return;
  search.cross_check(*trial.drawn);
  Finding finding = finding_from(search, saved, trial);
  finding.case_file = saved.origin;
  search.add(std::move(finding));
  search.add_location(trial.drawn);
}

}  // namespace stridecheck::detail
