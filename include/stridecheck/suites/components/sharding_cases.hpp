#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <stridecheck/suites/components/component_cases.hpp>
#include <stridecheck/suites/components/sharding_case.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace stridecheck::detail {

struct ShardingCases : ComponentCases<ShardingCases, ShardingCase> {
  static constexpr std::string_view name = "shard_and_gather";

  static Case draw(Choices& choices, const DrawRequest& request) {
    Case drawn{request.world, choices.word(), draw_dtype(choices), {}, choices.pick({1, 2, 4, 8, 16})};
    for (int count = choices.between(1, 6); count > 0; --count) {
      drawn.parameters.push_back(draw_eager_layout(
          choices, choices.percent(1) ? draw_large_shape(choices, 1 << 16) : draw_small_shape(choices), 40));
    }
    normalise(drawn);
    return drawn;
  }

  static std::vector<ShrinkPass<Case>> shrink_passes(const Case& drawn) {
    ShrinkList<Case> shrinks(drawn, normalise_case);
    shrinks.begin_pass("items");
    shrinks.offer_removals(&Case::parameters);
    shrinks.offer_fewer_ranks();
    shrinks.begin_pass("alignment");
    shrinks.offer_lower(&Case::aligned_elements, 1);
    offer_simpler_layouts(shrinks, drawn);
    shrinks.offer_plain_seed();
    return shrinks.take();
  }

  static std::vector<Feature<Case>> features(const Case& drawn) {
    FeatureList<Case> features;
    add_layout_features(features, drawn);
    add_dtype_features(features, drawn);
    add_size_features(features, drawn);
    features.add(drawn.aligned_elements > 1, "alignment", [](Case& c) { c.aligned_elements = 1; });
    return features.take(normalise_case);
  }

  static std::vector<std::string> describe(const Case& drawn) {
    std::vector<std::string> lines{heading(drawn, {"world", "seed", "dtype", "parameters"})};
    list_layouts(lines, "parameter", drawn.parameters);
    return lines;
  }
};

}  // namespace stridecheck::detail
