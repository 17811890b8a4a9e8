#pragma once

// How an error in one parameter's gradient would have moved its weights.
//
// The reference's gradients are put through the optimizer's formulas twice, with the error and without. What the error
// would do to later gradients is left out, since that could only make it easier to see.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <stridecheck/suites/training/outline.hpp>
#include <vector>

namespace stridecheck::detail {

/// One element of a parameter, with its optimizer's state.
struct TrainedNumber {
  double weight = 0;
  double first_moment = 0;
  double second_moment = 0;

  void update(const TrainingCase& drawn, double gradient, double rate, int steps) {
    constexpr double beta1 = 0.9;
    constexpr double beta2 = 0.999;
    if (drawn.optimizer == Optimizer::adamw) {
      weight *= 1 - rate * drawn.weight_decay;
    } else {
      gradient += weight * drawn.weight_decay;
    }
    if (drawn.optimizer == Optimizer::sgd) {
      first_moment = first_moment * drawn.momentum + gradient;
      weight -= rate * first_moment;
      return;
    }
    first_moment = first_moment * beta1 + gradient * (1 - beta1);
    second_moment = second_moment * beta2 + gradient * gradient * (1 - beta2);
    const double size = std::sqrt(second_moment / (1 - std::pow(beta2, steps)));
    weight -= rate * first_moment / (1 - std::pow(beta1, steps)) / (size + drawn.epsilon);
  }
};

/// By snapshot, the weights of a place whose gradient is multiplied by `factor` in every step.
inline std::vector<Numbers> weights_under(const TrainingCase& drawn, const TrainingRequirements& right,
                                          std::size_t place, int group, double factor) {
  std::vector<Numbers> weights{right.plain_weight(0, place).numbers()};
  std::vector<TrainedNumber> trained;
  for (const double weight : weights.front()) trained.push_back({weight});
  int steps = 0;
  for (std::size_t snapshot = 1; snapshot < right.snapshots(); ++snapshot) {
    weights.push_back(weights.back());
    const Numbers gradient = right.plain_gradient(snapshot, place).numbers();
    if (gradient.empty()) continue;
    const double squares = std::pow(right.plain_norm(snapshot), 2) + (factor * factor - 1) * dot(gradient, gradient);
    const double clipping = drawn.clip > 0 ? std::min(1.0, drawn.clip / (std::sqrt(std::max(squares, 0.0)) + 1e-6)) : 1;
    const double rate =
        drawn.learning_rate_of(group) * drawn.rate_factor(right.report(snapshot - 1).at("optimizer_steps"));
    ++steps;
    for (std::size_t i = 0; i < trained.size(); ++i) {
      trained[i].update(drawn, gradient[i] * factor * clipping, rate, steps);
      weights.back()[i] = trained[i].weight;
    }
  }
  return weights;
}

}  // namespace stridecheck::detail
