#pragma once

// Keeps cases to what the spec pins, as a user's config file does.

#include <algorithm>
#include <stridecheck/suites/training/dimensions/dimension.hpp>
#include <stridecheck/suites/training/scaling.hpp>

namespace stridecheck::detail {

inline void overwrite_members(TrainingCase& drawn, const Json& pins) {
  Json members = write_value(drawn);
  members.merge_patch(pins);
  const SubjectOfCase subject = drawn.subject;
  drawn = read_value<TrainingCase>({members, "the pinned settings"});
  drawn.subject = subject;
  if (drawn.scaling) drawn.scaling->initial = std::max(drawn.scaling->initial, drawn.scaling->minimum);
}

/// Overwrites what has been drawn so far. The engine's options get their pins as they are, for `draw_options` to read.
inline void apply_pins(TrainingDraw& draw) {
  if (draw.spec.pinned.empty()) return;
  TrainingCase& drawn = draw.drawn;
  if (draw.spec.pinned.contains("scaling")) drawn.scaling = draw_scaling(draw.choices);
  overwrite_members(drawn, draw.spec.pinned);
  if (drawn.optimizer != Optimizer::sgd) drawn.learning_rate = std::min(drawn.learning_rate, 0.125);
}

inline void restore_pinned_option(TrainingCase& drawn, const EngineOption& option, const Json& pin) {
  if (pin == "auto" || pin == "free" || option.always) return;
  drawn.engine.erase(option.name);
  const bool is_plain = pin.is_null() || (option.is_path && pin == option.values.front());
  if (!is_plain) drawn.engine[option.name] = pin;
}

/// Undoes whatever an edit has changed of the pinned settings.
inline void restore_pins(TrainingCase& drawn) {
  const EngineSpec& spec = spec_of(drawn);
  if (spec.pinned.empty()) return;
  Json members = spec.pinned;
  members.erase("engine");
  overwrite_members(drawn, members);
  if (!spec.pinned.contains("engine")) return;
  for (const EngineOption& option : spec.options)
    restore_pinned_option(drawn, option, spec.pinned["engine"].value(option.name, Json()));
}

inline constexpr Dimension pins_dimension{.name = "pins", .draw = apply_pins};

}  // namespace stridecheck::detail
