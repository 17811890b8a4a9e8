#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <stridecheck/training/case.hpp>
#include <string>
#include <vector>

// What follows from a training case: its parameters, and which batches there are.
namespace stridecheck {

/// Names one micro-batch. Its data follows from the case.
struct Batch {
  int step = 0;
  int rank = 0;
  int micro_batch = 0;
};

namespace detail {

constexpr bool has_free_shape(LayerKind kind) { return kind == LayerKind::probe || kind == LayerKind::buffered_probe; }

/// Takes a [tokens, width] input, from data or from the layer before.
constexpr bool takes_input(LayerKind kind) { return kind >= LayerKind::linear && kind != LayerKind::token_embedding; }

/// The gradient is a sum of small integers, whatever the weights are.
inline bool has_exact_gradient(const Layer& layer) { return layer.kind < LayerKind::norm && !layer.chained; }

inline std::vector<Shape> parameter_shapes(const TrainingCase& plan, const Layer& layer) {
  const std::int64_t w = plan.width;
  switch (layer.kind) {
    case LayerKind::probe:
    case LayerKind::buffered_probe: return {layer.parameters.empty() ? Shape{1} : layer.parameters[0].layout.shape};
    case LayerKind::complex_view: return {{w, 2}};
    case LayerKind::linear: return {{w, w}, {w}};
    case LayerKind::convolution: return {{w, w, 3, 1}, {w}};
    case LayerKind::token_embedding:
    case LayerKind::head: return {{plan.vocabulary, w}};
    case LayerKind::position_embedding: return {{plan.positions, w}};
    case LayerKind::norm: return {{w}, {w}};
    case LayerKind::attention: return {{3 * w, w}, {3 * w}, {w, w}, {w}};
    case LayerKind::encoder: break;
  }
  return {{3 * w, w}, {3 * w}, {w, w}, {w}, {2 * w, w}, {2 * w}, {w, 2 * w}, {w}, {w}, {w}, {w}, {w}};
}

inline Dtype dtype_in(const TrainingCase& plan, const Layer& layer) {
  // view_as_complex has no 16-bit form worth the name.
  return layer.kind == LayerKind::complex_view ? Dtype::float32 : layer.dtype.value_or(plan.dtype);
}

/// One place where a layer holds a parameter. Tied places have the same owner.
struct Place {
  std::string name;
  std::size_t layer;
  std::size_t owner;  ///< The first place that holds this parameter.
  ParameterSpec spec;
  Dtype dtype;
};

inline std::vector<Place> places_of(const TrainingCase& plan) {
  std::vector<Place> places;
  for (std::size_t index = 0; index < plan.layers.size(); ++index) {
    const Layer& layer = plan.layers[index];
    for (std::size_t i = 0; i < layer.parameters.size(); ++i) {
      const std::string name = std::string(name_in_list(layer.kind)) + std::to_string(index) + "." + std::to_string(i);
      Place place{name, index, places.size(), layer.parameters[i], dtype_in(plan, layer)};
      if (i == 0 && layer.tied_to) {
        const Place& owner = *std::ranges::find(places, static_cast<std::size_t>(*layer.tied_to), &Place::layer);
        place.owner = owner.owner;
        place.spec = owner.spec;
      }
      places.push_back(std::move(place));
    }
  }
  return places;
}

inline const Step& step_at(const TrainingCase& plan, int step) { return plan.steps[static_cast<std::size_t>(step)]; }
inline int window_at(const TrainingCase& plan, int step) {
  return step_at(plan, step).micro_batches.value_or(plan.accumulation);
}

inline int world_at(const TrainingCase& plan, int step) {
  if (!plan.resume) return plan.world;
  return (step < plan.resume->after_steps ? plan.resume->world_before : plan.resume->world_after).value_or(plan.world);
}

/// By rank, and then by micro-batch.
inline std::vector<Batch> batches_at(const TrainingCase& plan, int step) {
  std::vector<Batch> batches;
  for (int rank = 0; rank < world_at(plan, step); ++rank) {
    for (int micro = 0; micro < window_at(plan, step); ++micro) batches.push_back({step, rank, micro});
  }
  return batches;
}

inline std::vector<Batch> all_batches(const TrainingCase& plan) {
  std::vector<Batch> batches;
  for (int step = 0; step < std::ssize(plan.steps); ++step)
    std::ranges::copy(batches_at(plan, step), std::back_inserter(batches));
  return batches;
}

inline bool is_used(const TrainingCase& plan, std::size_t layer, const Batch& batch) {
  return std::ranges::none_of(step_at(plan, batch.step).unused, [&](const Unused& unused) {
    return static_cast<std::size_t>(unused.layer) == layer && unused.rank.value_or(batch.rank) == batch.rank &&
           unused.micro_batch.value_or(batch.micro_batch) == batch.micro_batch;
  });
}

/// Without that there is nothing to call backward on.
inline bool every_batch_trains_something(const TrainingCase& plan) {
  const auto places = places_of(plan);
  return std::ranges::all_of(all_batches(plan), [&](const Batch& batch) {
    return std::ranges::any_of(
        places, [&](const Place& place) { return !place.spec.frozen && is_used(plan, place.layer, batch); });
  });
}

/// The dtype in which the optimizer holds a parameter.
inline Dtype master_dtype(const TrainingCase& plan, Dtype dtype) {
  return item_size(dtype) == 2 && plan.master_weights ? Dtype::float32 : part_dtype(dtype);
}

/// Every real dtype that a parameter's gradient passes through.
inline std::array<Dtype, 3> gradient_dtypes(const TrainingCase& plan, Dtype dtype) {
  const Dtype own = part_dtype(dtype);
  return {own, plan.accumulation_dtype.value_or(own), plan.communication_dtype.value_or(own)};
}

}  // namespace detail
}  // namespace stridecheck
