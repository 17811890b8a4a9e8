#pragma once

#include <algorithm>
#include <stridecheck/search/replay.hpp>
#include <stridecheck/search/search.hpp>
#include <string>
#include <utility>

namespace stridecheck::detail {

/// Gives the entry's case the settings that the subject pins, and takes those out of its trigger. Returns false if the
/// entry then excuses nothing: no case can have its trigger, or it is a catalogued fault that every case would have.
inline bool move_within_pins(StoredCase& entry, CasePtr& drawn) {
  const CasePtr pinned = drawn->within_pins();
  if (!pinned) return true;
  entry.trigger = stored_trigger(entry, *drawn);
  drawn = pinned;
  if (!std::ranges::includes(drawn->feature_names(), entry.trigger)) return false;
  const Trigger fixed = pinned_features(*drawn);
  std::erase_if(entry.trigger, [&](const std::string& feature) { return contains(fixed, feature); });
  return !entry.trigger.empty() || entry.cause.empty();
}

/// Replays an entry of a known list. It counts as known only while its case still fails as the entry says.
inline void check_known_entry(Search& search, StoredCase entry) {
  const Verdict verdict = entry.verdict.value();
  if (!search.trials.fails({verdict})) return;
  Trial witness;
  try {
    witness.drawn = search.suite.read(entry);
  } catch (const BeyondSubject&) {
    search.result.fixed.push_back({search.suite.parse(entry)->operation(), {verdict}, entry.trigger});
    return;
  }
  const std::string as_stored = identity_of(*witness.drawn);
  if (!move_within_pins(entry, witness.drawn)) return;
  // Every entry is expected to fail, so ranks are replaced between entries only for a subject that leaks state.
  const Trials trials = search.leaks_state ? search.confirming_trials() : search.trials;
  witness.outcome = trials.first_failure(*witness.drawn, attempts_for(entry), patience_for(verdict));
  if (!witness.outcome.ran) return;
  const Trigger trigger = stored_trigger(entry, *witness.drawn);
  if (!trials.fails(witness.outcome)) {
    // Under other settings a case may pass though the fault is still there.
    if (identity_of(*witness.drawn) != as_stored) return;
    Finding& fixed = search.result.fixed.emplace_back(search.finding_for({witness.drawn, {verdict}}));
    fixed.trigger = trigger;
    fixed.known = true;
  } else if (!fails_as_stored(entry, witness.outcome)) {
    search.awaiting_triage.push_back(std::move(witness));
  } else if (Finding* listed = search.found.find(*witness.drawn, witness.outcome, trigger)) {
    listed->has_any_signature = listed->has_any_signature || entry.signature.empty();
  } else {
    Finding finding = finding_from(search, entry, witness);
    finding.known = true;
    finding.has_any_signature = entry.signature.empty();
    search.result.findings.push_back(std::move(finding));
  }
  search.on_progress();
}

}  // namespace stridecheck::detail
