#pragma once

#include <map>
#include <optional>
#include <stridecheck/collectives/case.hpp>
#include <stridecheck/collectives/features.hpp>
#include <stridecheck/layout/dice.hpp>
#include <stridecheck/layout/record.hpp>
#include <stridecheck/support/error.hpp>
#include <string>
#include <vector>

namespace stridecheck {

/// What a subject of the collectives suite can be asked.
struct CollectiveSpec {
  std::vector<std::string> lacks{};  ///< Features that its interface cannot express. They are repaired away.
  /// Its own ways to make a call, none of which may change the result, with their values other than the plain one.
  std::map<std::string, std::vector<std::string>> settings{};

  static void members(auto& self, auto& visit) {
    visit("lacks", self.lacks);
    visit("settings", self.settings);
  }
};

namespace detail {

/// A subject that declares nothing is in Python, whose worker has neither timing nor kernels.
inline bool has_cpp_ranks(const Json& declared) { return declared.contains("collectives"); }

inline CollectiveSpec collective_spec(const Json& declared) {
  if (has_cpp_ranks(declared)) return read_value<CollectiveSpec>({declared["collectives"], "spec"});
  return {.lacks = timing_names(CollectiveCase{.timing = {true, true, true, true, 0}})};
}

inline void fit_to(const CollectiveSpec& spec, Dice& dice, CollectiveCase& call) {
  for (const std::string& lacking : spec.lacks) {
    for (const auto& feature : CollectiveFeatures::of(call)) {
      if (feature.name == lacking) feature.repair(call);
    }
  }
  for (const auto& [setting, values] : spec.settings) {
    if (!values.empty() && dice.percent(30)) call.settings[setting] = dice.pick(values);
  }
}

inline std::optional<std::string> first_lacking(const CollectiveSpec& spec, const CollectiveCase& call) {
  if (spec.lacks.empty()) return std::nullopt;
  for (const auto& feature : CollectiveFeatures::of(call)) {
    if (contains(spec.lacks, feature.name)) return feature.name;
  }
  return std::nullopt;
}

inline void require_within(const CollectiveSpec& spec, const CollectiveCase& call) {
  if (const auto feature = first_lacking(spec, call))
    throw BeyondSubject(cat("the case has ", *feature, ", which this subject lacks; choose another subject"));
  for (const auto& [setting, value] : call.settings) {
    std::vector<std::string> names;
    for (const auto& own : spec.settings) names.push_back(own.first);
    if (!contains(names, setting)) throw BeyondSubject("at case.settings: " + unknown_name("setting", setting, names));
    if (!contains(spec.settings.at(setting), value))
      throw BeyondSubject("at case.settings: " + unknown_name(setting, value, spec.settings.at(setting)));
  }
}

}  // namespace detail
}  // namespace stridecheck
