#pragma once

#include <cmath>
#include <stridecheck/suites/training/case.hpp>
#include <stridecheck/tensor/libtorch.hpp>

namespace stridecheck::detail {

/// The optimizers, written from their formulas in PyTorch's manual. One object serves one parameter.
class PlainOptimizer {
 public:
  at::Tensor updated(const TrainingCase& drawn, double rate, const at::Tensor& weight, at::Tensor gradient) {
    constexpr double beta1 = 0.9;
    constexpr double beta2 = 0.999;
    if (++steps_ == 1) first_ = second_ = at::zeros_like(weight);
    if (drawn.weight_decay > 0 && drawn.optimizer != Optimizer::adamw)
      gradient = gradient + weight * drawn.weight_decay;
    if (drawn.optimizer == Optimizer::sgd) {
      first_ = drawn.momentum > 0 ? first_ * drawn.momentum + gradient : gradient;
      return weight - first_ * rate;
    }
    first_ = first_ * beta1 + gradient * (1 - beta1);
    second_ = second_ * beta2 + gradient * gradient * (1 - beta2);
    const at::Tensor direction =
        first_ / (1 - std::pow(beta1, steps_)) / ((second_ / (1 - std::pow(beta2, steps_))).sqrt() + drawn.epsilon);
    return weight * (drawn.optimizer == Optimizer::adamw ? 1 - rate * drawn.weight_decay : 1) - direction * rate;
  }

 private:
  int steps_ = 0;
  at::Tensor first_;
  at::Tensor second_;
};

}  // namespace stridecheck::detail
