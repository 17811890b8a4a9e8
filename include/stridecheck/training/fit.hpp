#pragma once

#include <algorithm>
#include <memory>
#include <stridecheck/search/condition.hpp>
#include <stridecheck/training/engine_spec.hpp>
#include <stridecheck/training/features.hpp>
#include <string>
#include <utility>
#include <vector>

// Keeps a training case within what its engine can do.
namespace stridecheck::detail {

/// `declared` holds "engine" and "resumes". All that the spec does not claim joins its `lacks`.
inline std::shared_ptr<const EngineSpec> read_spec(const Json& declared) {
  auto spec = read_value<EngineSpec>({declared.at("engine"), "the engine's spec"});
  const auto require = [&](bool has, Condition lacked) {
    if (!has) spec.lacks.push_back(std::move(lacked));
  };
  require(contains(spec.compute_dtypes, Dtype::float16) || contains(spec.compute_dtypes, Dtype::bfloat16),
          {"half_precision"});
  require(contains(spec.optimizers, Optimizer::adam) || contains(spec.optimizers, Optimizer::adamw), {"adaptive"});
  for (const Dtype dtype : {Dtype::float16, Dtype::bfloat16})
    require(contains(spec.compute_dtypes, dtype), {std::string(name(dtype))});
  for (const Optimizer optimizer : {Optimizer::adam, Optimizer::adamw})
    require(contains(spec.optimizers, optimizer), {std::string(name_in_list(optimizer))});
  require(!spec.accumulation_dtypes.empty(), {"accumulation_dtype"});
  require(!spec.communication_dtypes.empty(), {"communication_dtype"});
  require(spec.momentum_and_decay, {"momentum|weight_decay"});
  require(spec.mixed_dtypes, {"mixed_dtypes"});
  require(spec.mixed_dtypes, {"complex_view", "half_precision"});
  require(spec.without_master_weights, {"no_master_weights"});
  require(spec.clips, {"clipping"});
  require(spec.scales_loss, {"loss_scaling"});
  require(spec.sparse_gradients, {"sparse"});
  require(declared.at("resumes"), {"resume"});
  require(spec.resumes_at_another_world, {"another_world"});
  return std::make_shared<const EngineSpec>(std::move(spec));
}

inline std::vector<std::string> names_in(const std::vector<Feature<TrainingCase>>& features) {
  std::vector<std::string> names(features.size());
  std::ranges::transform(features, names.begin(), &Feature<TrainingCase>::name);
  return names;
}

/// Repairs the first term of each thing that the engine lacks. Returns the last such thing, or nothing if it fitted.
inline Condition fit(TrainingCase& plan) {
  constexpr int most_repairs = 16;
  const auto& lacks = spec_of(plan).lacks;
  Condition lacked;
  for (int repairs = 0; repairs < most_repairs; ++repairs) {
    const auto features = features_as_they_are(plan);
    const auto names = names_in(features);
    const auto held = std::ranges::find_if(lacks, [&](const Condition& each) { return holds(each, names); });
    if (held == lacks.end()) return lacked;
    lacked = *held;
    const auto first = std::ranges::find_if(
        features, [&](const auto& feature) { return !lacked.empty() && names_feature(lacked[0], feature.name); });
    if (first == features.end()) break;
    first->repair(plan);
  }
  throw Error(cat("the engine's spec lacks ", bracketed(lacked), ", which no repair removes; begin it with a feature"));
}

inline std::vector<Feature<TrainingCase>> training_features(const TrainingCase& plan) {
  const auto then_fit = [](std::function<void(TrainingCase&)>& repair) {
    repair = [edit = std::move(repair)](TrainingCase& c) {
      edit(c);
      fit(c);
      // A repair may leave a batch with nothing to train, as when it removes a tie.
      if (every_batch_trains_something(c)) return;
      for (Step& step : c.steps) step.unused.clear();
    };
  };
  auto features = features_as_they_are(plan);
  for (auto& feature : features) {
    then_fit(feature.repair);
    std::ranges::for_each(feature.other_repairs, then_fit);
  }
  return features;
}

/// Takes a value as people write it: in any letter case, and `1e3` for a whole number.
inline Json option_value(const EngineOption& option, const Field& field) {
  const Json sample = option.values.empty() ? Json() : option.values.front();
  if (option.name.ends_with("_size")) return field.integer<std::int64_t>(0, std::int64_t{1} << 53);
  if (sample.is_null()) return field.json();
  if (sample.is_boolean()) return field.boolean();
  if (sample.is_number() && !option.is_path) {
    const double number = field.number();
    return number == std::floor(number) && std::abs(number) < 0x1p53 ? Json(static_cast<std::int64_t>(number))
                                                                     : Json(number);
  }
  const auto same = std::ranges::find_if(option.values, [&](const Json& value) {
    return value == field.json() || (field.json().is_string() && value == lowercase(field.text()));
  });
  if (same == option.values.end()) field.fail("expected one of " + compact_text(option.values));
  return *same;
}

/// Gives a case from a file to an engine. One that the engine cannot run as written would test something else.
inline void bind(TrainingCase& plan, std::shared_ptr<const EngineSpec> spec) {
  const auto& options = spec->options;
  std::vector<std::string_view> valid(options.size());
  std::ranges::transform(options, valid.begin(),
                         [](const EngineOption& option) { return std::string_view(option.name); });
  const auto as_written = plan.engine;
  plan.engine.clear();
  for (const auto& [key, written] : as_written) {
    const auto option = std::ranges::find(options, lowercase(key), &EngineOption::name);
    if (option == options.end()) throw BeyondSubject("at case.engine: " + unknown_name("option", key, valid));
    Json value = option_value(*option, {written, "case.engine." + key});
    if (!option->is_path || value != option->values.front()) plan.engine[option->name] = std::move(value);
  }
  plan.subject.spec = std::move(spec);
  if (const Condition lacked = fit(plan); !lacked.empty()) {
    throw BeyondSubject(cat("the subject cannot run a case with ", join(lacked, " and "),
                            "; change the case, or choose another subject"));
  }
}

}  // namespace stridecheck::detail
