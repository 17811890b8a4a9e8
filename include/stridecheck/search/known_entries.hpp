#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <stridecheck/search/replay.hpp>
#include <stridecheck/search/search.hpp>
#include <stridecheck/support/time_limit.hpp>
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

/// Every entry is expected to fail, so fresh ranks are only for one that does not fail as it says.
inline Outcome replay_witness(const Search& search, const StoredCase& entry, const AnyCase& drawn) {
  const Patience patience = patience_for(entry.verdict.value());
  Outcome outcome = search.trials.first_failure(drawn, attempts_for(entry, drawn), patience);
  if (fails_as_stored(entry, outcome) || outcome.in_fresh_ranks || !outcome.ran) return outcome;
  if (!search.leaks_state && !outcome.follows_error) return outcome;
  // A flaky entry has had its many attempts, and a fresh group for each of as many more would use up the run.
  return search.confirming_trials().run(drawn, patience);
}

/// Replays an entry of a known list. It counts as known only while its case still fails as the entry says.
inline void check_known_entry(Search& search, StoredCase entry) {
  const Verdict verdict = entry.verdict.value();
  if (!search.trials.fails({verdict})) return;
  Trial witness;
  try {
    witness.drawn = search.suite.read(entry);
  } catch (const BeyondSubject&) {
    // A config that rules the case out says nothing of whether its fault is fixed.
    if (search.suite.rules_out_cases()) return;
    search.result.fixed.push_back({search.suite.parse(entry)->operation(), {verdict}, entry.trigger});
    return;
  }
  const std::string as_stored = identity_of(*witness.drawn);
  if (!move_within_pins(entry, witness.drawn)) return;
  witness.outcome = replay_witness(search, entry, *witness.drawn);
  if (!witness.outcome.ran) return;
  const Trigger trigger = stored_trigger(entry, *witness.drawn);
  if (!search.trials.fails(witness.outcome)) {
    // Under other settings a case may pass though the fault is still there.
    if (identity_of(*witness.drawn) != as_stored) return;
    Finding& fixed = search.result.fixed.emplace_back(search.finding_for({witness.drawn, {verdict}}));
    fixed.trigger = trigger;
    fixed.known = true;
  } else if (!fails_as_stored(entry, witness.outcome)) {
    if (witness.outcome.follows_failure || witness.outcome.verdict == Verdict::hang)
      witness.outcome = search.trials.run(*witness.drawn, Patience::patient, Ranks::clean);
    if (search.trials.fails(witness.outcome)) search.awaiting_triage.push_back(std::move(witness));
  } else if (const auto listed = search.found.find(*witness.drawn, witness.outcome, trigger)) {
    if (entry.signature.empty()) search.found[*listed].has_any_signature = true;
  } else {
    Finding finding = finding_from(search, entry, witness);
    finding.known = true;
    finding.has_any_signature = entry.signature.empty();
    search.result.findings.push_back(std::move(finding));
  }
  search.on_progress();
}

/// Replays the entries that pass the test and are not replayed yet, but starts none after the time `until`. It waits
/// for those that another job has started. Returns whether there were any.
inline bool replay_entries(Search& search, const std::function<bool(const KnownEntry&)>& test, double until = never) {
  using State = KnownEntry::State;
  const auto count = [&](State state) {
    const auto counts = [&](const KnownEntry& entry) { return entry.state == state && test(entry); };
    return static_cast<std::size_t>(std::ranges::count_if(search.known, counts));
  };
  if (count(State::waiting) + count(State::running) == 0) return false;
  const std::size_t jobs = std::clamp<std::size_t>(count(State::waiting), 1, static_cast<std::size_t>(search.jobs));
  Baton::run_together(jobs, [&](std::size_t /*job*/) {
    for (KnownEntry& entry : search.known) {
      if (entry.state != State::waiting || now() > until || !test(entry)) continue;
      entry.state = State::running;
      check_known_entry(search, entry.stored);
      entry.state = State::replayed;
    }
  });
  while (count(State::running) > 0) {
    throw_if_told_to_stop();
    Baton::wait(0.1);
  }
  return true;
}

inline bool holds_trigger_of(const AnyCase& drawn, const KnownEntry& entry) {
  return drawn.has_operation(entry.operation) &&
         std::ranges::includes(drawn.feature_names(), stored_trigger(entry.stored, drawn));
}

inline bool replay_entries_held_by(Search& search, const AnyCase& drawn) {
  return replay_entries(search, [&](const KnownEntry& entry) { return holds_trigger_of(drawn, entry); });
}

inline void replay_all_entries(Search& search, double until = never) {
  replay_entries(search, [](const KnownEntry& /*entry*/) { return true; }, until);
}

}  // namespace stridecheck::detail
