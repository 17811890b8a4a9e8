#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <stridecheck/layout/layout_json.hpp>
#include <stridecheck/search/layout_edits.hpp>
#include <stridecheck/suites/training/scaling.hpp>
#include <vector>

namespace stridecheck {

struct ScalerStep {
  bool restore = false;  ///< Before the step, save the scaler and load it into a fresh one.
  std::optional<Spike> spike{};

  bool operator==(const ScalerStep&) const = default;

  static void members(auto& self, auto& visit) {
    visit("restore", self.restore);
    visit("spike", self.spike);
  }
};

/// Each rank holds its own part of the gradient, in tensors of these layouts.
struct ScalerCase {
  int world = 2;
  std::uint32_t seed = 0;
  Dtype dtype = Dtype::float32;
  LossScaling scaling{};
  double clip = 0;
  std::vector<Layout> gradients{Layout::contiguous({1})};
  std::vector<ScalerStep> steps{ScalerStep{}};

  bool operator==(const ScalerCase&) const = default;

  static void members(auto& self, auto& visit) {
    visit("world", self.world, {1, max_world});
    visit("seed", self.seed);
    visit("dtype", self.dtype);
    visit("scaling", self.scaling);
    visit("clip", self.clip);
    visit("gradients", self.gradients);
    visit("steps", self.steps);
  }
};

inline std::vector<Layout*> layouts_of(ScalerCase& drawn) { return detail::pointers_to(drawn.gradients); }
inline LossScaling& scaling_of(ScalerCase& drawn) { return drawn.scaling; }

inline void normalise(ScalerCase& drawn) {
  if (drawn.dtype != Dtype::float16) drawn.dtype = Dtype::float32;
  if (drawn.gradients.empty()) drawn.gradients = ScalerCase{}.gradients;
  detail::normalise_scaling(drawn.scaling);
  for (Layout& layout : drawn.gradients) detail::make_eager(layout);
  for (ScalerStep& step : drawn.steps) {
    if (!step.spike) continue;
    step.spike->rank = std::min(step.spike->rank, drawn.world - 1);
    step.spike->tensor = std::min(step.spike->tensor, static_cast<int>(drawn.gradients.size()) - 1);
    step.spike->micro_batch = 0;
  }
}

}  // namespace stridecheck
