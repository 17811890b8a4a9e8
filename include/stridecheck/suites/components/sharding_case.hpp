#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <optional>
#include <stridecheck/layout/layout_json.hpp>
#include <stridecheck/search/layout_edits.hpp>
#include <vector>

namespace stridecheck {

struct ShardingCase {
  int world = 2;
  std::uint32_t seed = 0;
  Dtype dtype = Dtype::float32;
  std::vector<Layout> parameters{};
  int aligned_elements = 1;  ///< Each gathered parameter's address is a multiple of this many elements.

  bool operator==(const ShardingCase&) const = default;

  static void members(auto& self, auto& visit) {
    visit("world", self.world, {1, max_world});
    visit("seed", self.seed);
    visit("dtype", self.dtype);
    visit("parameters", self.parameters);
    visit("aligned_elements", self.aligned_elements, {1, 64});
  }
};

inline std::vector<Layout*> layouts_of(ShardingCase& drawn) { return detail::pointers_to(drawn.parameters); }

inline void normalise(ShardingCase& drawn) {
  constexpr int allocator_alignment = 64;
  if (drawn.parameters.empty()) drawn.parameters = {Layout::contiguous({1})};
  for (Layout& layout : drawn.parameters) detail::make_eager(layout);
  const auto elements = static_cast<int>(std::bit_floor(static_cast<unsigned>(drawn.aligned_elements)));
  drawn.aligned_elements = std::min(elements, allocator_alignment / item_size(drawn.dtype));
}

}  // namespace stridecheck
