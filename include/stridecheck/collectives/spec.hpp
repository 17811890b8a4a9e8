#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <stridecheck/collectives/case.hpp>
#include <stridecheck/collectives/concepts.hpp>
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
  bool sub_groups = false;  ///< One more subject may be made in each rank, for each sub-group that the rank is in.

  static void members(auto& self, auto& visit) {
    visit("lacks", self.lacks);
    visit("settings", self.settings);
    visit("sub_groups", self.sub_groups);
  }
};

namespace detail {

/// A subject's spec, with what its members show.
struct Abilities {
  CollectiveSpec spec{};
  std::vector<Operation> coalesced{};
  std::vector<Operation> asynchronous{};

  static void members(auto& self, auto& visit) {
    visit("spec", self.spec);
    visit("coalesced", self.coalesced);
    visit("asynchronous", self.asynchronous);
  }
};

template <class S>
Abilities abilities_of() {
  Abilities abilities;
  if constexpr (requires { CollectiveSpec(S::spec()); }) abilities.spec = S::spec();
  if (HasAllReduceCoalesced<S>) abilities.coalesced.push_back(Operation::all_reduce);
  if (HasAllGatherCoalesced<S>) abilities.coalesced.push_back(Operation::all_gather_into_tensor);
  if (HasReduceScatterCoalesced<S>) abilities.coalesced.push_back(Operation::reduce_scatter_tensor);
  for (std::size_t i = 0; i < operation_names.size() && StartsCalls<S>; ++i) {
    if (operations_of<S>[i]) abilities.asynchronous.push_back(static_cast<Operation>(i));
  }
  return abilities;
}

/// The other subjects are in Python, whose worker has neither timing nor kernels.
inline bool has_cpp_ranks(const Json& declared) { return declared.contains("collectives"); }

inline Abilities read_abilities(const Json& declared) {
  if (has_cpp_ranks(declared)) return read_value<Abilities>({declared["collectives"], "spec"});
  Abilities abilities;
  if (declared.contains("python_collectives")) abilities = read_value<Abilities>({declared["python_collectives"], ""});
  abilities.spec.lacks = timing_names(CollectiveCase{.timing = {true, true, true, true, 0}});
  return abilities;
}

inline void fit_to(const CollectiveSpec& spec, Dice& dice, CollectiveCase& call) {
  auto features = spec.lacks.empty() ? std::vector<Feature<CollectiveCase>>() : CollectiveFeatures::of(call);
  for (const std::string& lacking : spec.lacks) {
    const auto feature = std::ranges::find(features, lacking, &Feature<CollectiveCase>::name);
    if (feature == features.end()) continue;
    feature->repair(call);
    features = CollectiveFeatures::of(call);
  }
  for (const auto& [setting, values] : spec.settings) {
    if (!values.empty() && dice.percent(30)) call.settings[setting] = dice.pick(values);
  }
}

inline std::optional<std::string> first_lacking(const Abilities& abilities, const CollectiveCase& call) {
  const Sequence::Mode mode = call.sequence.mode;
  if (!call.outsiders.empty() && !abilities.spec.sub_groups) return "sub_group";
  if (abilities.spec.lacks.empty() && mode == Sequence::Mode::blocking) return std::nullopt;
  const auto& able = mode == Sequence::Mode::coalesced ? abilities.coalesced : abilities.asynchronous;
  for (const CollectiveCase& each : calls_of(call)) {
    if (mode != Sequence::Mode::blocking && !contains(able, each.operation))
      return cat(name_in_list(mode), ' ', name(each.operation));
    for (const auto& feature : CollectiveFeatures::of(each)) {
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

}  // namespace detail
}  // namespace stridecheck
