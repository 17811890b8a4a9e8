#pragma once

#include <algorithm>
#include <iterator>
#include <stridecheck/search/experiments.hpp>
#include <stridecheck/search/symptom.hpp>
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

inline std::vector<Cure> cures_of(const Experiments& experiments, const AnyCase& drawn) {
  const Symptom& symptom = experiments.symptom();
  const Patience patience = patience_for(symptom.verdict);
  const Trigger pinned = pinned_features(drawn);
  std::vector<CaseFeature> features = drawn.features();
  std::erase_if(features, [&](const CaseFeature& feature) { return contains(pinned, feature.name); });
  std::vector<CasePtr> first_repairs;
  for (const CaseFeature& feature : features) first_repairs.push_back(feature.repaired());
  experiments.run_ahead(first_repairs, patience);

  std::vector<Cure> cures;
  std::vector<Cure> changes;
  for (const CaseFeature& feature : features) {
    for (const auto& repair : feature.repairs) {
      const CasePtr repaired = repair();
      const Outcome outcome = experiments.run(*repaired, patience);
      if (is_cure(outcome)) {
        cures.push_back({feature.name, repaired->feature_names()});
        break;
      }
      if (experiments.fails(outcome) && !symptom.shows_in(outcome))
        changes.push_back({feature.name, repaired->feature_names()});
    }
  }
  // Where every repair uncovers another fault, what takes this symptom away is all there is to go by. Another code path
  // does not count as a repair here, since a trigger of the path alone would steer every draw away from it.
  const Trigger paths = path_features(drawn);
  const auto is_path = [&](const Cure& cure) { return contains(paths, cure.feature); };
  if (cures.empty()) return changes;
  if (std::ranges::all_of(cures, is_path)) std::ranges::remove_copy_if(changes, std::back_inserter(cures), is_path);
  return cures;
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
inline Trigger find_trigger(const Experiments& experiments, const AnyCase& drawn) {
  const std::vector<Cure> cures = cures_of(experiments, drawn);
  // In a tiny case a repair may cure by luck, merely by meeting other values. With many values it will not.
  const CasePtr larger = cures.size() > 1 ? drawn.enlarged() : nullptr;
  if (!larger || !experiments.symptom().shows_in(experiments.run(*larger))) return without_implied(cures);
  std::vector<Cure> lasting = cures_of(experiments, *larger);
  std::erase_if(lasting,
                [&](const Cure& cure) { return std::ranges::count(cures, cure.feature, &Cure::feature) == 0; });
  return without_implied(lasting.empty() ? cures : lasting);
}

}  // namespace stridecheck::detail
