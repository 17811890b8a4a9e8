#pragma once

#include <cstdint>
#include <memory>
#include <stridecheck/suites/training/case.hpp>

#include "flat.hpp"

// After libtorch.hpp, which keeps these from redefining CHECK.
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>

namespace stridecheck::libtorch {

/// One of LibTorch's optimizers on one flat master tensor, with its state in tensors that can be saved.
class ShardOptimizer {
 public:
  at::Tensor master;
  at::Tensor first_moment;
  at::Tensor second_moment;
  at::Tensor steps = at::zeros({1}, at::kLong);

  ShardOptimizer(const TrainingCase& plan, int group, const at::Tensor& values)
      : master(values),
        first_moment(at::zeros_like(values)),
        second_moment(at::zeros_like(values)),
        plan_(&plan),
        rate_(plan.learning_rate_of(group)) {}

  /// `updates` counts the steps of the whole model so far, some of which may have left this tensor out.
  void step(const at::Tensor& gradient, std::int64_t updates) const {
    namespace optim = torch::optim;
    const double rate = rate_ * plan_->rate_factor(updates);
    master.mutable_grad() = gradient.to(master.options());
    if (plan_->optimizer == Optimizer::sgd) {
      auto state = std::make_unique<optim::SGDParamState>();
      state->momentum_buffer(first_moment);
      run<optim::SGD>(optim::SGDOptions(rate).momentum(plan_->momentum), std::move(state));
    } else if (plan_->optimizer == Optimizer::adam) {
      run<optim::Adam>(optim::AdamOptions(rate).eps(plan_->epsilon), adam_state<optim::AdamParamState>());
    } else {
      run<optim::AdamW>(optim::AdamWOptions(rate).eps(plan_->epsilon), adam_state<optim::AdamWParamState>());
    }
    steps.add_(1);
  }

 private:
  template <class State>
  [[nodiscard]] std::unique_ptr<State> adam_state() const {
    auto state = std::make_unique<State>();
    state->step(steps.item<std::int64_t>()).exp_avg(first_moment).exp_avg_sq(second_moment);
    return state;
  }

  // The optimizer updates the state's tensors in place, so it need not outlive the step.
  template <class TorchOptimizer, class Options>
  void run(Options options, std::unique_ptr<torch::optim::OptimizerParamState> state) const {
    TorchOptimizer optimizer(Tensors{master}, options.weight_decay(plan_->weight_decay));
    optimizer.state().emplace(master.unsafeGetTensorImpl(), std::move(state));
    optimizer.step();
  }

  const TrainingCase* plan_;
  double rate_;
};

}  // namespace stridecheck::libtorch
