#pragma once

#include <algorithm>
#include <stridecheck/search/symptom.hpp>
#include <stridecheck/search/trials.hpp>
#include <string>
#include <utility>
#include <vector>

namespace stridecheck::detail {

/// A feature whose repair takes the failure away.
struct Cure {
  std::string feature;
  Trigger features_after;

  [[nodiscard]] bool removes(const Cure& other) const { return !contains(features_after, other.feature); }
};

inline std::vector<Cure> cures_of(const Trials& trials, const AnyCase& drawn, const Symptom& symptom, int attempts) {
  std::vector<Cure> cures;
  std::vector<Cure> changes;
  const Trigger pinned = pinned_features(drawn);
  for (const CaseFeature& feature : drawn.features()) {
    if (contains(pinned, feature.name)) continue;
    for (const auto& repair : feature.repairs) {
      const CasePtr repaired = repair();
      const Outcome outcome = trials.first_failure(*repaired, attempts, patience_for(symptom.verdict));
      if (is_cure(outcome)) {
        cures.push_back({feature.name, repaired->feature_names()});
        break;
      }
      if (trials.fails(outcome) && !symptom.shows_in(outcome))
        changes.push_back({feature.name, repaired->feature_names()});
    }
  }
  // Where every repair uncovers another fault, what takes this symptom away is all there is to go by.
  return cures.empty() ? changes : cures;
}

/// Keeps the narrower of two cures. Making a conjugate view real cures it, but "conjugate" says more than "complex".
inline Trigger without_implied(const std::vector<Cure>& cures) {
  Trigger trigger;
  for (const Cure& cure : cures) {
    const auto is_narrower = [&](const Cure& other) { return cure.removes(other) && !other.removes(cure); };
    if (std::ranges::none_of(cures, is_narrower) && !contains(trigger, cure.feature)) trigger.push_back(cure.feature);
  }
  std::ranges::sort(trigger);
  return trigger;
}

/// The features that a failing case needs in order to fail.
inline Trigger find_trigger(const Trials& trials, const AnyCase& drawn, const Symptom& symptom, int attempts) {
  const std::vector<Cure> cures = cures_of(trials, drawn, symptom, attempts);
  // In a tiny case a repair may cure by luck, merely by meeting other values. With many values it will not.
  const CasePtr larger = cures.size() > 1 ? drawn.enlarged() : nullptr;
  if (!larger || !symptom.shows_in(trials.first_failure(*larger, attempts, Patience::brief)))
    return without_implied(cures);
  std::vector<Cure> lasting = cures_of(trials, *larger, symptom, attempts);
  std::erase_if(lasting,
                [&](const Cure& cure) { return std::ranges::count(cures, cure.feature, &Cure::feature) == 0; });
  return without_implied(lasting.empty() ? cures : lasting);
}

}  // namespace stridecheck::detail
