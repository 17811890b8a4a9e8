#pragma once

#include <algorithm>
#include <cstddef>
#include <set>
#include <span>
#include <stridecheck/search/case_space.hpp>
#include <stridecheck/search/contract.hpp>
#include <stridecheck/search/found_set.hpp>
#include <stridecheck/search/trials.hpp>
#include <stridecheck/support/clock.hpp>
#include <string>
#include <utility>
#include <vector>

namespace stridecheck::detail {

template <class Case>
struct Failure {
  Case drawn;
  Outcome outcome;
};

/// Makes a failing case small and plain without sliding to another fault, and finds its trigger.
template <CaseSpace P>
class Shrinker {
 public:
  using Case = typename P::Case;

  /// `attempts` is how often a candidate is run before it counts as passing.
  Shrinker(const Trials<Case>& trials, const FoundSet<P>& found, const Contract<Case>& contract, int attempts)
      : trials_(trials), found_(found), contract_(contract), attempts_(attempts) {}

  /// False if the budget ran out before every candidate had been tried.
  bool shrink(Failure<Case>& failure, double until) const {
    constexpr std::size_t most_candidates = 2000;
    repair_in_bulk(failure, Space<P>::feature_names(failure.drawn), until);
    std::set<std::string> tried{compact_text(failure.drawn)};
    auto candidates = candidates_for(failure.drawn);
    // After a success the walk goes on from the same place, since what failed to help rarely starts to.
    for (std::size_t next = 0, misses = 0; misses < candidates.size();) {
      if (tried.size() > most_candidates || now() > until) return false;
      next %= candidates.size();
      const Case& candidate = candidates[next];
      if (tried.insert(compact_text(candidate)).second && try_candidate(candidate, failure)) {
        candidates = candidates_for(failure.drawn);
        misses = 0;
      } else {
        ++next;
        ++misses;
      }
    }
    return true;
  }

  [[nodiscard]] Trigger trigger(const Failure<Case>& failure) const {
    const Verdict verdict = failure.outcome.verdict;
    std::vector<Cure> cures = cures_of(failure.drawn, verdict);
    // In a tiny case a repair may cure by luck, merely by meeting other values. With many values it will not.
    const auto larger = cures.size() > 1 ? Space<P>::enlarged(failure.drawn) : std::nullopt;
    if (larger && trials_.first_failure(*larger, attempts_, Patience::brief).verdict == verdict) {
      std::vector<Cure> lasting = cures_of(*larger, verdict);
      std::erase_if(lasting,
                    [&](const Cure& cure) { return std::ranges::count(cures, cure.feature, &Cure::feature) == 0; });
      if (!lasting.empty()) cures = std::move(lasting);
    }
    return without_implied(cures);
  }

 private:
  struct Cure {
    std::string feature;
    Trigger features_after;

    [[nodiscard]] bool removes(const Cure& other) const { return !contains(features_after, other.feature); }
  };

  [[nodiscard]] std::vector<Cure> cures_of(const Case& drawn, Verdict verdict) const {
    std::vector<Cure> cures;
    std::vector<Cure> changes;
    for (const auto& feature : Space<P>::features(drawn)) {
      for (const auto& repair : repairs_of(feature)) {
        const Case repaired = Space<P>::repaired(drawn, {feature.name, repair});
        const Outcome outcome = trials_.first_failure(repaired, attempts_, Trials<Case>::patience_for(verdict));
        if (outcome.verdict == verdict || !(trials_.fails(outcome) || is_cure(outcome))) continue;
        (trials_.fails(outcome) ? changes : cures).push_back({feature.name, Space<P>::feature_names(repaired)});
        if (is_cure(outcome)) break;
      }
    }
    // Where every repair uncovers another fault, what takes this verdict away is all there is to go by.
    return cures.empty() ? changes : cures;
  }

  // Making a conjugate view real cures it, but "conjugate" says more than "complex".
  static Trigger without_implied(const std::vector<Cure>& cures) {
    Trigger trigger;
    for (const Cure& cure : cures) {
      const auto is_narrower = [&](const Cure& other) { return cure.removes(other) && !other.removes(cure); };
      if (std::ranges::none_of(cures, is_narrower) && !contains(trigger, cure.feature)) trigger.push_back(cure.feature);
    }
    std::ranges::sort(trigger);
    return trigger;
  }

  // Most features do not matter, and a run that fails costs fresh ranks. So many go at once, or else each half.
  void repair_in_bulk(Failure<Case>& failure, std::span<const std::string> names, double until) const {
    constexpr std::size_t fewest = 4;
    if (names.size() < fewest || now() > until) return;
    Case candidate = failure.drawn;
    for (const std::string& name : names) {
      const auto features = Space<P>::features(candidate);
      const auto feature = std::ranges::find(features, name, &Feature<Case>::name);
      if (feature == features.end()) continue;
      Case repaired = Space<P>::repaired(candidate, *feature);
      if (is_plainer(repaired, candidate)) candidate = std::move(repaired);
    }
    if (!is_plainer(candidate, failure.drawn) || try_candidate(candidate, failure)) return;
    repair_in_bulk(failure, names.first(names.size() / 2), until);
    repair_in_bulk(failure, names.subspan(names.size() / 2), until);
  }

  static bool is_plainer(const Case& repaired, const Case& drawn) {
    return Space<P>::features(repaired).size() < Space<P>::features(drawn).size() &&
           Space<P>::elements(repaired) <= Space<P>::elements(drawn);
  }

  static std::vector<Case> candidates_for(const Case& drawn) {
    std::vector<Case> candidates;
    for (const auto& feature : Space<P>::features(drawn)) {
      Case repaired = Space<P>::repaired(drawn, feature);
      if (is_plainer(repaired, drawn)) candidates.push_back(std::move(repaired));
    }
    for (Case& smaller : Space<P>::shrink(drawn)) candidates.push_back(std::move(smaller));
    return candidates;
  }

  bool try_candidate(const Case& candidate, Failure<Case>& failure) const {
    const Verdict verdict = failure.outcome.verdict;
    if (!std::ranges::includes(found_.held_by(failure.drawn), found_.held_by(candidate))) return false;
    if (excludes(contract_, candidate) && !excludes(contract_, failure.drawn)) return false;
    Outcome outcome = trials_.first_failure(candidate, attempts_, Patience::brief);
    if (outcome.verdict != verdict) return false;
    // A found fault with an empty trigger shows in the plain case, and this one must not.
    if (found_.find(candidate, verdict, {}) != nullptr &&
        trials_.first_failure(Space<P>::plain(candidate), attempts_, Patience::brief).verdict == verdict) {
      return false;
    }
    failure = {candidate, std::move(outcome)};
    return true;
  }

  const Trials<Case>& trials_;
  const FoundSet<P>& found_;
  const Contract<Case>& contract_;
  int attempts_;
};

}  // namespace stridecheck::detail
