#pragma once

// The dimension of a Hugging Face model's config.

#include <stridecheck/suites/training/dimensions/dimension.hpp>

namespace stridecheck::detail {

/// It is null unless the model is a Hugging Face type.
inline const ArchitectureChoices* architecture_choices(const TrainingCase& drawn) {
  const auto& survey = drawn.subject.own_model;
  return survey && survey->architecture ? &*survey->architecture : nullptr;
}

inline void draw_architecture(TrainingDraw& draw) {
  const ArchitectureChoices* offered = architecture_choices(draw.drawn);
  if (offered == nullptr) return;
  Architecture& model = draw.drawn.model.emplace(offered->smallest);
  // One faulty key must not spoil most cases, so half of them have few keys.
  const int percent = draw.choices.pick({15, 45});
  for (const auto& [key, values] : offered->values) {
    if (draw.choices.percent(percent)) model.config[key] = draw.choices.pick(values);
  }
}

inline void add_architecture_features(TrainingFeatures& features, const TrainingCase& drawn) {
  if (!drawn.model) return;
  for (const auto& [key, value] : drawn.model->config) {
    features.add(true, option_feature(key, value, /*is_path=*/false),
                 [repaired = key](TrainingCase& c) { c.model.value().config.erase(repaired); });
  }
}

/// Taking one key away is a repair, which shrinking tries anyway.
inline void offer_plainer_architectures(TrainingShrinks& shrinks, const TrainingCase& drawn) {
  const ArchitectureChoices* offered = architecture_choices(drawn);
  if (offered == nullptr || !drawn.model) return;
  shrinks.offer([](TrainingCase& c) { c.model.value().config.clear(); });
  for (const auto& entry : drawn.model->config) {
    const auto values = offered->values.find(entry.first);
    if (values == offered->values.end()) continue;
    shrinks.offer([&](TrainingCase& c) { c.model.value().config[entry.first] = values->second.front(); });
  }
}

inline constexpr Dimension architecture_dimension{.name = "model config",
                                                  .draw = draw_architecture,
                                                  .features = add_architecture_features,
                                                  .shrink = offer_plainer_architectures};

/// Gives a case from a file to the run's model. A case that names no type gets the smallest config of that model.
inline void give_to_architecture(TrainingCase& stored, bool takes_any_type) {
  const ArchitectureChoices* offered = architecture_choices(stored);
  if (!stored.model && offered != nullptr) stored.model = offered->smallest;
  if (stored.model && !takes_any_type && (offered == nullptr || offered->smallest.type != stored.model->type))
    throw BeyondSubject(cat("the case trains a model of the type ", printable(stored.model->type), "; drop --model"));
}

}  // namespace stridecheck::detail
