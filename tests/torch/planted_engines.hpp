#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <stridecheck/suites/training/calls.hpp>
#include <string>
#include <subjects/libtorch/trainer.hpp>
#include <vector>

// The libtorch trainer, with one fault each. A report that a fault is modelled on is named beside it.
namespace planted {

enum class EngineFault : std::uint8_t {
  none,
  bfloat16_gradient_one_percent_off,
  doubles_gradients_under_adam,
  sums_instead_of_averaging,
  broadcasts_a_copy,  // The workaround in deepspeedai/DeepSpeed#2736
  leaves_buffers_apart,
  unties,
  offload_drops_first_micro_batch,  // DeepSpeed 0.18.6
  offload_replays_stale_gradient,   // ZeRO 2 with optimizer offload, and ZeRO 3
  scales_twice,                     // huggingface/transformers#15330
  counts_skipped_steps,
  resumes_without_momentum,
  resumes_without_the_schedule,
  trains_the_padding_row,
  clamps_long_sequences,
};

/// It shows no gradient and no norm, so that only the weights can give a fault away.
template <EngineFault fault>
class Engine {
  using enum EngineFault;
  using Plan = stridecheck::TrainingCase;
  using Trainer = stridecheck::libtorch::Trainer;

 public:
  static stridecheck::EngineSpec spec() { return Trainer::spec(); }

  Engine(stridecheck::Rank& rank, const Plan& plan, stridecheck::Model& model)
      : rank_(rank), plan_(plan), model_(model) {
    if (fault == trains_the_padding_row || fault == clamps_long_sequences) rebuild_model();
    for (at::Tensor& parameter : model.parameters) {
      if (fault == unties) parameter = parameter.detach().clone().requires_grad_(parameter.requires_grad());
    }
    std::vector<at::Tensor> skipped = fault == leaves_buffers_apart ? model.buffers : std::vector<at::Tensor>{};
    for (const at::Tensor& parameter : model.parameters) {
      if (fault == broadcasts_a_copy && !parameter.is_contiguous() && plan.option("stage", 0) < 3)
        skipped.push_back(parameter.detach());
    }
    std::vector<at::Tensor> own;
    for (const at::Tensor& tensor : skipped) own.push_back(tensor.clone());
    trainer_.emplace(rank, plan_, model);
    for (std::size_t i = 0; i < own.size(); ++i) skipped[i].copy_(own[i]);
    add_hooks();
  }

  stridecheck::StepReport step(std::vector<stridecheck::Batch> batches) {
    const bool offloads = plan_.engine.contains("offload");
    if (fault == offload_drops_first_micro_batch && offloads && batches.size() > 1) batches.erase(batches.begin());
    if (fault == offload_replays_stale_gradient && offloads) replay_stale_gradients(batches.front());
    stridecheck::StepReport report = trainer_->step(batches);
    if (fault == counts_skipped_steps) report.optimizer_steps = batches.front().step + 1;
    if (fault == resumes_without_momentum) plan_.momentum = momentum_;
    scale_ = report.loss_scale.value_or(1);
    report.losses.clear();
    report.gradients.clear();
    report.gradient_norm.reset();
    return report;
  }

  std::vector<at::Tensor> weights() { return trainer_->weights(); }
  std::string save() { return trainer_->save(); }

  void load(const std::vector<std::string>& saved) {
    trainer_->load(saved);
    if (fault == resumes_without_momentum) plan_.momentum = 0;
    if (fault == resumes_without_the_schedule) plan_.rate_schedule = stridecheck::RateSchedule::constant;
  }

 private:
  void rebuild_model() {
    for (stridecheck::Layer& layer : plan_.layers) {
      if (fault == trains_the_padding_row) layer.padding_idx.reset();
    }
    if (fault == clamps_long_sequences && has_table()) plan_.tokens = std::min(plan_.tokens, plan_.positions);
    stridecheck::Model misread(plan_, 0, rank_.device());
    misread.parameters = model_.parameters;
    misread.buffers = model_.buffers;
    model_ = misread;
  }

  // Otherwise fewer tokens would only be a mismatch.
  [[nodiscard]] bool has_table() const {
    try {
      stridecheck::detail::reject_bad_input(plan_);
      return false;
    } catch (const stridecheck::InvalidInput&) {
      return true;
    }
  }

  [[nodiscard]] double factor(const at::Tensor& gradient) const {
    if (fault == bfloat16_gradient_one_percent_off && gradient.scalar_type() == at::kBFloat16) return 1.01;
    if (fault == doubles_gradients_under_adam && plan_.optimizer == stridecheck::Optimizer::adam) return 2;
    if (fault == sums_instead_of_averaging) return rank_.world();
    return fault == scales_twice ? scale_ : 1;
  }

  void add_hooks() {
    stale_.resize(model_.parameters.size());
    for (std::size_t i = 0; i < model_.parameters.size(); ++i) {
      const at::Tensor& parameter = model_.parameters[i];
      const auto is_same = [&](const at::Tensor& other) { return other.is_same(parameter); };
      if (!parameter.requires_grad() || std::ranges::any_of(std::span(model_.parameters).first(i), is_same)) continue;
      parameter.register_hook(
          [this, i](const at::Tensor& gradient) { return stale_[i] = gradient * factor(gradient); });
    }
  }

  void replay_stale_gradients(const stridecheck::Batch& batch) {
    for (std::size_t i = 0; const auto& place : stridecheck::detail::places_of(plan_)) {
      if (stale_[i].defined() && !stridecheck::detail::is_used(plan_, place.layer, batch))
        model_.parameters[i].mutable_grad() = stale_[i].clone();
      ++i;
    }
  }

  stridecheck::Rank& rank_;
  Plan plan_;
  stridecheck::Model& model_;
  std::optional<Trainer> trainer_;
  std::vector<at::Tensor> stale_;
  double momentum_ = plan_.momentum;
  double scale_ = plan_.scaling.value_or(stridecheck::LossScaling{}).initial;
};

}  // namespace planted
