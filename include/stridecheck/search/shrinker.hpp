#pragma once

// Makes a failing case small and plain without sliding to another fault.
//
// Invariants, which each step keeps:
// - The case fails with the symptom that it started with: the same verdict and the same signature.
// - It holds no found trigger that it did not hold before.
// - It does not enter what the subject's contract excludes.
// - No case is tried twice, so shrinking ends even if a pass offers a case that is no smaller.

#include <algorithm>
#include <cstddef>
#include <map>
#include <set>
#include <span>
#include <stridecheck/search/found_set.hpp>
#include <stridecheck/search/symptom.hpp>
#include <stridecheck/search/trials.hpp>
#include <stridecheck/support/clock.hpp>
#include <string>
#include <utility>
#include <vector>

namespace stridecheck::detail {

/// By the name of the pass, how many steps it made.
using ShrinkSteps = std::map<std::string, int>;

class Shrinker {
 public:
  /// `attempts` is how often a candidate is run before it counts as passing.
  Shrinker(const Trials& trials, const FoundSet& found, Symptom symptom, int attempts, ShrinkSteps& steps)
      : trials_(trials), found_(found), symptom_(std::move(symptom)), attempts_(attempts), steps_(steps) {}

  /// Returns false if the budget ran out before every candidate had been tried.
  bool shrink(Trial& failure, double until) const {
    constexpr std::size_t most_candidates = 2000;
    const Trigger features = failure.drawn->feature_names();
    repair_in_bulk(failure, features, until);
    std::set<std::string> tried{identity_of(*failure.drawn)};
    auto candidates = candidates_for(*failure.drawn);
    // After a success the walk goes on from the same place, since what failed to help rarely starts to.
    for (std::size_t next = 0, misses = 0; misses < candidates.size();) {
      if (tried.size() > most_candidates || now() > until) return false;
      next %= candidates.size();
      const bool is_new = tried.insert(identity_of(*candidates[next].drawn)).second;
      if (is_new && try_candidate(candidates[next], failure)) {
        candidates = candidates_for(*failure.drawn);
        misses = 0;
      } else {
        ++next;
        ++misses;
      }
    }
    return true;
  }

 private:
  struct Candidate {
    std::string pass;
    CasePtr drawn;
  };

  /// Most features do not matter, and a run that fails costs fresh ranks. So many go at once, or else each half.
  void repair_in_bulk(Trial& failure, std::span<const std::string> names, double until) const {
    constexpr std::size_t fewest = 4;
    if (names.size() < fewest || now() > until) return;
    CasePtr candidate = failure.drawn;
    for (const std::string& name : names) {
      CasePtr repaired = without_feature(*candidate, name);
      if (repaired && is_plainer(*repaired, *candidate)) candidate = std::move(repaired);
    }
    if (!is_plainer(*candidate, *failure.drawn) || try_candidate({"many repairs", candidate}, failure)) return;
    repair_in_bulk(failure, names.first(names.size() / 2), until);
    repair_in_bulk(failure, names.subspan(names.size() / 2), until);
  }

  static bool is_plainer(const AnyCase& repaired, const AnyCase& drawn) {
    return repaired.feature_names().size() < drawn.feature_names().size() && repaired.elements() <= drawn.elements();
  }

  static std::vector<Candidate> candidates_for(const AnyCase& drawn) {
    std::vector<Candidate> candidates;
    for (const CaseFeature& feature : drawn.features()) {
      CasePtr repaired = feature.repaired();
      if (is_plainer(*repaired, drawn)) candidates.push_back({"one repair", std::move(repaired)});
    }
    for (ShrinkPass<CasePtr>& pass : drawn.shrink_passes()) {
      for (CasePtr& smaller : pass.candidates) candidates.push_back({pass.name, std::move(smaller)});
    }
    return candidates;
  }

  bool try_candidate(const Candidate& candidate, Trial& failure) const {
    const AnyCase& smaller = *candidate.drawn;
    if (!std::ranges::includes(found_.held_by(*failure.drawn), found_.held_by(smaller))) return false;
    if (smaller.is_excluded() && !failure.drawn->is_excluded()) return false;
    Outcome outcome = trials_.first_failure(smaller, attempts_, Patience::brief);
    if (!symptom_.shows_in(outcome)) return false;
    // A found fault with an empty trigger shows in the plain case, and this one must not.
    if (found_.find(smaller, outcome, {}) != nullptr) {
      const CasePtr plain = without_features(candidate.drawn);
      if (symptom_.shows_in(trials_.first_failure(*plain, attempts_, Patience::brief))) return false;
    }
    ++steps_[candidate.pass];
    failure = {candidate.drawn, std::move(outcome)};
    return true;
  }

  const Trials& trials_;
  const FoundSet& found_;
  Symptom symptom_;
  int attempts_;
  ShrinkSteps& steps_;
};

}  // namespace stridecheck::detail
