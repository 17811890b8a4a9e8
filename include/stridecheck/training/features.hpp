#pragma once

#include <algorithm>
#include <cstddef>
#include <stridecheck/search/edit_list.hpp>
#include <stridecheck/training/conform.hpp>
#include <string>
#include <vector>

// The features of a training case. Their names are stored in known lists.
namespace stridecheck::detail {

using TrainingFeatures = FeatureList<TrainingCase>;

/// Adds a feature that any of the items that `list(case)` returns may have. Its repair edits each one that has it.
template <class List, class Test, class Edit>
void add_for_each(TrainingFeatures& features, const TrainingCase& plan, std::string_view name, List list, Test test,
                  Edit edit) {
  features.add(std::ranges::any_of(list(plan), [&](const auto& item) { return test(plan, item); }), name,
               [=](TrainingCase& c) {
                 for (auto& item : list(c)) {
                   if (test(c, item)) edit(c, item);
                 }
               });
}

inline constexpr auto layers_in = [](auto& plan) -> auto& { return plan.layers; };
inline constexpr auto steps_in = [](auto& plan) -> auto& { return plan.steps; };

/// A probe with the shape and layout of one of the layer's parameters.
inline void reduce_to_probe(Layer& layer, std::size_t parameter) {
  const bool all_frozen = std::ranges::all_of(layer.parameters, &ParameterSpec::frozen);
  layer.kind = LayerKind::probe;
  layer.parameters = {layer.parameters[parameter]};
  layer.parameters[0].frozen = all_frozen;
}

inline void add_layer_features(TrainingFeatures& features, const TrainingCase& plan) {
  const auto add = [&](std::string_view name, auto test, auto edit) {
    add_for_each(
        features, plan, name, layers_in, [test](const TrainingCase& /*c*/, const Layer& layer) { return test(layer); },
        [edit](TrainingCase& /*c*/, Layer& layer) { edit(layer); });
  };
  for (const Layer& present : plan.layers) {
    const LayerKind kind = present.kind;
    if (kind == LayerKind::probe) continue;
    add(
        name_in_list(kind), [kind](const Layer& layer) { return layer.kind == kind; },
        [](Layer& layer) { reduce_to_probe(layer, 0); });
  }
  add(
      "mixed_dtypes", [](const Layer& layer) { return layer.dtype.has_value(); },
      [](Layer& layer) { layer.dtype.reset(); });
  add(
      "complex", [](const Layer& layer) { return layer.dtype == Dtype::complex64; },
      [](Layer& layer) { layer.dtype = Dtype::float64; });
  add(
      "tied", [](const Layer& layer) { return layer.tied_to.has_value(); },
      [](Layer& layer) { layer.tied_to.reset(); });
  add("used_twice", [](const Layer& layer) { return layer.twice; }, [](Layer& layer) { layer.twice = false; });
  add("chained", [](const Layer& layer) { return layer.chained; }, [](Layer& layer) { layer.chained = false; });
  add(
      "padding_idx", [](const Layer& layer) { return layer.padding_idx.has_value(); },
      [](Layer& layer) { layer.padding_idx.reset(); });
  add(
      "frozen", [](const Layer& layer) { return std::ranges::any_of(layer.parameters, &ParameterSpec::frozen); },
      [](Layer& layer) {
        for (ParameterSpec& spec : layer.parameters) spec.frozen = false;
      });
  const auto to_vector = [](Layer& layer) { layer.parameters[0].layout = Layout::contiguous({1}); };
  add("scalar", [](const Layer& layer) { return layer.parameters[0].layout.shape.empty(); }, to_vector);
  add("empty", [](const Layer& layer) { return layer.parameters[0].layout.size() == 0; }, to_vector);
}

inline void add_recipe_features(TrainingFeatures& features, const TrainingCase& plan) {
  using Case = TrainingCase;
  features.add(plan.dtype != Dtype::float32, name(plan.dtype), [](Case& c) { c.dtype = Dtype::float32; });
  features.add(plan.ranks_start_apart, "ranks_start_apart", [](Case& c) { c.ranks_start_apart = false; });
  features.add(plan.optimizer != Optimizer::sgd, name_in_list(plan.optimizer),
               [](Case& c) { c.optimizer = Optimizer::sgd; });
  features.add(plan.groups > 1, "groups", [](Case& c) { c.groups = 1; });
  features.add(plan.momentum > 0, "momentum", [](Case& c) { c.momentum = 0; });
  features.add(plan.weight_decay > 0, "weight_decay", [](Case& c) { c.weight_decay = 0; });
  features.add(plan.clip > 0, "clipping", [](Case& c) { c.clip = 0; });
  features.add(!plan.master_weights, "no_master_weights", [](Case& c) { c.master_weights = true; });
  features.add(plan.accumulation_dtype.has_value(), "accumulation_dtype",
               [](Case& c) { c.accumulation_dtype.reset(); });
  features.add(plan.communication_dtype.has_value(), "communication_dtype",
               [](Case& c) { c.communication_dtype.reset(); });
  features.add(plan.scaling.has_value(), "loss_scaling", [](Case& c) { c.scaling.reset(); });
  if (plan.scaling) add_scaling_features(features, *plan.scaling);
  for (const auto& [option, value] : plan.engine) {
    const bool names_value = !value.is_boolean() && !option.ends_with("_size");
    const std::string text = value.is_string() ? value.get<std::string>() : value.dump();
    features.add(true, names_value ? cat(option, '=', text) : option, [key = option](Case& c) { c.engine.erase(key); });
  }
}

inline void add_schedule_features(TrainingFeatures& features, const TrainingCase& plan) {
  using Case = TrainingCase;
  const auto add = [&](std::string_view name, auto test, auto edit) {
    add_for_each(features, plan, name, steps_in, test, edit);
  };
  const auto reset_window = [](Case& /*c*/, Step& step) { step.micro_batches.reset(); };
  const auto reset_spike = [](Case& /*c*/, Step& step) { step.spike.reset(); };
  features.add(plan.steps.size() > 1, "several_steps", [](Case& c) { c.steps.resize(1); });
  features.add(std::ranges::any_of(all_batches(plan), &Batch::micro_batch) || plan.accumulation > 1, "accumulation",
               [](Case& c) {
                 c.accumulation = 1;
                 for (Step& step : c.steps) {
                   step.micro_batches.reset();
                   std::erase_if(step.unused, [](const Unused& unused) { return unused.micro_batch > 0; });
                 }
               });
  add(
      "short_window",
      [](const Case& c, const Step& step) { return step.micro_batches.value_or(c.accumulation) < c.accumulation; },
      reset_window);
  add("long_window", [](const Case& c, const Step& step) { return step.micro_batches > c.accumulation; }, reset_window);
  add(
      "overflow", [](const Case& /*c*/, const Step& step) { return step.spike && step.spike->kind != SpikeKind::huge; },
      reset_spike);
  add(
      "huge_gradient",
      [](const Case& /*c*/, const Step& step) { return step.spike && step.spike->kind == SpikeKind::huge; },
      reset_spike);
  const auto add_unused = [&](std::string_view name, auto is_so) {
    add(
        name, [is_so](const Case& /*c*/, const Step& step) { return std::ranges::any_of(step.unused, is_so); },
        [is_so](Case& /*c*/, Step& step) { std::erase_if(step.unused, is_so); });
  };
  add_unused("unused", [](const Unused& /*unused*/) { return true; });
  add_unused("unused_by_rank", [](const Unused& unused) { return unused.rank.has_value(); });
  add_unused("unused_by_micro_batch", [](const Unused& unused) { return unused.micro_batch.has_value(); });
  features.add(plan.resume.has_value(), "resume", [](Case& c) { c.resume.reset(); });
  features.add(plan.resume && (plan.resume->world_before || plan.resume->world_after), "another_world",
               [](Case& c) { c.resume = {c.resume->after_steps}; });
  features.add(plan.wrong_input_dtype, "wrong_input_dtype", [](Case& c) { c.wrong_input_dtype = false; });
  features.add(plan.stray_id.has_value(), "stray_id", [](Case& c) { c.stray_id.reset(); });
  features.add(plan.tokens > plan.positions, "long_sequence", [](Case& c) { c.tokens = c.positions; });
}

inline std::vector<Feature<TrainingCase>> training_features(const TrainingCase& plan) {
  TrainingFeatures features;
  add_schedule_features(features, plan);
  add_recipe_features(features, plan);
  add_layer_features(features, plan);
  add_layout_features(features, plan);
  auto list = features.take();
  // A repair may leave a batch with nothing to train, as when it removes a tie.
  for (auto& feature : list) {
    feature.repair = [repair = std::move(feature.repair)](TrainingCase& c) {
      repair(c);
      if (every_batch_trains_something(c)) return;
      for (Step& step : c.steps) step.unused.clear();
    };
  }
  return list;
}

}  // namespace stridecheck::detail
