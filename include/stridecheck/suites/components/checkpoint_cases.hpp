#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <stridecheck/suites/components/checkpoint_case.hpp>
#include <stridecheck/suites/components/component_cases.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace stridecheck::detail {

struct CheckpointCases : ComponentCases<CheckpointCases, CheckpointCase> {
  static constexpr std::string_view name = "save_and_load";

  static Case draw(Choices& choices, const DrawRequest& request) {
    Case drawn{request.world, choices.word(), draw_dtype(choices),
               std::vector<Layout>(choices.between<std::size_t>(1, 4))};
    for (Layout& layout : drawn.tensors) layout = draw_eager_layout(choices, draw_small_shape(choices), 40);
    if (choices.percent(70))
      (choices.percent(50) ? drawn.world_before : drawn.world_after) = choices.between(1, request.world);
    normalise(drawn);
    return drawn;
  }

  static std::vector<ShrinkPass<Case>> shrink_passes(const Case& drawn) {
    return smaller_lists(drawn, &Case::tensors, normalise_case);
  }

  static std::vector<Feature<Case>> features(const Case& drawn) {
    FeatureList<Case> features;
    add_layout_features(features, drawn);
    add_dtype_features(features, drawn);
    add_size_features(features, drawn);
    features.add(drawn.world_before.has_value(), "more_ranks", [](Case& c) { c.world_before.reset(); });
    features.add(drawn.world_after.has_value(), "fewer_ranks", [](Case& c) { c.world_after.reset(); });
    return features.take(normalise_case);
  }

  static std::vector<std::string> describe(const Case& drawn) {
    std::vector<std::string> lines{heading(drawn, {"world", "seed", "dtype", "tensors"})};
    list_layouts(lines, "tensor", drawn.tensors);
    return lines;
  }
};

}  // namespace stridecheck::detail
