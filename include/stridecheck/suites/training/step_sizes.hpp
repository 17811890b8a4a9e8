#pragma once

// How far each step of a drawn case moves the weights.
//
// An ordinary update is lost in the rounding of a 16-bit weight, and with it any error in the gradient. So the steps of
// the user's own model are sized by its largest gradient. Every factor is a power of two, which rounds nothing.

#include <algorithm>
#include <stridecheck/suites/training/dimensions/precision.hpp>
#include <stridecheck/suites/training/exactness.hpp>
#include <stridecheck/support/choices.hpp>

namespace stridecheck::detail {

/// The loss factor that gives the largest gradient about this size, unless that could overflow.
inline double loss_factor_for(const TrainingCase& drawn, double largest_gradient) {
  const double wanted = power_of_two_below(largest_gradient / drawn.subject.own_model.value().largest_gradient);
  return std::min(wanted, largest_loss_factor(drawn));
}

inline void set_every_loss_factor(TrainingCase& drawn, double factor) {
  for (Step& step : drawn.steps) step.loss_factor = factor;
}

/// The last update is thousands of times the weights, so they then hold its gradient to their full precision. No step
/// can follow such an update. The earlier ones stay small.
inline void magnify_last_step(TrainingCase& drawn) {
  constexpr double largest_update = 0x1p12;
  constexpr double largest_early_update = 0x1p-6;
  constexpr double highest_rate = 16;
  const double factor = loss_factor_for(drawn, largest_update / 4);
  const double largest_gradient = factor * drawn.subject.own_model.value().largest_gradient;
  drawn.learning_rate = std::clamp(power_of_two_below(largest_update / largest_gradient), 1.0, highest_rate);
  set_every_loss_factor(drawn, loss_factor_for(drawn, largest_early_update / drawn.learning_rate));
  // float16 has no range for more. Without it, even a gradient that is a millionth of the largest can be seen.
  constexpr double more_without_float16 = 0x1p10;
  const bool passes_float16 = contains(gradient_dtypes(drawn, drawn.dtype), Dtype::float16);
  drawn.steps.back().loss_factor = passes_float16 ? factor : factor * more_without_float16;
}

inline void size_own_steps(TrainingCase& drawn, Choices& choices) {
  if (drawn.optimizer != Optimizer::sgd) {
    // Adam's update is about the rate wherever the gradient is not far below an epsilon of 1.
    drawn.learning_rate = 0x1p-7;
    set_every_loss_factor(drawn, loss_factor_for(drawn, choices.pick({4.0, 64.0})));
    return;
  }
  if (drawn.clip == 0 && choices.percent(75)) {
    magnify_last_step(drawn);
  } else {
    // Each update is then about as large as a weight, so that what one step leaves to the next shows too.
    drawn.learning_rate = 1;
    set_every_loss_factor(drawn, loss_factor_for(drawn, 0.25));
  }
  drawn.weight_decay /= 4 * drawn.learning_rate;
}

/// It comes after all else is drawn.
inline void size_steps(TrainingCase& drawn, Choices& choices) {
  if (drawn.subject.own_model) return size_own_steps(drawn, choices);
  // Steps of SGD grow with the gradients, and must stay small where those grow with the weights.
  if (drawn.optimizer == Optimizer::sgd && gradients_depend_on_weights(drawn)) drawn.learning_rate /= 16;
}

}  // namespace stridecheck::detail
