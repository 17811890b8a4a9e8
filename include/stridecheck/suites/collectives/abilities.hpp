#pragma once

// Keeps a collectives case within what its subject can do.

#include <algorithm>
#include <optional>
#include <stridecheck/layout/record.hpp>
#include <stridecheck/search/condition.hpp>
#include <stridecheck/suites/collectives/features.hpp>
#include <stridecheck/suites/collectives/spec.hpp>
#include <stridecheck/support/choices.hpp>
#include <stridecheck/support/error.hpp>
#include <string>
#include <vector>

namespace stridecheck::detail {

inline Json declared_in_cpp(const Abilities& abilities) { return {{"collectives", write_value(abilities)}}; }

/// A subject is in C++ or in Python, and the Python worker has neither timing nor kernels.
inline bool has_cpp_ranks(const Json& declared) { return declared.contains("collectives"); }

inline Abilities read_abilities(const Json& declared) {
  if (has_cpp_ranks(declared)) return read_value<Abilities>({declared["collectives"], "spec"});
  Abilities abilities;
  if (declared.contains("python_collectives")) abilities = read_value<Abilities>({declared["python_collectives"], ""});
  abilities.spec.lacks = timing_names(CollectiveCase{.timing = {true, true, true, true, 0}});
  return abilities;
}

/// Repairs away what the subject lacks, and draws its settings.
inline void restrict_to(const CollectiveSpec& spec, Choices& choices, CollectiveCase& call) {
  auto features = spec.lacks.empty() ? std::vector<Feature<CollectiveCase>>() : collective_features(call);
  for (const std::string& lacking : spec.lacks) {
    const auto feature = std::ranges::find(features, lacking, &Feature<CollectiveCase>::name);
    if (feature == features.end()) continue;
    feature->repair(call);
    features = collective_features(call);
  }
  for (const auto& [setting, values] : spec.settings) {
    if (!values.empty() && choices.percent(30)) call.settings[setting] = choices.pick(values);
  }
}

inline void require_known_features(const CollectiveSpec& spec) {
  for (const std::string& lacking : spec.lacks)
    require_known_features({lacking}, every_collective_feature(spec), "what the subject's spec lacks");
}

inline std::optional<std::string> first_lacking(const Abilities& abilities, const CollectiveCase& call) {
  const Sequence::Mode mode = call.sequence.mode;
  if (!call.outsiders.empty() && !abilities.spec.sub_groups) return "sub_group";
  if (abilities.spec.lacks.empty() && mode == Sequence::Mode::blocking) return std::nullopt;
  const auto& able = mode == Sequence::Mode::coalesced ? abilities.coalesced : abilities.asynchronous;
  for (const CollectiveCase& each : calls_of(call)) {
    if (mode != Sequence::Mode::blocking && !contains(able, each.operation))
      return cat(name_in_list(mode), ' ', name(each.operation));
    for (const auto& feature : collective_features(each)) {
      if (contains(abilities.spec.lacks, feature.name)) return feature.name;
    }
  }
  return std::nullopt;
}

inline void require_within(const Abilities& abilities, const CollectiveCase& call) {
  const CollectiveSpec& spec = abilities.spec;
  if (const auto feature = first_lacking(abilities, call))
    throw BeyondSubject(cat("the case has ", *feature, ", which this subject lacks; choose another subject"));
  for (const auto& [setting, value] : call.settings) {
    std::vector<std::string> names;
    for (const auto& own : spec.settings) names.push_back(own.first);
    if (!contains(names, setting)) throw BeyondSubject("at case.settings: " + unknown_name("setting", setting, names));
    if (!contains(spec.settings.at(setting), value))
      throw BeyondSubject("at case.settings: " + unknown_name(setting, value, spec.settings.at(setting)));
  }
}

}  // namespace stridecheck::detail
