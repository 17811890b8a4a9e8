#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <stridecheck/suites/components/component_cases.hpp>
#include <stridecheck/suites/components/offload_case.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace stridecheck::detail {

struct OffloadCases : ComponentCases<OffloadCases, OffloadCase> {
  static constexpr std::string_view name = "round_trip";
  using Action = OffloadAction;

  static Case draw(Choices& choices, const DrawRequest& request) {
    Case drawn{request.world, choices.word(), choices.percent(50) ? choices.pick(compute_dtypes) : draw_dtype(choices)};
    std::map<int, Shape> stored;
    const auto add = [&](Action::Kind kind, int key) {
      // A buffer is reused most often for a tensor of the same shape.
      if (kind == Action::store && (!stored.contains(key) || choices.percent(40)))
        stored[key] = choices.percent(1) ? draw_large_shape(choices, 1 << 18) : draw_small_shape(choices);
      const Layout layout = choices.percent(45) ? draw_awkward_layout(choices, stored[key], drawn.dtype, Access::read)
                                                : Layout::contiguous(stored[key]);
      drawn.actions.push_back({kind, key, choices.pick({Tier::pageable, Tier::pinned, Tier::file}), layout});
    };
    for (int count = choices.between(1, 8); count > 0; --count) {
      const int key = choices.between(0, 2);
      add(stored.contains(key) ? choices.pick({Action::store, Action::accumulate, Action::accumulate, Action::load})
                               : Action::store,
          key);
    }
    for (int key = 0; key <= 2; ++key) {
      if (stored.contains(key)) add(Action::load, key);
    }
    if (request.device == Device::cuda) drawn.timing = draw_timing(choices, request.world);
    normalise(drawn);
    return drawn;
  }

  static std::vector<ShrinkPass<Case>> shrink_passes(const Case& drawn) {
    return smaller_lists(drawn, &Case::actions, normalise_case);
  }

  static std::optional<Case> steadied(const Case& drawn, Device device) {
    return device == Device::cuda ? std::optional(with_late_streams(drawn)) : std::nullopt;
  }

  static std::vector<Feature<Case>> features(const Case& drawn) {
    FeatureList<Case> features;
    add_layout_features(features, drawn);
    add_dtype_features(features, drawn);
    add_size_features(features, drawn);
    for (const Tier tier : {Tier::pinned, Tier::file}) {
      features.add(std::ranges::count(drawn.actions, tier, &Action::tier) > 0, name_in_list(tier), [tier](Case& c) {
        for (Action& action : c.actions) action.tier = action.tier == tier ? Tier::pageable : action.tier;
      });
    }
    features.add(accumulations(drawn) > 0, "accumulation", [](Case& c) {
      std::erase_if(c.actions, [](const Action& action) { return action.kind == Action::accumulate; });
    });
    add_timing_features(drawn, [&](auto... feature) { features.add(feature...); });
    Case apart = drawn;
    features.add(give_each_store_its_own_key(apart), "reused_key", give_each_store_its_own_key);
    return features.take(normalise_case);
  }

  static std::vector<std::string> describe(const Case& drawn) {
    std::vector<std::string> lines{heading(drawn, {"world", "seed", "dtype", "actions"})};
    for (const Action& action : drawn.actions) {
      const std::string where = action.kind == Action::store ? cat(" in ", name_in_list(action.tier)) : "";
      lines.push_back(cat(numbered("action", lines.size() - 1), "  ", name_in_list(action.kind), " key ", action.key,
                          where, ", ", action.layout));
    }
    return lines;
  }

  static std::int64_t accumulations(const Case& drawn) {
    return std::ranges::count(drawn.actions, Action::accumulate, &Action::kind);
  }

  /// Returns whether any key was stored twice.
  static bool give_each_store_its_own_key(Case& drawn) {
    std::map<int, int> renamed;
    int stores = 0;
    for (Action& action : drawn.actions) {
      if (action.kind == Action::store) renamed[action.key] = stores++;
      action.key = renamed[action.key];
    }
    return stores > std::ssize(renamed);
  }
};

}  // namespace stridecheck::detail
