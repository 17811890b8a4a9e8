#pragma once

#include <algorithm>
#include <stridecheck/suites/training/dimensions/mesh.hpp>
#include <stridecheck/suites/training/dimensions/model.hpp>
#include <stridecheck/suites/training/dimensions/optimizer.hpp>
#include <stridecheck/suites/training/dimensions/precision.hpp>
#include <stridecheck/suites/training/dimensions/schedule.hpp>
#include <vector>

namespace stridecheck::detail {

/// Overwrites what has been drawn so far with what the spec pins, as a user's config file does.
inline void apply_pins(TrainingDraw& draw) {
  if (draw.spec.pinned.empty()) return;
  TrainingCase& drawn = draw.drawn;
  if (draw.spec.pinned.contains("scaling")) drawn.scaling = draw_scaling(draw.choices);
  Json members = write_value(drawn);
  members.merge_patch(draw.spec.pinned);
  const SubjectOfCase subject = drawn.subject;
  drawn = read_value<TrainingCase>({members, "the pinned settings"});
  drawn.subject = subject;
  if (drawn.scaling) drawn.scaling->initial = std::max(drawn.scaling->initial, drawn.scaling->minimum);
  if (drawn.optimizer != Optimizer::sgd) drawn.learning_rate = std::min(drawn.learning_rate, 0.125);
}

/// Every dimension but the engine's own options. They are drawn and normalised in this order. They are repaired and
/// shrunk in the reverse order, since fewer steps and layers make every later run cheaper.
inline const std::vector<Dimension>& training_dimensions() {
  static const std::vector<Dimension> table = [] {
    std::vector rows{compute_dtype_dimension, gradient_dtypes_dimension, master_weights_dimension, groups_dimension,
                     accumulation_dimension};
    rows.insert(rows.end(), optimizer_dimensions.begin(), optimizer_dimensions.end());
    rows.insert(rows.end(), {loss_scaling_dimension, Dimension{.name = "pins", .draw = apply_pins}, mesh_dimension,
                             model_sizes_dimension, starting_values_dimension, layers_dimension, schedule_dimension,
                             sparse_gradients_dimension, bad_input_dimension});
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
