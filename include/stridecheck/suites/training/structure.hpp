#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <stridecheck/layout/record.hpp>
#include <stridecheck/suites/training/case.hpp>
#include <string>
#include <vector>

// What follows from a training case: its parameters, and which batches there are.
namespace stridecheck {

/// Names one micro-batch. Its data follows from the case.
struct Batch {
  int step = 0;
  int rank = 0;  ///< The data index, which on the default mesh is the rank.
  int micro_batch = 0;
};

namespace detail {

inline constexpr std::array compute_dtypes{Dtype::float32, Dtype::float16, Dtype::bfloat16};

inline bool trains_own_model(const TrainingCase& drawn) { return drawn.layers.empty(); }

/// The gradient is a sum of small integers, whatever the weights are.
inline bool has_exact_gradient(const Layer& layer) {
  return facts(layer.kind).family != LayerFamily::inexact && !layer.chained;
}

inline std::vector<Shape> parameter_shapes(const TrainingCase& drawn, const Layer& layer) {
  if (has_free_shape(layer.kind)) return {layer.parameters.empty() ? Shape{1} : layer.parameters[0].layout.shape};
  return facts(layer.kind).shapes({drawn.width, drawn.vocabulary, drawn.positions});
}

/// Gives a layer that lists no parameters its plain ones.
inline void fill_in_parameters(const TrainingCase& drawn, Layer& layer) {
  const auto shapes = parameter_shapes(drawn, layer);
  for (std::size_t i = layer.parameters.size(); i < shapes.size(); ++i)
    layer.parameters.push_back({Layout::contiguous(shapes[i])});
}

/// Whether the layer can have the dtype that it names. Only a probe can be float64 or complex.
inline bool keeps_own_dtype(const Layer& layer) {
  if (!layer.dtype || facts(layer.kind).is_viewed_as_complex) return false;
  const bool is_wide = layer.dtype == Dtype::float64 || layer.dtype == Dtype::complex64;
  return is_wide ? has_free_shape(layer.kind) : contains(compute_dtypes, *layer.dtype);
}

inline Dtype dtype_in(const TrainingCase& drawn, const Layer& layer) {
  // PyTorch has almost no operator on complex numbers of 16-bit parts.
  if (facts(layer.kind).is_viewed_as_complex) return Dtype::float32;
  return keeps_own_dtype(layer) ? *layer.dtype : drawn.dtype;
}

/// One place where a layer holds a parameter. Tied places have the same owner.
struct Place {
  std::string name;
  std::size_t layer;
  std::size_t owner;  ///< The first place that holds this parameter.
  ParameterSpec spec;
  Dtype dtype;
};

inline std::vector<Place> places_of(const TrainingCase& drawn) {
  std::vector<Place> places;
  for (std::size_t index = 0; index < drawn.layers.size(); ++index) {
    const Layer& layer = drawn.layers[index];
    for (std::size_t i = 0; i < layer.parameters.size(); ++i) {
      const std::string name = std::string(name_in_list(layer.kind)) + std::to_string(index) + "." + std::to_string(i);
      Place place{name, index, places.size(), layer.parameters[i], dtype_in(drawn, layer)};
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

inline const Step& step_at(const TrainingCase& drawn, int step) { return drawn.steps[static_cast<std::size_t>(step)]; }
inline int window_at(const TrainingCase& drawn, int step) {
  return step_at(drawn, step).micro_batches.value_or(drawn.accumulation);
}

inline int world_at(const TrainingCase& drawn, int step) { return drawn.mesh_at(step).world(); }

/// How many shares of the data the step averages over.
inline int data_size_at(const TrainingCase& drawn, int step) { return drawn.mesh_at(step).data_size(); }

/// By data index, and then by micro-batch.
inline std::vector<Batch> batches_at(const TrainingCase& drawn, int step) {
  std::vector<Batch> batches;
  for (int index = 0; index < data_size_at(drawn, step); ++index) {
    for (int micro = 0; micro < window_at(drawn, step); ++micro) batches.push_back({step, index, micro});
  }
  return batches;
}

inline std::vector<Batch> all_batches(const TrainingCase& drawn) {
  std::vector<Batch> batches;
  for (int step = 0; step < std::ssize(drawn.steps); ++step)
    std::ranges::copy(batches_at(drawn, step), std::back_inserter(batches));
  return batches;
}

inline bool is_used(const TrainingCase& drawn, std::size_t layer, const Batch& batch) {
  return std::ranges::none_of(step_at(drawn, batch.step).unused, [&](const Unused& unused) {
    return static_cast<std::size_t>(unused.layer) == layer && unused.rank.value_or(batch.rank) == batch.rank &&
           unused.micro_batch.value_or(batch.micro_batch) == batch.micro_batch;
  });
}

/// Whether each micro-batch uses a trainable parameter. One that does not has nothing to call backward on.
inline bool every_batch_trains_something(const TrainingCase& drawn) {
  if (trains_own_model(drawn)) return true;
  const auto places = places_of(drawn);
  return std::ranges::all_of(all_batches(drawn), [&](const Batch& batch) {
    return std::ranges::any_of(
        places, [&](const Place& place) { return !place.spec.frozen && is_used(drawn, place.layer, batch); });
  });
}

/// The dtype in which the optimizer holds a parameter.
inline Dtype master_dtype(const TrainingCase& drawn, Dtype dtype) {
  return item_size(dtype) == 2 && drawn.master_weights ? Dtype::float32 : part_dtype(dtype);
}

/// Every real dtype that a parameter's gradient passes through.
inline std::array<Dtype, 3> gradient_dtypes(const TrainingCase& drawn, Dtype dtype) {
  const Dtype own = part_dtype(dtype);
  return {own, drawn.accumulation_dtype.value_or(own), drawn.communication_dtype.value_or(own)};
}

/// The name of a tensor in an observation. Snapshot 0 is the start, and each step gives the next.
inline std::string observed_name(std::size_t snapshot, std::string_view what, std::size_t index) {
  return std::to_string(snapshot) + "/" + std::string(what) + "/" + std::to_string(index);
}

}  // namespace detail
}  // namespace stridecheck
