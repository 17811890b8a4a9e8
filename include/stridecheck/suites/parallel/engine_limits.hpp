#pragma once

// Reads an engine's spec, and keeps a case within what the engine can do.

#include <memory>
#include <stridecheck/layout/record.hpp>
#include <stridecheck/search/lacks.hpp>
#include <stridecheck/suites/parallel/dimensions/table.hpp>
#include <string>
#include <utility>
#include <vector>

namespace stridecheck::detail {

inline std::vector<std::string> built_in_parallel_features() {
  std::vector<std::string> names;
  parallel_features({}, &names);
  return names;
}

/// Every name that a condition on this engine may use.
inline std::vector<std::string> every_parallel_feature(const ParallelSpec& spec) {
  std::vector<std::string> names = built_in_parallel_features();
  for (std::string& name : every_option_feature(spec.options)) names.push_back(std::move(name));
  return names;
}

/// The features that an engine has, with those that it need not name.
inline std::vector<std::string> features_had(const ParallelSpec& spec) {
  std::vector<std::string> had = spec.features;
  const auto add = [&](const std::vector<std::string>& names) { had.insert(had.end(), names.begin(), names.end()); };
  add({"micro_batches", "rows", "steps", "padded_heads"});
  for (const Axis axis : spec.axes) had.emplace_back(name(axis));
  if (contains(had, "block_variants")) add(block_variants());
  if (contains(had, "ep")) add({"experts"});
  if (contains(had, "experts")) add({"top_k", "idle_expert", "expert_overflow"});
  if (contains(had, "frozen")) add({"frozen_embedding", "frozen_stage"});
  if (contains(had, "loss_scaling")) add({"dynamic_scale", "growth", "hysteresis", "minimum_scale", "overflow"});
  return had;
}

/// The features that are never drawn for the engine.
inline std::vector<std::string> features_not_had(const ParallelSpec& spec) {
  std::vector<std::string> names = built_in_parallel_features();
  std::erase_if(names, [had = features_had(spec)](const std::string& name) { return contains(had, name); });
  return names;
}

/// The spec as it was declared. Throws for a name that is no feature.
inline ParallelSpec declared_parallel_spec(const Json& declared) {
  auto spec = read_value<ParallelSpec>({declared.at("engine"), "the engine's spec"});
  if (spec.axes.empty()) throw Error("the engine's spec has no axes; list those that it splits the work along");
  std::vector<std::string> declarable = built_in_parallel_features();
  declarable.emplace_back("block_variants");
  for (const std::string& feature : spec.features) {
    if (!contains(declarable, feature))
      throw Error("in the engine's spec: " + unknown_name("feature", feature, declarable));
  }
  const std::vector<std::string> features = every_parallel_feature(spec);
  for (const EngineOption& option : spec.options) require_well_formed(option, features);
  for (const Condition& lacked : spec.lacks) require_known_features(lacked, features, "what the engine's spec lacks");
  const bool resumes = declared.at("resumes");
  if (!resumes && contains(spec.features, "other_mesh"))
    throw Error("the engine's spec has other_mesh; give the engine save and load, or remove that feature");
  std::erase(spec.features, "resume");
  if (resumes) spec.features.emplace_back("resume");
  return spec;
}

/// `declared` holds the "engine" and whether it "resumes". All that the spec does not claim joins its `lacks`, and so
/// does each option where it has no effect.
inline std::shared_ptr<const ParallelSpec> read_parallel_spec(const Json& declared) {
  ParallelSpec spec = declared_parallel_spec(declared);
  std::vector<Condition> lacks;
  for (const std::string& name : features_not_had(spec)) lacks.push_back({name});
  lacks.insert(lacks.end(), spec.lacks.begin(), spec.lacks.end());
  for (const EngineOption& option : spec.options) {
    const std::string any_value = join(every_option_feature({option}), "|");
    for (const std::string& term : option.needs)
      lacks.push_back({any_value, term.starts_with('!') ? term.substr(1) : "!" + term});
  }
  spec.lacks = std::move(lacks);
  return std::make_shared<const ParallelSpec>(std::move(spec));
}

/// Returns the last thing that the engine lacks and the case had, or nothing if there was none.
inline Condition restrict_to_parallel_engine(ParallelCase& drawn) {
  if (!drawn.spec) return {};
  const auto features_of = [](const ParallelCase& each) { return parallel_features(each); };
  return repair_what_is_lacked(drawn, drawn.spec->lacks, features_of, normalise_parallel);
}

inline void normalise_for_parallel_engine(ParallelCase& drawn) {
  normalise_parallel(drawn);
  restrict_to_parallel_engine(drawn);
}

}  // namespace stridecheck::detail
