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

/// Counts the trial, unless it is a doubtful failure that must be run again at once. Returns whether it was counted.
inline bool settle(Search& search, const Trial& trial, Patience patience, std::uint32_t salt) {
  if (!search.trials.fails(trial.outcome)) {
    search.count(trial);
    Stopwatch stopwatch(search.result.profile);
    search.meter.measure(trial.outcome, search.result.sensitivity);
    if (trial.outcome.probes) stopwatch.lap("sensitivity");
    return true;
  }
  const bool may_be_only_slow = patience == Patience::brief && trial.outcome.verdict == Verdict::hang;
  Trial failure{trial.drawn, trial.outcome, may_be_only_slow || trial.outcome.follows_failure};
  std::optional<FindingIndex> explanation;
  try {
    explanation = find_explanation(search, failure, salt);
  } catch (...) {
    // The run is ending. A failure that would take another run to judge is left out, as if it had not been drawn.
    if (!failure.is_doubtful && !looks_like_a_repeat(search, failure)) {
      search.count(trial);
      search.awaiting_triage.push_back(std::move(failure));
    }
    throw;
  }
  if (!explanation && failure.is_doubtful && !search.lets_doubts_wait()) return false;
  search.count(trial);
  if (explanation) ++search.found[*explanation].occurrences;
  if (!explanation) search.awaiting_triage.push_back(std::move(failure));
  return true;
}

/// A fault may need hundreds of earlier cases, so lasting ranks get the cases that are not expected to fail.
inline Ranks ranks_for_draw(Search& search, const AnyCase& drawn) {
  if (drawn.is_excluded() || !search.found.held_by(drawn).empty()) return Ranks::any;
  if (search.draws_left_in_used_ranks == 0) return Ranks::lasting;
  --search.draws_left_in_used_ranks;
  return Ranks::any;
}

/// Returns the case's verdict.
inline Verdict try_drawn_case(Search& search, const CasePtr& drawn, std::uint32_t salt) {
  // Waiting out the long deadline for each case that holds a found hang would use up the run.
  const Patience patience = holds_a_found_hang(search, *drawn) ? Patience::brief : Patience::patient;
  const Ranks ranks = ranks_for_draw(search, *drawn);
  Trial trial{drawn, search.trials.run(*drawn, patience, ranks)};
  // Each failure ends a lasting group, so a subject with many faults would mostly wait for new ones.
  const int draws_after_a_failure = search.groups_take_turns ? 200 : 50;
  if (ranks == Ranks::lasting && search.trials.fails(trial.outcome) && search.lets_doubts_wait())
    search.draws_left_in_used_ranks = draws_after_a_failure;
  if (settle(search, trial, patience, salt)) return trial.outcome.verdict;
  trial.outcome = search.trials.run(*drawn, Patience::patient, Ranks::clean);
  settle(search, trial, Patience::patient, salt);
  return trial.outcome.verdict;
}

}  // namespace stridecheck::detail
