#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <stridecheck/suites/training/structure.hpp>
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
inline double gradient_limit(const TrainingCase& drawn, const Layer& layer) {
  const LayerFacts& kind = facts(layer.kind);
  if (kind.input == LayerInput::none) return probe_limit * (kind.has_buffer ? weighting_limit : 1);
  return static_cast<double>(drawn.tokens) * weighting_limit * (kind.gradient_has_input ? input_limit : 1);
}

inline bool gradients_depend_on_weights(const TrainingCase& drawn) {
  return trains_own_model(drawn) || !std::ranges::all_of(drawn.layers, has_exact_gradient);
}

/// The most that a gradient's element can reach in one step, before any division, for each owner.
inline std::vector<double> gradient_sums(const TrainingCase& drawn, const std::vector<Place>& places) {
  std::size_t batches = 0;
  for (int step = 0; step < std::ssize(drawn.steps); ++step)
    batches = std::max(batches, batches_at(drawn, step).size());
  std::vector<double> sums(places.size());
  for (const Place& place : places) {
    const Layer& layer = drawn.layers[place.layer];
    sums[place.owner] += gradient_limit(drawn, layer) * (layer.twice ? 2 : 1) * static_cast<double>(batches);
  }
  return sums;
}

inline bool has_exact_gradients(const TrainingCase& drawn) {
  if (gradients_depend_on_weights(drawn) || !is_power_of_two(drawn.accumulation)) return false;
  if (drawn.scaling && !(is_power_of_two(drawn.scaling->initial) && is_power_of_two(drawn.scaling->minimum)))
    return false;
  for (int step = 0; step < std::ssize(drawn.steps); ++step) {
    const auto& spike = step_at(drawn, step).spike;
    if (!is_power_of_two(data_size_at(drawn, step)) || (spike && spike->kind == SpikeKind::huge)) return false;
  }
  const auto places = places_of(drawn);
  const auto sums = gradient_sums(drawn, places);
  return std::ranges::all_of(places, [&](const Place& place) {
    return std::ranges::all_of(gradient_dtypes(drawn, place.dtype),
                               [&](Dtype dtype) { return sums[place.owner] <= std::exp2(facts(dtype).digits); });
  });
}

inline bool has_exact_weights(const TrainingCase& drawn) {
  if (drawn.optimizer != Optimizer::sgd || drawn.clip > 0 || !has_exact_gradients(drawn)) return false;
  const auto is_dyadic = [](double value) { return value == 0 || is_power_of_two(value); };
  std::vector<double> rates;
  for (int updates = 0; updates < std::ssize(drawn.steps); ++updates)
    rates.push_back(drawn.learning_rate * drawn.rate_factor(updates));
  const double highest_rate = std::ranges::max(rates);
  const double lowest_rate = std::ranges::min(rates) / (1 << (drawn.groups - 1));
  if (!std::ranges::all_of(rates, is_power_of_two) || !is_dyadic(drawn.momentum) || !is_dyadic(drawn.weight_decay))
    return false;
  // Plain SGD rounds once, in one way, so it is exact even where the weights are too narrow to hold the result.
  if (drawn.momentum == 0 && drawn.weight_decay == 0) return true;
  if (!drawn.master_weights || highest_rate * drawn.weight_decay > 1) return false;

  const auto bits_below_one = [](double value) { return value == 0 ? 0 : std::max(0.0, -std::log2(value)); };
  const auto steps = static_cast<double>(drawn.steps.size());
  const double rate_bits = bits_below_one(lowest_rate);
  const double decay_bits = drawn.weight_decay == 0 ? 0 : rate_bits + bits_below_one(drawn.weight_decay);
  const double first_bits =
      std::max<double>(weight_fraction_bits, rate_bits + std::ceil(std::log2(drawn.accumulation * drawn.world)));
  const double fraction_bits = first_bits + steps * std::max(decay_bits, bits_below_one(drawn.momentum));
  const double largest =
      1 + std::ranges::max(gradient_sums(drawn, places_of(drawn))) * steps * steps * std::max(1.0, highest_rate);
  return fraction_bits + std::log2(largest) <= facts(Dtype::float32).digits;
}

}  // namespace stridecheck::detail
