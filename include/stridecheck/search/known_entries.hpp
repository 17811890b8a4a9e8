#pragma once

#include <stridecheck/search/replay.hpp>
#include <stridecheck/search/search.hpp>
#include <utility>

namespace stridecheck::detail {

/// Replays an entry of a known list. It counts as known only while its case still fails as the entry says.
inline void check_known_entry(Search& search, const StoredCase& entry) {
  const Verdict verdict = entry.verdict.value();
  if (!search.trials.fails({verdict})) return;
  Trial witness;
  try {
    witness.drawn = search.suite.read(entry);
  } catch (const BeyondSubject&) {
    search.result.fixed.push_back({search.suite.parse(entry)->operation(), {verdict}, entry.trigger});
    return;
  }
  // Every entry is expected to fail, so ranks are replaced between entries only for a subject that leaks state.
  const Trials trials = search.leaks_state ? search.confirming_trials() : search.trials;
  witness.outcome = trials.first_failure(*witness.drawn, attempts_for(entry), patience_for(verdict));
  if (!witness.outcome.ran) return;
  const Trigger trigger = stored_trigger(entry, *witness.drawn);
  if (!trials.fails(witness.outcome)) {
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
