#pragma once

// Decides whether a failure is one already found, and makes a finding of it if not.
//
// Invariants:
// - A finding accounts for a failure only if their symptoms agree, and the case passes once every found trigger in it
//   is repaired. So a second fault in the same case is never hidden.
// - A finding with an empty trigger accounts only for failures that remain when every feature is repaired.
// - A failure that fresh ranks do not show is a finding too. It has a history, or else it is flaky.
// - No two findings have the same operation, symptom and trigger.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <stridecheck/search/history.hpp>
#include <stridecheck/search/investigator.hpp>
#include <stridecheck/search/search.hpp>
#include <stridecheck/support/clock.hpp>
#include <utility>

namespace stridecheck::detail {

/// The finding that accounts for the failure. If there is none, `failure` becomes the case to shrink, which is the
/// repaired one when that fails too.
inline Finding* find_explanation(const Search& search, Trial& failure, std::uint32_t salt) {
  const Trials& trials = search.trials;
  const auto held = search.found.held_by(*failure.drawn);
  const auto has_this_symptom = [&](const Finding* finding) { return Symptom::of(*finding).shows_in(failure.outcome); };
  const auto suspect = std::ranges::find_if(held, has_this_symptom);
  const bool has_suspect = suspect != held.end();
  if (!has_suspect && search.found.find(*failure.drawn, failure.outcome, {}) == nullptr) return nullptr;
  if (!held.empty()) {
    CasePtr repaired = search.found.steer(failure.drawn, salt);
    Outcome outcome = trials.run(*repaired);
    // The failure may have left the ranks out of step.
    if (trials.fails(outcome)) outcome = trials.run(*repaired, Patience::patient, Ranks::fresh);
    if (!trials.fails(outcome)) return has_suspect && is_cure(outcome) ? *suspect : nullptr;
    if (!has_suspect && !Symptom::of(failure.outcome).shows_in(outcome)) return nullptr;
    failure = {std::move(repaired), std::move(outcome)};
  }
  Finding* untriggered = search.found.find(*failure.drawn, failure.outcome, {});
  if (untriggered == nullptr) return nullptr;
  const int attempts = Recurrence{untriggered->reruns, untriggered->recurrences}.attempts();
  const Outcome plain =
      trials.first_failure(*without_features(failure.drawn), attempts, patience_for(failure.outcome.verdict));
  return Symptom::of(*untriggered).shows_in(plain) ? untriggered : nullptr;
}

class Triage {
 public:
  /// `salt` chooses among repairs, and shrinking stops at the time `until`.
  Triage(Search& search, std::uint32_t salt, double until) : search_(search), salt_(salt), until_(until) {}

  /// Counts the failure toward the finding that accounts for it, or else makes a new finding.
  void handle(Trial failure) {
    // What earlier cases left behind may have changed how this one fails, so it is first seen in fresh ranks.
    if (search_.leaks_state) retry_in_fresh_ranks(failure);
    Finding* explanation = find_explanation(search_, failure, salt_);
    if (explanation == nullptr && !search_.leaks_state) retry_in_fresh_ranks(failure);
    if (explanation == nullptr && !failure.outcome.earlier_cases.empty()) explanation = add_history(failure);
    if (explanation != nullptr) {
      ++explanation->occurrences;
      return;
    }
    auto [finding, shrunk, seen] = investigate(failure);
    if (Finding* same = search_.found.find(*shrunk, finding.outcome, finding.trigger)) {
      ++same->occurrences;
      return;
    }
    search_.cross_check(*shrunk);
    search_.result.findings.push_back(finding);
    search_.on_progress();
    try_other_choices(*shrunk, finding.trigger);
    const Verdict verdict = finding.outcome.verdict;
    if (verdict == Verdict::crash || verdict == Verdict::hang) try_silent_neighbours(*shrunk);
  }

 private:
  /// Afterwards the failure has earlier cases only if fresh ranks do not show it.
  void retry_in_fresh_ranks(Trial& failure) {
    constexpr int attempts = 3;
    if (failure.outcome.earlier_cases.empty()) return;
    const Trials fresh = search_.trials.on(Ranks::fresh);
    Outcome outcome = fresh.first_failure(*failure.drawn, attempts, patience_for(failure.outcome.verdict));
    if (fresh.fails(outcome)) {
      failure.outcome = std::move(outcome);
    } else {
      ++search_.result.unconfirmed;
    }
  }

  /// Gives the failure the history that it needs, if one brings it back. Returns a finding that already has one, since
  /// each search for a history runs its cases many times over.
  Finding* add_history(Trial& failure) {
    const CasePtr with_any_history = after_history({{failure.drawn}}, failure.drawn);
    for (Finding* finding : search_.found.held_by(*with_any_history)) {
      if (contains(finding->trigger, history_feature) && Symptom::of(*finding).shows_in(failure.outcome))
        return finding;
    }
    if (std::optional<Trial> found = HistoryFinder(search_.trials, failure).find()) failure = *std::move(found);
    return nullptr;
  }

  /// If shrinking is interrupted, the failure is still a finding as it was drawn.
  Investigator::Conclusion investigate(const Trial& failure) {
    const double start = now();
    try {
      Investigator::Conclusion conclusion = Investigator(search_, failure, until_).conclude();
      search_.longest_shrink = std::max(search_.longest_shrink, now() - start);
      return conclusion;
    } catch (...) {
      Finding& unshrunk = search_.result.findings.emplace_back(search_.finding_for(failure));
      unshrunk.shrunk = false;
      unshrunk.occurrences = 1;
      throw;
    }
  }

  /// Code paths often share a fault. Trying the shrunk case on the others is cheaper than shrinking each afresh.
  void try_other_choices(const AnyCase& shrunk, const Trigger& trigger) {
    for (const CaseFeature& feature : shrunk.features()) {
      if (feature.repairs.size() == 1 || !contains(trigger, feature.name)) continue;
      for (const auto& repair : feature.repairs) {
        Trial sibling{repair()};
        if (now() > until_ || !search_.found.held_by(*sibling.drawn).empty() || sibling.drawn->is_excluded()) continue;
        sibling.outcome = search_.trials.run(*sibling.drawn, Patience::patient, Ranks::fresh);
        if (search_.trials.fails(sibling.outcome)) handle(std::move(sibling));
      }
    }
  }

  /// Ranks that fall out of step crash if their sizes differ, and may be silently wrong if they agree. That is the
  /// worse fault, and steering is about to hide it.
  void try_silent_neighbours(const AnyCase& shrunk) {
    for (const ShrinkPass<CasePtr>& pass : shrunk.shrink_passes()) {
      for (const CasePtr& smaller : pass.candidates) {
        if (now() > until_) return;
        Trial neighbour{smaller, search_.trials.run(*smaller, Patience::brief, Ranks::fresh)};
        const Verdict verdict = neighbour.outcome.verdict;
        if (verdict == Verdict::mismatch || verdict == Verdict::corruption) return handle(std::move(neighbour));
      }
    }
  }

  Search& search_;
  std::uint32_t salt_;
  double until_;
};

}  // namespace stridecheck::detail
