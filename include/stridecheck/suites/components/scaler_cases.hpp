#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <stridecheck/suites/components/component_cases.hpp>
#include <stridecheck/suites/components/scaler_case.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace stridecheck::detail {

struct ScalerCases : ComponentCases<ScalerCases, ScalerCase> {
  static constexpr std::string_view name = "scaler";

  static Case draw(Choices& choices, const DrawRequest& request) {
    Case drawn{request.world, choices.word(), choices.pick({Dtype::float32, Dtype::float16}), draw_scaling(choices)};
    if (choices.percent(15)) drawn.scaling.initial = 0x1p16;
    if (choices.percent(35)) drawn.clip = choices.pick({0.5, 1.0, 8.0, 1000.0});
    drawn.gradients.resize(choices.between<std::size_t>(1, 3));
    for (Layout& layout : drawn.gradients) layout = draw_eager_layout(choices, draw_parameter_shape(choices), 30);
    drawn.steps.resize(choices.between<std::size_t>(1, 14));
    const int spike_percent = choices.pick({10, 30, 70});
    for (ScalerStep& step : drawn.steps) {
      step.restore = choices.percent(12);
      if (!choices.percent(spike_percent)) continue;
      step.spike = {choices.pick({SpikeKind::inf, SpikeKind::negative_inf, SpikeKind::nan, SpikeKind::huge}),
                    choices.between(0, request.world - 1), choices.between(0, 2), choices.between(0, 70)};
    }
    normalise(drawn);
    return drawn;
  }

  static std::vector<ShrinkPass<Case>> shrink_passes(const Case& drawn) {
    ShrinkList<Case> shrinks(drawn, normalise_case);
    shrinks.begin_pass("items");
    shrinks.offer_removals(&Case::steps);
    shrinks.offer_removals(&Case::gradients);
    shrinks.offer_fewer_ranks();
    shrinks.begin_pass("loss scaling");
    offer_plainer_scaling(shrinks, drawn.scaling);
    for (std::size_t i = 0; i < drawn.steps.size(); ++i) {
      shrinks.offer([&](Case& c) { c.steps[i].restore = false; });
      shrinks.offer([&](Case& c) { c.steps[i].spike.reset(); });
    }
    // A shorter window needs fewer steps, and neither shrinks without the other.
    if (drawn.scaling.growth_window > 2 && drawn.steps.size() > 1) {
      for (std::ptrdiff_t i = 0; i < std::ssize(drawn.steps); ++i) {
        shrinks.offer([&](Case& c) {
          c.scaling.growth_window = std::min(c.scaling.growth_window - 1, 3);
          c.steps.erase(c.steps.begin() + i);
        });
      }
    }
    offer_simpler_layouts(shrinks, drawn);
    shrinks.offer_plain_seed();
    return shrinks.take();
  }

  static std::vector<Feature<Case>> features(const Case& drawn) {
    FeatureList<Case> features;
    add_layout_features(features, drawn);
    add_scaling_features(features, drawn.scaling);
    features.add(drawn.dtype == Dtype::float16, "float16", [](Case& c) { c.dtype = Dtype::float32; });
    features.add(drawn.clip > 0, "clipping", [](Case& c) { c.clip = 0; });
    const auto add_for_steps = [&](std::string_view name, auto is_so, auto edit) {
      features.add(std::ranges::any_of(drawn.steps, is_so), name, [=](Case& c) {
        for (ScalerStep& step : c.steps) {
          if (is_so(step)) edit(step);
        }
      });
    };
    const auto no_spike = [](ScalerStep& step) { step.spike.reset(); };
    add_for_steps(
        "restore", [](const ScalerStep& step) { return step.restore; }, [](ScalerStep& step) { step.restore = false; });
    add_for_steps(
        "overflow", [](const ScalerStep& step) { return step.spike && step.spike->kind != SpikeKind::huge; }, no_spike);
    add_for_steps(
        "huge_gradient", [](const ScalerStep& step) { return step.spike && step.spike->kind == SpikeKind::huge; },
        no_spike);
    for (const SpikeKind kind : {SpikeKind::nan, SpikeKind::negative_inf}) {
      add_for_steps(
          name_in_list(kind), [kind](const ScalerStep& step) { return step.spike && step.spike->kind == kind; },
          [](ScalerStep& step) { step.spike->kind = SpikeKind::inf; });
    }
    return features.take(normalise_case);
  }

  static std::vector<std::string> describe(const Case& drawn) {
    std::vector<std::string> lines{cat(counted(drawn.steps.size(), "step"), " on ",
                                       heading(drawn, {"world", "seed", "dtype", "gradients", "steps"}))};
    list_layouts(lines, "gradient", drawn.gradients);
    for (std::size_t i = 0; i < drawn.steps.size(); ++i) {
      if (drawn.steps[i] != ScalerStep{})
        lines.push_back(cat(numbered("step", i + 1), "  ", settings_text(drawn.steps[i])));
    }
    return lines;
  }
};

}  // namespace stridecheck::detail
