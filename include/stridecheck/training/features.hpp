#pragma once

#include <algorithm>
#include <cstddef>
#include <stridecheck/search/edit_list.hpp>
#include <stridecheck/training/conform.hpp>
#include <stridecheck/training/engine_spec.hpp>
#include <stridecheck/training/exactness.hpp>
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
  add("sparse", [](const Layer& layer) { return layer.sparse; }, [](Layer& layer) { layer.sparse = false; });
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

/// Their repairs enlarge a case. Without them a fault of padding would seem to need nothing, and steer all else away.
inline void add_padding_features(TrainingFeatures& features, const TrainingCase& plan) {
  const auto add = [&](std::string_view name, auto is_so, auto grown) {
    const auto has = [is_so](const TrainingCase& c, const Layer& layer) {
      return std::ranges::any_of(layer.parameters,
                                 [&](const ParameterSpec& spec) { return is_so(spec.layout.size(), c.world); });
    };
    add_for_each(features, plan, name, layers_in, has, [grown](TrainingCase& c, Layer& layer) {
      if (!has_free_shape(layer.kind)) {
        c.width = grown(c.width, c.world);
        return;
      }
      Layout& layout = layer.parameters[0].layout;
      Shape shape = layout.shape.empty() ? Shape{1} : layout.shape;
      shape.back() = grown(shape.back(), c.world);
      layout = refit(layout, shape);
    });
  };
  add(
      "indivisible", [](std::int64_t size, int world) { return size % world != 0; },
      [](std::int64_t size, int world) { return (size + world - 1) / world * world; });
  add(
      "smaller_than_world", [](std::int64_t size, int world) { return size > 0 && size < world; },
      [](std::int64_t /*size*/, int world) { return std::int64_t{world} + 1; });
}

inline void add_recipe_features(TrainingFeatures& features, const TrainingCase& plan) {
  using Case = TrainingCase;
  // Families and their members, so that a fault of the whole family is one finding.
  features.add(plan.dtype != Dtype::float32, "half_precision", [](Case& c) { c.dtype = Dtype::float32; });
  features.add(plan.dtype != Dtype::float32, name(plan.dtype),
               [](Case& c) { c.dtype = c.dtype == Dtype::float16 ? Dtype::bfloat16 : Dtype::float16; });
  features.add(plan.optimizer != Optimizer::sgd, "adaptive", [](Case& c) { c.optimizer = Optimizer::sgd; });
  features.add(plan.optimizer != Optimizer::sgd, name_in_list(plan.optimizer),
               [](Case& c) { c.optimizer = c.optimizer == Optimizer::adam ? Optimizer::adamw : Optimizer::adam; });
  features.add(plan.ranks_start_apart, "ranks_start_apart", [](Case& c) { c.ranks_start_apart = false; });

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
  features.add(plan.scaling && !(is_power_of_two(plan.scaling->initial) && is_power_of_two(plan.scaling->minimum)),
               "odd_scale", [](Case& c) {
                 for (double* scale : {&c.scaling->initial, &c.scaling->minimum})
                   *scale = std::exp2(std::floor(std::log2(*scale)));
               });
}

inline std::string option_feature(const std::string& option, const Json& value) {
  return option + "=" + (value.is_string() ? value.get<std::string>() : value.dump());
}

/// Its repairs choose each other path in turn.
inline Feature<TrainingCase> path_feature(const TrainingCase& plan, const EngineOption& option) {
  const Json chosen = plan.option(option.name, option.values.at(0));
  const auto at = static_cast<std::size_t>(std::ranges::find(option.values, chosen) - option.values.begin());
  Feature<TrainingCase> feature{option_feature(option.name, chosen), {}};
  for (std::size_t step = 1; step < std::max<std::size_t>(option.values.size(), 2); ++step) {
    const std::size_t next = (at + step) % option.values.size();
    (step == 1 ? feature.repair : feature.other_repairs.emplace_back()) =
        [key = option.name, value = Json(option.values[next]), next](TrainingCase& c) {
          c.engine[key] = value;
          if (next == 0) c.engine.erase(key);
        };
  }
  return feature;
}

inline void add_option_features(TrainingFeatures& features, const TrainingCase& plan) {
  auto others = plan.engine;
  for (const EngineOption& option : spec_of(plan).options) {
    if (!option.is_path) continue;
    features.add(path_feature(plan, option));
    others.erase(option.name);
  }
  for (const auto& [option, value] : others)
    features.add(true, value == true || value.is_number() ? option : option_feature(option, value),
                 [key = option](TrainingCase& c) { c.engine.erase(key); });
}

/// Every rank leaves out something of its own, as when ranks route their data to different experts.
inline bool is_routed(const TrainingCase& plan, const Step& step) {
  for (int rank = 0; rank < plan.world; ++rank) {
    if (std::ranges::count(step.unused, rank, &Unused::rank) == 0) return false;
  }
  return true;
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
  add(
      "unused", [](const Case& /*c*/, const Step& step) { return !step.unused.empty(); },
      [](Case& /*c*/, Step& step) { step.unused.clear(); });
  const auto names = [](const Step& step, std::optional<int> Unused::* part) {
    return std::ranges::any_of(step.unused, [&](const Unused& unused) { return (unused.*part).has_value(); });
  };
  const auto forget = [](std::optional<int> Unused::* part) {
    return [part](Case& /*c*/, Step& step) {
      for (Unused& unused : step.unused) (unused.*part).reset();
    };
  };
  add(
      "unused_by_micro_batch",
      [names](const Case& /*c*/, const Step& step) { return names(step, &Unused::micro_batch); },
      forget(&Unused::micro_batch));
  // Two features, since ranks that do as much as each other fail in other ways than ranks that do not.
  add(
      "unused_by_rank",
      [names](const Case& c, const Step& step) { return names(step, &Unused::rank) && !is_routed(c, step); },
      forget(&Unused::rank));
  add("routed", is_routed, [](Case& /*c*/, Step& step) {
    std::erase_if(step.unused, [](const Unused& unused) { return unused.rank > 0; });
    for (Unused& unused : step.unused) unused.rank.reset();
  });
  features.add(plan.resume.has_value(), "resume", [](Case& c) { c.resume.reset(); });
  features.add(plan.resume && (plan.resume->world_before || plan.resume->world_after), "another_world",
               [](Case& c) { c.resume = {c.resume->after_steps}; });
  features.add(plan.wrong_input_dtype, "wrong_input_dtype", [](Case& c) { c.wrong_input_dtype = false; });
  features.add(plan.stray_id.has_value(), "stray_id", [](Case& c) { c.stray_id.reset(); });
  features.add(plan.tokens > plan.positions, "long_sequence", [](Case& c) { c.tokens = c.positions; });
}

/// Their repairs do not ask what the engine can do.
inline std::vector<Feature<TrainingCase>> features_as_they_are(const TrainingCase& plan) {
  TrainingFeatures features;
  add_schedule_features(features, plan);
  add_recipe_features(features, plan);
  add_option_features(features, plan);
  add_layer_features(features, plan);
  add_padding_features(features, plan);
  add_layout_features(features, plan);
  return features.take();
}

}  // namespace stridecheck::detail
