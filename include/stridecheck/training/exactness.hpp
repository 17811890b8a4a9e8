#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <stridecheck/training/structure.hpp>
#include <vector>

// Whether a case can be compared bit for bit: nothing may round, in any order.
namespace stridecheck::detail {

// The data's ranges. They are part of the file format.
inline constexpr int probe_limit = 7;
inline constexpr int input_limit = 3;
inline constexpr int weighting_limit = 2;  // Also a buffer's.
inline constexpr int weight_fraction_bits = 3;

inline bool is_power_of_two(double value) {
  int ignored = 0;
  return std::frexp(value, &ignored) == 0.5;
}

/// The most that one call of the layer adds to an element of a gradient.
inline double gradient_limit(const TrainingCase& plan, const Layer& layer) {
  if (layer.kind < LayerKind::linear)
    return probe_limit * (layer.kind == LayerKind::buffered_probe ? weighting_limit : 1);
  const bool multiplies_input = layer.kind == LayerKind::linear || layer.kind == LayerKind::convolution;
  return static_cast<double>(plan.tokens) * weighting_limit * (multiplies_input ? input_limit : 1);
}

inline bool gradients_depend_on_weights(const TrainingCase& plan) {
  return !std::ranges::all_of(plan.layers, has_exact_gradient);
}

/// The most that a gradient's element can reach in one step, before any division, for each owner.
inline std::vector<double> gradient_sums(const TrainingCase& plan, const std::vector<Place>& places) {
  std::size_t batches = 0;
  for (int step = 0; step < std::ssize(plan.steps); ++step) batches = std::max(batches, batches_at(plan, step).size());
  std::vector<double> sums(places.size());
  for (const Place& place : places) {
    const Layer& layer = plan.layers[place.layer];
    sums[place.owner] += gradient_limit(plan, layer) * (layer.twice ? 2 : 1) * static_cast<double>(batches);
  }
  return sums;
}

inline bool has_exact_gradients(const TrainingCase& plan) {
  if (gradients_depend_on_weights(plan) || !is_power_of_two(plan.accumulation)) return false;
  if (plan.scaling && !(is_power_of_two(plan.scaling->initial) && is_power_of_two(plan.scaling->minimum))) return false;
  for (int step = 0; step < std::ssize(plan.steps); ++step) {
    const auto& spike = step_at(plan, step).spike;
    if (!is_power_of_two(world_at(plan, step)) || (spike && spike->kind == SpikeKind::huge)) return false;
  }
  const auto places = places_of(plan);
  const auto sums = gradient_sums(plan, places);
  return std::ranges::all_of(places, [&](const Place& place) {
    return std::ranges::all_of(gradient_dtypes(plan, place.dtype),
                               [&](Dtype dtype) { return sums[place.owner] <= std::exp2(facts(dtype).digits); });
  });
}

inline bool has_exact_weights(const TrainingCase& plan) {
  if (plan.optimizer != Optimizer::sgd || plan.clip > 0 || !has_exact_gradients(plan)) return false;
  const auto is_dyadic = [](double value) { return value == 0 || is_power_of_two(value); };
  if (!is_dyadic(plan.learning_rate) || !is_dyadic(plan.momentum) || !is_dyadic(plan.weight_decay)) return false;
  // Plain SGD rounds once, in one way, so it is exact even where the weights are too narrow to hold the result.
  if (plan.momentum == 0 && plan.weight_decay == 0) return true;
  if (!plan.master_weights || plan.learning_rate * plan.weight_decay > 1) return false;

  const auto bits_below_one = [](double value) { return value == 0 ? 0 : std::max(0.0, -std::log2(value)); };
  const auto steps = static_cast<double>(plan.steps.size());
  const double rate_bits = bits_below_one(plan.learning_rate_of(plan.groups - 1));
  const double decay_bits = plan.weight_decay == 0 ? 0 : rate_bits + bits_below_one(plan.weight_decay);
  const double first_bits =
      std::max<double>(weight_fraction_bits, rate_bits + std::ceil(std::log2(plan.accumulation * plan.world)));
  const double fraction_bits = first_bits + steps * std::max(decay_bits, bits_below_one(plan.momentum));
  const double largest =
      1 + std::ranges::max(gradient_sums(plan, places_of(plan))) * steps * steps * std::max(1.0, plan.learning_rate);
  return fraction_bits + std::log2(largest) <= facts(Dtype::float32).digits;
}

}  // namespace stridecheck::detail
