#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <stridecheck/layout/dice.hpp>
#include <stridecheck/training/conform.hpp>
#include <stridecheck/training/engine_spec.hpp>
#include <stridecheck/training/exactness.hpp>
#include <stridecheck/training/fit.hpp>
#include <string_view>
#include <utility>
#include <vector>

namespace stridecheck::detail {

/// Draws one training case. Every suite draws every dimension, and leans toward its own path.
class TrainingDraw {
 public:
  TrainingDraw(Dice& dice, std::shared_ptr<const EngineSpec> spec, std::string_view suite)
      : dice_(dice),
        subject_{std::move(spec)},
        spec_(*subject_.spec),
        suite_(suite),
        aims_at_exact_(dice.percent(70)) {}

  TrainingCase draw(int world) {
    for (;;) {
      plan_ = {.world = world, .seed = dice_.word(), .subject = subject_};
      draw_recipe();
      if (!spec_.pinned.empty()) pin_recipe();
      draw_model();
      draw_schedule();
      draw_mistake();
      conform(plan_);
      draw_options();
      fit(plan_);
      // Steps of SGD grow with the gradients, and must stay small where those grow with the weights.
      if (plan_.optimizer == Optimizer::sgd && gradients_depend_on_weights(plan_)) plan_.learning_rate /= 16;
      if (every_batch_trains_something(plan_)) return plan_;
    }
  }

 private:
  bool leaning(std::string_view suite, int there, int elsewhere) {
    return dice_.percent(suite == suite_ ? there : elsewhere);
  }

  std::optional<Dtype> maybe_one_of(const std::vector<Dtype>& dtypes, bool wanted) {
    return wanted && !dtypes.empty() ? std::optional(dice_.pick(dtypes)) : std::nullopt;
  }

  void draw_recipe() {
    plan_.dtype = maybe_one_of(spec_.compute_dtypes, leaning("loss-scaling", 70, 50)).value_or(Dtype::float32);
    plan_.accumulation_dtype = maybe_one_of(spec_.accumulation_dtypes, dice_.percent(25));
    plan_.communication_dtype = maybe_one_of(spec_.communication_dtypes, dice_.percent(25));
    plan_.master_weights = !(spec_.without_master_weights && dice_.percent(15));
    plan_.groups = dice_.pick({1, 1, 1, 2, 3});
    plan_.accumulation = aims_at_exact_ ? dice_.pick({1, 1, 2, 2, 4}) : dice_.between(1, 4);
    plan_.optimizer = aims_at_exact_ ? Optimizer::sgd : dice_.pick(spec_.optimizers);
    plan_.learning_rate = aims_at_exact_ ? dice_.pick({1.0, 1.0, 0.5, 0.25}) : dice_.pick({0.125, 0.03, 0.01});
    // With a small epsilon Adam hides a constant factor in the gradients.
    plan_.epsilon = dice_.pick({1e-8, 1.0});
    if (spec_.momentum_and_decay && leaning("checkpoint", 65, 35)) plan_.momentum = aims_at_exact_ ? 0.5 : 0.9;
    if (spec_.momentum_and_decay && dice_.percent(aims_at_exact_ ? 12 : 40))
      plan_.weight_decay = aims_at_exact_ ? 0.5 : 0.1;
    if (spec_.clips && !aims_at_exact_ && leaning("loss-scaling", 60, 35))
      plan_.clip = dice_.pick({0.5, 1.0, 8.0, 1000.0});
    if (spec_.scales_loss && leaning("loss-scaling", 100, plan_.dtype == Dtype::float16 ? 60 : 15)) {
      plan_.scaling = draw_scaling(dice_);
      if (dice_.percent(6)) plan_.scaling->initial = dice_.pick({0x1p16, 0x1p24});
    }
  }

  void pin_recipe() {
    if (spec_.pinned.contains("scaling")) plan_.scaling = draw_scaling(dice_);
    Json members = write_value(plan_);
    members.merge_patch(spec_.pinned);
    plan_ = read_value<TrainingCase>({members, "the pinned settings"});
    plan_.subject = subject_;
    if (plan_.scaling) plan_.scaling->initial = std::max(plan_.scaling->initial, plan_.scaling->minimum);
    if (plan_.optimizer != Optimizer::sgd) plan_.learning_rate = std::min(plan_.learning_rate, 0.125);
  }

  LayerKind draw_kind() {
    using enum LayerKind;
    if (leaning("embedding", 65, 8))
      return aims_at_exact_ || dice_.percent(60) ? dice_.pick({token_embedding, token_embedding, position_embedding})
                                                 : head;
    if (!aims_at_exact_ && dice_.percent(45)) return dice_.pick({norm, norm, attention, encoder, head});
    return dice_.pick({probe, probe, probe, probe, buffered_probe, complex_view, linear, linear, convolution});
  }

  Layer draw_layer(int awkward_percent, std::optional<int> frozen_group) {
    Layer layer{.kind = draw_kind(), .twice = dice_.percent(10), .chained = !aims_at_exact_ && dice_.percent(50)};
    if (layer.kind == LayerKind::complex_view && plan_.dtype != Dtype::float32 && !spec_.mixed_dtypes)
      layer.kind = LayerKind::probe;
    if (has_free_shape(layer.kind)) layer.parameters = {{Layout::contiguous(draw_parameter_shape(dice_))}};
    // Real models repeat a layer, and gradients of one size can be taken for each other with no error.
    if (!plan_.layers.empty() && dice_.percent(25)) {
      layer.kind = plan_.layers.back().kind;
      layer.parameters = {{Layout::contiguous(plan_.layers.back().parameters[0].layout.shape)}};
    }
    if (spec_.mixed_dtypes && dice_.percent(15)) {
      layer.dtype = maybe_one_of(spec_.compute_dtypes, dice_.percent(40))
                        .value_or(dice_.pick({Dtype::float32, Dtype::float64, Dtype::complex64}));
    }
    if (dice_.percent(30)) layer.padding_idx = dice_.between<std::int64_t>(0, plan_.vocabulary - 1);
    layer.sparse = spec_.sparse_gradients && dice_.percent(40);
    if (!plan_.layers.empty() && leaning("embedding", 35, 15)) tie(layer);
    fill_in_parameters(plan_, layer);
    for (ParameterSpec& spec : layer.parameters) {
      spec.layout = draw_eager_layout(dice_, spec.layout.shape, awkward_percent);
      spec.group = dice_.between(0, plan_.groups - 1);
      spec.frozen = spec.group == frozen_group || dice_.percent(8);
    }
    return layer;
  }

  // A head may share an embedding's table. Any other layer shares with its like.
  void tie(Layer& layer) {
    layer.tied_to = dice_.between(0, static_cast<int>(plan_.layers.size()) - 1);
    const Layer& owner = plan_.layers[static_cast<std::size_t>(*layer.tied_to)];
    layer.kind = owner.kind == LayerKind::token_embedding && !aims_at_exact_ ? LayerKind::head : owner.kind;
    layer.dtype = owner.dtype;
    layer.parameters = {{Layout::contiguous(owner.parameters[0].layout.shape)}};
  }

  void draw_model() {
    plan_.width = dice_.pick<std::int64_t>({1, 2, 3, 3, 4, 5, 8});
    plan_.tokens = dice_.between(1, aims_at_exact_ ? 3 : 4);
    plan_.vocabulary = dice_.between(1, 9);
    plan_.positions = plan_.tokens + dice_.between(0, 3);
    plan_.ranks_start_apart = dice_.percent(30);
    const int awkward_percent = leaning("sharding", 70, 35) ? 40 : 0;
    const auto frozen_group =
        plan_.groups > 1 && dice_.percent(20) ? std::optional(dice_.between(0, plan_.groups - 1)) : std::nullopt;
    for (int count = dice_.between(1, 4); count > 0; --count)
      plan_.layers.push_back(draw_layer(awkward_percent, frozen_group));
  }

  Step draw_step(bool leaves_out, bool sets_windows) {
    const auto any_layer = [&] { return dice_.between(0, static_cast<int>(plan_.layers.size()) - 1); };
    Step step;
    if (sets_windows && dice_.percent(50)) step.micro_batches = dice_.between(1, 4);
    const int window = step.micro_batches.value_or(plan_.accumulation);
    for (int count = leaves_out ? dice_.between(0, 2) : 0; count > 0; --count) {
      Unused& unused = step.unused.emplace_back(Unused{any_layer()});
      if (dice_.percent(45)) unused.rank = dice_.between(0, plan_.world - 1);
      if (dice_.percent(45)) unused.micro_batch = dice_.between(0, window - 1);
    }
    if (leaves_out && dice_.percent(20)) {
      step.unused.clear();
      const int first = any_layer();
      for (int rank = 0; rank < plan_.world; ++rank)
        step.unused.push_back({(first + rank) % static_cast<int>(plan_.layers.size()), rank});
    }
    const bool is_huge = !aims_at_exact_ && dice_.percent(4);
    if (is_huge || (plan_.scaling && dice_.percent(30))) {
      step.spike = {is_huge ? SpikeKind::huge : dice_.pick({SpikeKind::inf, SpikeKind::negative_inf, SpikeKind::nan}),
                    dice_.between(0, plan_.world - 1), any_layer(), dice_.between(0, 70), dice_.between(0, window - 1)};
    }
    return step;
  }

  void draw_schedule() {
    const bool resumes = !contains(spec_.lacks, Condition{"resume"}) && leaning("checkpoint", 100, 10);
    const bool leaves_out = plan_.layers.size() > 1 && dice_.percent(45);
    const bool sets_windows = dice_.percent(20);
    plan_.steps.resize(dice_.between<std::size_t>(resumes ? 2 : 1, plan_.scaling ? 6 : 4));
    for (Step& step : plan_.steps) step = draw_step(leaves_out, sets_windows);
    if (!resumes) return;
    plan_.resume = {dice_.between(1, static_cast<int>(plan_.steps.size()) - 1)};
    if (spec_.resumes_at_another_world && plan_.world > 1 && dice_.percent(40)) {
      (dice_.percent(50) ? plan_.resume->world_before : plan_.resume->world_after) = dice_.between(1, plan_.world - 1);
    }
  }

  std::int64_t draw_size() {
    const auto size_of = [&] { return dice_.pick(dice_.pick(plan_.layers).parameters).layout.size(); };
    const std::int64_t size = size_of();
    return std::max<std::int64_t>(1,
                                  dice_.pick({size - 1, size, size + 1, size / 2, size + size_of(), std::int64_t{1}}));
  }

  Json draw_option(const EngineOption& option) {
    if (option.name.ends_with("_size") && option.values.empty()) return draw_size();
    return option.values.empty() ? Json() : dice_.pick(option.values);
  }

  void draw_options() {
    const bool is_pinned = spec_.pinned.contains("engine");
    const auto pins = plan_.engine;
    plan_.engine.clear();
    for (const EngineOption& option : spec_.options) {
      Json value = pins.contains(option.name) ? pins.at(option.name) : Json();
      const bool is_drawn = is_pinned ? value == "auto" : option.is_path || leaning(option.suite, 80, 35);
      if (is_drawn) {
        const bool applies = option.needs.empty() || holds(option.needs, names_in(features_as_they_are(plan_)));
        value = applies ? draw_option(option) : Json();
      }
      if (!value.is_null() && !(option.is_path && value == option.values.front())) plan_.engine[option.name] = value;
    }
  }

  void draw_mistake() {
    plan_.wrong_input_dtype = dice_.percent(2);
    if (leaning("embedding", 3, 1)) plan_.stray_id = dice_.pick<std::int64_t>({-1, plan_.vocabulary, 1000});
    if (leaning("embedding", 3, 1)) {
      plan_.positions = plan_.tokens;
      plan_.tokens += dice_.between(1, 2);
    }
  }

  Dice& dice_;
  SubjectOfCase subject_;
  const EngineSpec& spec_;
  std::string_view suite_;
  bool aims_at_exact_;
  TrainingCase plan_;
};

}  // namespace stridecheck::detail
