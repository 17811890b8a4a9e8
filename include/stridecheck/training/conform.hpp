#pragma once

#include <algorithm>
#include <cstddef>
#include <stridecheck/training/case.hpp>
#include <stridecheck/training/layout_edits.hpp>
#include <stridecheck/training/structure.hpp>
#include <vector>

namespace stridecheck {
namespace detail {

inline constexpr std::array compute_dtypes{Dtype::float32, Dtype::float16, Dtype::bfloat16};

/// Gives a layer that lists no parameters its plain ones.
inline void fill_in_parameters(const TrainingCase& plan, Layer& layer) {
  const auto shapes = parameter_shapes(plan, layer);
  for (std::size_t i = layer.parameters.size(); i < shapes.size(); ++i)
    layer.parameters.push_back({Layout::contiguous(shapes[i])});
}

inline void conform_tie(TrainingCase& plan, std::size_t index) {
  Layer& layer = plan.layers[index];
  const auto target = static_cast<std::size_t>(layer.tied_to.value_or(-1));
  const auto fits = [&](const Layer& owner) {
    const bool keeps_complex_view = layer.kind != LayerKind::complex_view || owner.kind == LayerKind::complex_view;
    return !owner.tied_to && keeps_complex_view && dtype_in(plan, owner) == dtype_in(plan, layer) &&
           owner.parameters[0].layout.shape == layer.parameters[0].layout.shape;
  };
  if (target < index && fits(plan.layers[target])) {
    layer.parameters[0] = {Layout::contiguous(layer.parameters[0].layout.shape)};
  } else {
    layer.tied_to.reset();
  }
}

inline void conform_layer(TrainingCase& plan, std::size_t index) {
  Layer& layer = plan.layers[index];
  fill_in_parameters(plan, layer);
  const auto shapes = parameter_shapes(plan, layer);
  layer.parameters.resize(shapes.size());
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    ParameterSpec& spec = layer.parameters[i];
    spec.layout = refit(spec.layout, shapes[i]);
    make_eager(spec.layout);
    spec.group = std::min(spec.group, plan.groups - 1);
  }
  if (layer.kind == LayerKind::complex_view) {
    // One device must be able to view it as complex.
    Layout& layout = layer.parameters[0].layout;
    layout = {layout.shape, {2, 1}, layout.offset / 2 * 2};
  }
  const bool is_wide = layer.dtype == Dtype::float64 || layer.dtype == Dtype::complex64;
  const bool may_differ =
      layer.dtype && (is_wide ? has_free_shape(layer.kind) : contains(compute_dtypes, *layer.dtype));
  if (!may_differ || layer.dtype == plan.dtype || layer.kind == LayerKind::complex_view) layer.dtype.reset();
  layer.chained = layer.chained && takes_input(layer.kind) && index > 0;
  if (layer.kind != LayerKind::token_embedding || layer.padding_idx >= plan.vocabulary) layer.padding_idx.reset();
  conform_tie(plan, index);
}

inline void conform_recipe(TrainingCase& plan) {
  const bool has_16_bits =
      std::ranges::any_of(plan.layers, [&](const Layer& layer) { return item_size(dtype_in(plan, layer)) == 2; });
  // Adam's moments in 16 bits underflow, and what happens then is each implementation's own affair.
  if (!has_16_bits || plan.optimizer != Optimizer::sgd) plan.master_weights = true;
  if (plan.optimizer == Optimizer::sgd) {
    plan.epsilon = TrainingCase{}.epsilon;
  } else {
    plan.momentum = 0;
  }
  for (auto* dtype : {&plan.accumulation_dtype, &plan.communication_dtype}) {
    if (*dtype && !contains(compute_dtypes, **dtype)) dtype->reset();
  }
  if (plan.scaling) conform(*plan.scaling);
}

inline void conform_schedule(TrainingCase& plan) {
  if (plan.steps.empty()) plan.steps.emplace_back();
  if (plan.resume && (plan.resume->after_steps < 1 || plan.resume->after_steps >= std::ssize(plan.steps)))
    plan.resume.reset();
  if (plan.resume) {
    if (plan.resume->world_before >= plan.world) plan.resume->world_before.reset();
    if (plan.resume->world_after >= plan.world || plan.resume->world_before) plan.resume->world_after.reset();
  }
  for (int index = 0; Step& step : plan.steps) {
    if (step.micro_batches == plan.accumulation) step.micro_batches.reset();
    const int world = world_at(plan, index);
    const int window = window_at(plan, index++);
    std::erase_if(step.unused, [&](const Unused& unused) {
      return unused.layer >= std::ssize(plan.layers) || unused.rank >= world || unused.micro_batch >= window;
    });
    if (!step.spike) continue;
    step.spike->rank = std::min(step.spike->rank, world - 1);
    step.spike->micro_batch = std::min(step.spike->micro_batch, window - 1);
    // Only a loss scaler promises anything about a non-finite gradient.
    if (step.spike->tensor >= std::ssize(plan.layers) || (!plan.scaling && step.spike->kind != SpikeKind::huge))
      step.spike.reset();
  }
}

/// Only plain SGD takes a sparse gradient as it is, and adding a dense one to it makes it dense.
inline void conform_sparse(TrainingCase& plan) {
  const bool is_plain = plan.optimizer == Optimizer::sgd && plan.weight_decay == 0 && plan.clip == 0 && !plan.scaling &&
                        std::ranges::none_of(plan.steps, [](const Step& step) { return step.spike.has_value(); });
  for (int index = 0; Layer& layer : plan.layers) {
    const bool is_tied = std::ranges::count(plan.layers, index++, &Layer::tied_to) > 0 || layer.tied_to;
    if (!is_plain || is_tied || layer.kind != LayerKind::token_embedding || dtype_in(plan, layer) != Dtype::float32)
      layer.sparse = false;
  }
}

}  // namespace detail

/// After an edit: drops what no longer has a meaning, and fits the layouts to their shapes.
inline void conform(TrainingCase& plan) {
  if (!detail::contains(detail::compute_dtypes, plan.dtype)) plan.dtype = Dtype::float32;
  for (std::size_t index = 0; index < plan.layers.size(); ++index) detail::conform_layer(plan, index);
  detail::conform_recipe(plan);
  detail::conform_schedule(plan);
  detail::conform_sparse(plan);
}

inline std::vector<Layout*> layouts_of(TrainingCase& plan) {
  std::vector<Layout*> layouts;
  for (Layer& layer : plan.layers) {
    for (ParameterSpec& spec : layer.parameters) layouts.push_back(&spec.layout);
  }
  return layouts;
}

inline LossScaling& scaling_of(TrainingCase& plan) { return plan.scaling ? *plan.scaling : plan.scaling.emplace(); }

}  // namespace stridecheck
