#pragma once

// Makes a finding of a failure, unless one already accounts for it.
//
// Invariants:
// - A failure in clean ranks that fresh ones do not show is a finding too. It has a history, or else it is flaky.
// - Every other finding has failed in fresh ranks, or is a variant of one that has.
// - No two findings have the same operation, symptom and trigger.
// - If an exception ends the work, the failure awaits triage again, as small as it has become.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <stridecheck/search/explanation.hpp>
#include <stridecheck/search/history.hpp>
#include <stridecheck/search/investigator.hpp>
#include <stridecheck/search/search.hpp>
#include <stridecheck/support/clock.hpp>
#include <stridecheck/support/time_limit.hpp>
#include <string>
#include <utility>

namespace stridecheck::detail {

class Triage {
 public:
  /// Shrinking stops at the time `until`.
  Triage(Search& search, double until) : search_(search), until_(until) {}

  /// Counts the failure toward the finding that accounts for it, or else makes a new finding. If the failure is a
  /// finding's own case on another code path, `core` is that finding's.
  void handle(Trial failure, const std::optional<Trigger>& core = std::nullopt) {
    std::optional<Investigator::Conclusion> conclusion;
    try {
      conclusion = conclude(failure, core);
    } catch (...) {
      search_.awaiting_triage.push_back(std::move(failure));
      throw;
    }
    if (!conclusion) return;
    const auto& [finding, shrunk] = *conclusion;
    search_.add(finding);
    search_.add_location(shrunk);
    try_other_paths(*shrunk, finding);
    const Verdict verdict = finding.outcome.verdict;
    if (verdict == Verdict::crash || verdict == Verdict::hang) try_silent_neighbours(*shrunk);
  }

 private:
  /// Returns nothing if the failure is no new finding.
  std::optional<Investigator::Conclusion> conclude(Trial& failure, const std::optional<Trigger>& core) {
    // Shrinking must keep out of every known trigger, or it might slide into one.
    replay_all_entries(search_);
    if (counts_toward(find_explanation(search_, failure, 0))) return std::nullopt;
    auto conclusion = core ? Investigator(search_, failure, until_).conclude_as_variant(*core) : std::nullopt;
    const bool is_variant = conclusion.has_value();
    if (!conclusion && search_.are_ranks_dear)
      conclusion = Investigator(search_, failure, until_).conclude_in_used_ranks();
    if (!conclusion && !is_new_in_fresh_ranks(failure)) return std::nullopt;
    const CasePtr as_drawn = failure.drawn;
    if (!conclusion) conclusion = investigate(failure);
    failure = {conclusion->shrunk, conclusion->finding.outcome};
    if (is_listed(*conclusion)) return std::nullopt;
    if (!is_variant) search_.cross_check(*conclusion->shrunk);
    if (is_false_hang(*conclusion)) conclusion = conclude_without_shrinking(as_drawn);
    if (!conclusion) return std::nullopt;
    // Another job may have listed it in the meantime.
    return is_listed(*conclusion) ? std::nullopt : conclusion;
  }

  /// Returns whether there is such a finding.
  bool counts_toward(std::optional<FindingIndex> finding) {
    if (finding) ++search_.found[*finding].occurrences;
    return finding.has_value();
  }

  bool is_listed(const Investigator::Conclusion& conclusion) {
    return counts_toward(
        search_.found.find(*conclusion.shrunk, conclusion.finding.outcome, conclusion.finding.trigger));
  }

  /// What earlier cases left behind may have caused the failure, or changed how it shows. Returns false if it came of
  /// an earlier failure, or if a finding accounts for it after all.
  bool is_new_in_fresh_ranks(Trial& failure) {
    bool has_changed = failure.is_doubtful;
    if (failure.is_doubtful) {
      failure = {failure.drawn, search_.trials.run(*failure.drawn, Patience::patient, Ranks::clean)};
      if (!search_.trials.fails(failure.outcome)) {
        ++search_.result.unconfirmed;
        return false;
      }
    }
    if (retry_in_fresh_ranks(failure)) has_changed = true;
    if (has_changed && counts_toward(find_explanation(search_, failure, 0))) return false;
    return failure.outcome.earlier_cases.empty() || !counts_toward(add_history(failure));
  }

  /// Afterwards the failure has earlier cases only if fresh ranks do not show it. Returns true if they show another
  /// symptom.
  bool retry_in_fresh_ranks(Trial& failure) {
    constexpr int attempts = 3;
    if (failure.outcome.earlier_cases.empty()) return false;
    if (shows_on_cheaper_device(failure)) {
      failure.outcome.earlier_cases.clear();
      return false;
    }
    const Trials fresh = search_.trials.on(Ranks::fresh);
    Outcome outcome = fresh.first_failure(*failure.drawn, attempts, patience_for(failure.outcome.verdict));
    if (!fresh.fails(outcome)) {
      ++search_.result.unconfirmed;
      return false;
    }
    const bool has_changed = !Symptom::of(failure.outcome).shows_in(outcome);
    failure.outcome = std::move(outcome);
    return has_changed;
  }

  /// It then needs no history, and the dearer device is spared a fresh group.
  [[nodiscard]] bool shows_on_cheaper_device(const Trial& failure) const {
    const Trials* cheaper = search_.cheaper_trials();
    if (cheaper == nullptr) return false;
    return Symptom::of(failure.outcome).shows_in(cheaper->run(*failure.drawn, Patience::brief, Ranks::fresh));
  }

  /// Gives the failure the history that it needs, if one brings it back. Returns a finding that already has one, since
  /// each search for a history runs its cases many times over.
  std::optional<FindingIndex> add_history(Trial& failure) {
    const CasePtr with_any_history = after_history({{failure.drawn}}, failure.drawn);
    for (const FindingIndex index : search_.found.held_by(*with_any_history)) {
      const Finding& finding = search_.found[index];
      if (contains(finding.trigger, history_feature) && Symptom::of(finding).shows_in(failure.outcome)) return index;
    }
    HistoryFinder finder(search_.trials, failure, until_);
    if (std::optional<Trial> found = finder.find()) {
      failure = *std::move(found);
    } else if (finder.is_too_long()) {
      failure.outcome.details.push_back(cat("it comes back after the ", failure.outcome.earlier_cases.size(),
                                            " cases that ran before it, which are too many for a case file"));
    }
    lacks_time_for_history_ = finder.was_cut_short();
    return std::nullopt;
  }

  /// Each rerun would run the whole history, and no other job could work meanwhile. The next run goes on with it.
  [[nodiscard]] Investigator::Conclusion conclude_with_unshrunk_history(const Trial& failure) const {
    Investigator::Conclusion conclusion = unshrunk(failure);
    conclusion.finding.trigger = {std::string(history_feature)};
    return conclusion;
  }

  [[nodiscard]] Investigator::Conclusion unshrunk(const Trial& failure) const {
    Finding finding = search_.finding_for(failure);
    finding.shrunk = false;
    finding.occurrences = finding.reruns = finding.recurrences = 1;
    return {std::move(finding), failure.drawn};
  }

  Investigator::Conclusion investigate(Trial& failure) {
    const bool has_history = !failure.drawn->history().empty();
    if (has_history && (lacks_time_for_history_ || now() > until_)) return conclude_with_unshrunk_history(failure);
    Investigator investigator(search_, failure, until_);
    try {
      return investigator.conclude();
    } catch (...) {
      failure = investigator.smallest();
      throw;
    }
  }

  /// Ranks whose records say that they can never meet get the full deadline, once for all of a fault's variants.
  bool is_false_hang(Investigator::Conclusion& conclusion) {
    Finding& finding = conclusion.finding;
    if (finding.outcome.verdict != Verdict::hang || finding.outcome.where.empty() || finding.flaky()) return false;
    const auto is_confirmed_variant = [&](const Finding& other) {
      return other.outcome.verdict == Verdict::hang && other.operation == finding.operation &&
             core_of(other) == core_of(finding);
    };
    if (std::ranges::any_of(search_.result.findings, is_confirmed_variant)) return false;
    Trial confirmed{conclusion.shrunk};
    try {
      const double start = now();
      confirmed.outcome = search_.trials.run(*confirmed.drawn, Patience::full, Ranks::clean);
      // The wait must not take the time of the other code paths, each of which would then be shrunk afresh.
      until_ += now() - start;
    } catch (const OutOfTime& cut_off) {
      finding.outcome.details.push_back(
          cat("the run ended before the full deadline, after a wait of ", seconds_text(cut_off.seconds_in_ranks)));
      return false;
    }
    if (confirmed.outcome.verdict == Verdict::hang) return false;
    search_.cache.clear();
    return true;
  }

  /// Shrinking has been misled by the records, so the case is judged once more as it was drawn.
  std::optional<Investigator::Conclusion> conclude_without_shrinking(const CasePtr& drawn) {
    const Trial trial{drawn, search_.trials.run(*drawn, Patience::full, Ranks::clean)};
    if (!search_.trials.fails(trial.outcome)) return std::nullopt;
    return unshrunk(trial);
  }

  /// Code paths often share a fault. Trying the shrunk case on the others is cheaper than shrinking each afresh.
  void try_other_paths(const AnyCase& shrunk, const Finding& finding) {
    for (const CaseFeature& feature : shrunk.features()) {
      if (feature.repairs.size() == 1 || !contains(finding.trigger, feature.name)) continue;
      for (const auto& repair : feature.repairs) {
        Trial sibling{repair()};
        if (now() > until_ || !search_.found.held_by(*sibling.drawn).empty() || sibling.drawn->is_excluded()) continue;
        if (fails_on_other_path(sibling, patience_for(finding.outcome.verdict)))
          handle(std::move(sibling), core_of(finding));
      }
    }
  }

  /// Ranks that fall out of step crash if their sizes differ, and may be silently wrong if they agree. That is the
  /// worse fault, and steering is about to hide it.
  void try_silent_neighbours(const AnyCase& shrunk) {
    for (const ShrinkPass<CasePtr>& pass : shrunk.shrink_passes()) {
      for (const CasePtr& smaller : pass.candidates) {
        if (now() > until_) return;
        if (!is_silent(experiments_.run(*smaller).verdict)) continue;
        Trial neighbour{smaller, search_.trials.run(*smaller, Patience::brief, Ranks::fresh)};
        if (is_silent(neighbour.outcome.verdict)) return handle(std::move(neighbour));
      }
    }
  }

  /// Shrinking has often run the case already, and most such cases pass.
  bool fails_on_other_path(Trial& sibling, Patience patience) {
    sibling.outcome = experiments_.run(*sibling.drawn, patience);
    if (!search_.trials.fails(sibling.outcome)) return false;
    sibling.is_doubtful = search_.lets_doubts_wait();
    if (!sibling.is_doubtful) sibling.outcome = search_.trials.run(*sibling.drawn, Patience::patient, Ranks::fresh);
    return search_.trials.fails(sibling.outcome);
  }

  Search& search_;
  double until_;
  bool lacks_time_for_history_ = false;
  Experiments experiments_{search_.trials, {Verdict::mismatch}, 1, &search_.cache};
};

}  // namespace stridecheck::detail
