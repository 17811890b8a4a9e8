#pragma once

#include <stridecheck/suites/training/dimensions/architecture.hpp>
#include <stridecheck/suites/training/dimensions/mesh.hpp>
#include <stridecheck/suites/training/dimensions/model.hpp>
#include <stridecheck/suites/training/dimensions/optimizer.hpp>
#include <stridecheck/suites/training/dimensions/pins.hpp>
#include <stridecheck/suites/training/dimensions/precision.hpp>
#include <stridecheck/suites/training/dimensions/schedule.hpp>
#include <vector>

namespace stridecheck::detail {

/// Every dimension but the engine's own options. They are drawn and normalised in this order. They are repaired and
/// shrunk in the reverse order, since fewer steps and layers make every later run cheaper.
inline const std::vector<Dimension>& training_dimensions() {
  static const std::vector<Dimension> table = [] {
    std::vector rows{compute_dtype_dimension,  autocast_dimension, gradient_dtypes_dimension,
                     master_weights_dimension, groups_dimension,   accumulation_dimension};
    rows.insert(rows.end(), optimizer_dimensions.begin(), optimizer_dimensions.end());
    rows.insert(rows.end(), {loss_scaling_dimension, pins_dimension, float32_parts_dimension, mesh_dimension,
                             model_sizes_dimension, starting_values_dimension, layers_dimension, architecture_dimension,
                             schedule_dimension, sparse_gradients_dimension, bad_input_dimension});
    return rows;
  }();
  return table;
}

inline const std::vector<Dimension>& training_dimensions_in_reverse() {
  static const std::vector<Dimension> reversed(training_dimensions().rbegin(), training_dimensions().rend());
  return reversed;
}

}  // namespace stridecheck::detail

namespace stridecheck {

/// After an edit: drops what no longer has a meaning, and fits the layouts to their shapes.
inline void normalise(TrainingCase& drawn) {
  for (const detail::Dimension& dimension : detail::training_dimensions()) {
    if (dimension.normalise != nullptr) dimension.normalise(drawn);
  }
}

/// The names for `EngineSpec::dimensions` of an engine that has them all.
inline std::vector<std::string> optional_dimensions() {
  std::vector<std::string> names;
  for (const detail::Dimension& dimension : detail::training_dimensions()) {
    if (dimension.is_optional) names.emplace_back(dimension.name);
  }
  return names;
}

}  // namespace stridecheck
