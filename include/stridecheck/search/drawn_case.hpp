#pragma once

// Runs one drawn case, counts it, and leaves a failure that no finding accounts for to triage.

#include <cstdint>
#include <optional>
#include <stridecheck/search/explanation.hpp>
#include <stridecheck/search/search.hpp>
#include <utility>

namespace stridecheck::detail {

inline bool holds_a_found_hang(const Search& search, const AnyCase& drawn) {
  if (search.result.findings.empty()) return false;
  const Outcome hang{Verdict::hang};
  return search.found.find(drawn, hang, {}) || search.found.suspect_in(drawn, hang);
}

/// Counts the trial, unless it is a failure that only its ranks or its short deadline may have caused. Returns whether
/// it was counted.
inline bool settle(Search& search, const Trial& trial, Patience patience, std::uint32_t salt) {
  if (!search.trials.fails(trial.outcome)) {
    search.count(trial);
    Stopwatch stopwatch(search.result.profile);
    search.meter.measure(trial.outcome, search.result.sensitivity);
    if (trial.outcome.probes) stopwatch.lap("sensitivity");
    return true;
  }
  const bool may_be_only_slow = patience == Patience::brief && trial.outcome.verdict == Verdict::hang;
  const bool is_doubtful = may_be_only_slow || trial.outcome.follows_failure;
  Trial failure = trial;
  std::optional<FindingIndex> explanation;
  try {
    explanation = find_explanation(search, failure, salt);
  } catch (...) {
    // The run is ending. A failure that would take another run to judge is left out, as if it had not been drawn.
    if (!is_doubtful && !looks_like_a_repeat(search, failure)) {
      search.count(trial);
      search.awaiting_triage.push_back(std::move(failure));
    }
    throw;
  }
  // A repaired case that fails has done so in fresh ranks.
  if (!explanation && is_doubtful && failure.drawn == trial.drawn) return false;
  search.count(trial);
  if (explanation) ++search.found[*explanation].occurrences;
  if (!explanation) search.awaiting_triage.push_back(std::move(failure));
  return true;
}

/// Returns the case's verdict.
inline Verdict try_drawn_case(Search& search, const CasePtr& drawn, std::uint32_t salt) {
  // Waiting out the long deadline for each case that holds a found hang would use up the run.
  const Patience patience = holds_a_found_hang(search, *drawn) ? Patience::brief : Patience::patient;
  // A fault may need hundreds of earlier cases, so lasting ranks get every case that is not expected to fail.
  const bool is_expected_to_fail = drawn->is_excluded() || !search.found.held_by(*drawn).empty();
  Trial trial{drawn, search.trials.run(*drawn, patience, is_expected_to_fail ? Ranks::any : Ranks::lasting)};
  if (settle(search, trial, patience, salt)) return trial.outcome.verdict;
  trial.outcome = search.trials.run(*drawn, Patience::patient, Ranks::clean);
  settle(search, trial, Patience::patient, salt);
  return trial.outcome.verdict;
}

}  // namespace stridecheck::detail
