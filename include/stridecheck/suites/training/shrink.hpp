#pragma once

// The repairs and the smaller cases of a training case. Each stays within what the engine can do, and within its pins.

#include <stridecheck/suites/training/engine_limits.hpp>
#include <vector>

namespace stridecheck::detail {

inline void normalise_for_engine(TrainingCase& drawn) {
  restore_pins(drawn);
  normalise(drawn);
  restrict_to_engine(drawn);
}

/// A repair may leave a batch with nothing to train, as when it takes the bias from a layer whose weight is frozen.
inline void give_every_batch_something_to_train(TrainingCase& repaired) {
  if (every_batch_trains_something(repaired)) return;
  for (Step& step : repaired.steps) step.unused.clear();
  if (every_batch_trains_something(repaired)) return;
  for (Layer& layer : repaired.layers) {
    for (ParameterSpec& spec : layer.parameters) spec.frozen = false;
  }
}

inline std::vector<Feature<TrainingCase>> training_features(const TrainingCase& drawn) {
  return unrestricted_features(drawn).take([](TrainingCase& repaired) {
    normalise_for_engine(repaired);
    give_every_batch_something_to_train(repaired);
  });
}

/// There is one pass for each dimension that shrinks.
inline std::vector<ShrinkPass<TrainingCase>> smaller_trainings(const TrainingCase& drawn) {
  TrainingShrinks shrinks(drawn, normalise_for_engine);
  for (const Dimension& dimension : training_dimensions_in_reverse()) {
    if (dimension.shrink == nullptr) continue;
    shrinks.begin_pass(dimension.name);
    dimension.shrink(shrinks, drawn);
  }
  shrinks.offer_plain_seed();
  auto passes = shrinks.take();
  for (ShrinkPass<TrainingCase>& pass : passes)
    std::erase_if(pass.candidates,
                  [](const TrainingCase& candidate) { return !every_batch_trains_something(candidate); });
  return passes;
}

}  // namespace stridecheck::detail
