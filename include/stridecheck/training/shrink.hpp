#pragma once

#include <cstddef>
#include <stridecheck/search/edit_list.hpp>
#include <stridecheck/training/conform.hpp>
#include <stridecheck/training/fit.hpp>
#include <vector>

namespace stridecheck::detail {

using TrainingShrinks = ShrinkList<TrainingCase>;

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): only a lack of memory throws
inline const TrainingCase plainest;

inline void remove_layer(TrainingCase& plan, int removed) {
  const auto renumber = [removed](int& layer) { layer -= layer > removed ? 1 : 0; };
  plan.layers.erase(plan.layers.begin() + removed);
  for (Layer& layer : plan.layers) {
    if (layer.tied_to == removed) layer.tied_to.reset();
    if (layer.tied_to) renumber(*layer.tied_to);
  }
  for (Step& step : plan.steps) {
    std::erase_if(step.unused, [&](const Unused& unused) { return unused.layer == removed; });
    for (Unused& unused : step.unused) renumber(unused.layer);
    // The spike moves to a neighbour, so that the overflow stays.
    if (step.spike && (step.spike->tensor > removed || step.spike->tensor == std::ssize(plan.layers)))
      --step.spike->tensor;
  }
}

inline void offer_shorter_schedules(TrainingShrinks& shrinks, const TrainingCase& plan) {
  using Case = TrainingCase;
  for (int step = static_cast<int>(plan.steps.size()) - 1; step >= 0 && plan.steps.size() > 1; --step) {
    shrinks.offer([&](Case& c) {
      c.steps.erase(c.steps.begin() + step);
      if (c.resume && step < c.resume->after_steps) --c.resume->after_steps;
    });
  }
  if (plan.resume && plan.resume->after_steps > 1) shrinks.offer([](Case& c) { --c.resume->after_steps; });
  shrinks.offer_lower(&Case::world, 2);
  shrinks.offer_lower(&Case::accumulation, 1);
  for (std::size_t i = 0; i < plan.steps.size(); ++i) {
    const Step& step = plan.steps[i];
    shrinks.offer([&](Case& c) { c.steps[i].micro_batches.reset(); });
    if (step.micro_batches > 1) shrinks.offer([&](Case& c) { --*c.steps[i].micro_batches; });
    shrinks.offer([&](Case& c) { c.steps[i].spike.reset(); });
    if (step.spike) shrinks.offer([&](Case& c) { c.steps[i].spike->element = 0; });
    for (const Unused& unused : step.unused) shrinks.offer([&](Case& c) { std::erase(c.steps[i].unused, unused); });
  }
}

inline void offer_smaller_models(TrainingShrinks& shrinks, const TrainingCase& plan) {
  using Case = TrainingCase;
  for (std::size_t i = plan.layers.size(); i-- > 0;) {
    if (plan.layers.size() > 1) shrinks.offer([&](Case& c) { remove_layer(c, static_cast<int>(i)); });
    for (std::size_t parameter = 0; parameter < plan.layers[i].parameters.size(); ++parameter) {
      shrinks.offer([&](Case& c) { reduce_to_probe(c.layers[i], parameter); });
    }
  }
  // Tied probes must change shape together.
  for (const std::int64_t size : {1, 2}) {
    const auto is_larger = [&](const Layer& layer) {
      return has_free_shape(layer.kind) && layer.parameters[0].layout.size() > size;
    };
    shrinks.offer([&](Case& c) {
      for (Layer& layer : c.layers) {
        if (is_larger(layer)) layer.parameters[0].layout = Layout::contiguous({size});
      }
    });
  }
  for (const auto size : {&Case::width, &Case::tokens}) shrinks.offer_lower<std::int64_t>(size, 1);
  shrinks.offer_lower(&Case::vocabulary, plainest.vocabulary);
  const bool has_positions = std::ranges::count(plan.layers, LayerKind::position_embedding, &Layer::kind) > 0;
  shrinks.offer([&](Case& c) { c.positions = has_positions ? std::min(c.positions, c.tokens) : plainest.positions; });
  offer_simpler_layouts(shrinks, plan);
}

inline std::vector<TrainingCase> smaller_trainings(const TrainingCase& plan) {
  using Case = TrainingCase;
  TrainingShrinks shrinks(plan);
  // First, so that sizes which no layer uses do not each cost a run.
  shrinks.offer([](Case& c) {
    c.width = c.tokens = 1;
    c.vocabulary = plainest.vocabulary;
    c.positions = std::min(c.positions, plainest.positions);
  });
  offer_shorter_schedules(shrinks, plan);
  offer_smaller_models(shrinks, plan);
  if (plan.scaling) offer_plainer_scaling(shrinks, *plan.scaling);
  shrinks.offer_lower(&Case::groups, 1);
  // Toward numbers that keep a case exact.
  shrinks.offer([](Case& c) { c.learning_rate = 1; });
  if (plan.momentum > 0) shrinks.offer([](Case& c) { c.momentum = 0.5; });
  if (plan.weight_decay > 0) shrinks.offer([](Case& c) { c.weight_decay = 0.5; });
  shrinks.offer([](Case& c) { c.seed = 0; });
  auto candidates = shrinks.take();
  std::ranges::for_each(candidates, fit);
  std::erase_if(candidates,
                [&](const Case& candidate) { return candidate == plan || !every_batch_trains_something(candidate); });
  return candidates;
}

}  // namespace stridecheck::detail
