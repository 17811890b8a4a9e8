#pragma once

#include <stridecheck/suites/training/engine_limits.hpp>
#include <stridecheck/suites/training/step_sizes.hpp>
#include <stridecheck/support/choices.hpp>
#include <string_view>

namespace stridecheck::detail {

/// Draws a case for the subject's engine, and for its own model if it has one. The draw leans toward `suite`.
inline TrainingCase draw_training(Choices& choices, const SubjectOfCase& subject, std::string_view suite, int world) {
  const bool generates_model = !subject.own_model;
  TrainingDraw draw{choices, *subject.spec, suite, /*aims_at_exact=*/choices.percent(70)};
  for (;;) {
    draw.drawn = {.world = world, .seed = choices.word(), .subject = subject};
    for (const Dimension& dimension : training_dimensions()) {
      const bool applies = has_dimension(draw.spec, dimension) && (generates_model || !dimension.needs_generated_model);
      if (applies && dimension.draw != nullptr) dimension.draw(draw);
    }
    normalise(draw.drawn);
    draw_options(draw, training_feature_names);
    restrict_to_engine(draw.drawn);
    size_steps(draw.drawn, choices);
    if (every_batch_trains_something(draw.drawn)) return draw.drawn;
  }
}

}  // namespace stridecheck::detail
