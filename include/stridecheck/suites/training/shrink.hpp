#pragma once

// The repairs and the smaller cases of a training case. Each stays within what the engine can do.

#include <stridecheck/suites/training/engine_limits.hpp>
#include <vector>

namespace stridecheck::detail {

inline void settle_for_engine(TrainingCase& drawn) {
  normalise(drawn);
  restrict_to_engine(drawn);
}

inline std::vector<Feature<TrainingCase>> training_features(const TrainingCase& drawn) {
  return unrestricted_features(drawn).take([](TrainingCase& repaired) {
    settle_for_engine(repaired);
    // A repair may leave a batch with nothing to train, as when it removes a tie.
    if (every_batch_trains_something(repaired)) return;
    for (Step& step : repaired.steps) step.unused.clear();
  });
}

/// There is one pass for each dimension that shrinks.
inline std::vector<ShrinkPass<TrainingCase>> smaller_trainings(const TrainingCase& drawn) {
  TrainingShrinks shrinks(drawn, settle_for_engine);
  const std::vector<Dimension>& table = training_dimensions();
  for (auto dimension = table.rbegin(); dimension != table.rend(); ++dimension) {
    if (dimension->shrink == nullptr) continue;
    shrinks.begin_pass(dimension->name);
    dimension->shrink(shrinks, drawn);
  }
  shrinks.offer_plain_seed();
  auto passes = shrinks.take();
  for (ShrinkPass<TrainingCase>& pass : passes)
    std::erase_if(pass.candidates,
                  [](const TrainingCase& candidate) { return !every_batch_trains_something(candidate); });
  return passes;
}

}  // namespace stridecheck::detail
