#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <optional>
#include <stridecheck/layout/layout_json.hpp>
#include <stridecheck/search/layout_edits.hpp>
#include <vector>

namespace stridecheck {

struct CheckpointCase {
  int world = 2;
  std::uint32_t seed = 0;
  Dtype dtype = Dtype::float32;
  std::vector<Layout> tensors{};  ///< Of the whole. Each shard has the same kind of layout.
  std::optional<int> world_before{};
  std::optional<int> world_after{};

  bool operator==(const CheckpointCase&) const = default;

  static void members(auto& self, auto& visit) {
    visit("world", self.world, {1, max_world});
    visit("seed", self.seed);
    visit("dtype", self.dtype);
    visit("tensors", self.tensors);
    visit("world_before", self.world_before, {1, max_world});
    visit("world_after", self.world_after, {1, max_world});
  }
};

inline std::vector<Layout*> layouts_of(CheckpointCase& drawn) { return detail::pointers_to(drawn.tensors); }

inline void normalise(CheckpointCase& drawn) {
  if (drawn.tensors.empty()) drawn.tensors.emplace_back();
  for (Layout& layout : drawn.tensors) {
    if (layout.shape.empty()) layout = detail::refit(layout, {1});
    detail::make_eager(layout);
  }
  if (drawn.world_before >= drawn.world) drawn.world_before.reset();
  if (drawn.world_after >= drawn.world || drawn.world_before) drawn.world_after.reset();
}

}  // namespace stridecheck
