#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <span>
#include <stridecheck/layout/layout_json.hpp>
#include <stridecheck/layout/record.hpp>
#include <stridecheck/search/layout_edits.hpp>
#include <stridecheck/search/timing.hpp>
#include <string_view>
#include <vector>

namespace stridecheck {

/// Where an offloaded tensor is kept. Without a GPU, pinned memory is ordinary memory.
enum class Tier : std::uint8_t { pageable, pinned, file };

inline std::span<const std::string_view> names_of(Tier /*tier*/) {
  static constexpr std::array<std::string_view, 3> names{"pageable", "pinned", "file"};
  return names;
}

struct OffloadAction {
  enum Kind : std::uint8_t { store, accumulate, load };

  Kind kind = store;
  int key = 0;
  Tier tier = Tier::pageable;  ///< For `store`.
  Layout layout{};             ///< Of the tensor on the device.

  bool operator==(const OffloadAction&) const = default;

  static void members(auto& self, auto& visit) {
    visit("kind", self.kind);
    visit("key", self.key);
    visit("tier", self.tier);
    visit("layout", self.layout);
  }
};

inline std::span<const std::string_view> names_of(OffloadAction::Kind /*kind*/) {
  static constexpr std::array<std::string_view, 3> names{"store", "accumulate", "load"};
  return names;
}

/// Every rank does the same actions, on values of its own.
struct OffloadCase {
  int world = 2;
  std::uint32_t seed = 0;
  Dtype dtype = Dtype::float32;
  std::vector<OffloadAction> actions{};
  Timing timing{};  ///< Of each action.

  bool operator==(const OffloadCase&) const = default;

  static void members(auto& self, auto& visit) {
    visit("world", self.world, {1, max_world});
    visit("seed", self.seed);
    visit("dtype", self.dtype);
    visit("actions", self.actions);
    visit("timing", self.timing);
  }
};

inline std::vector<Layout*> layouts_of(OffloadCase& drawn) {
  std::vector<Layout*> layouts;
  for (OffloadAction& action : drawn.actions) layouts.push_back(&action.layout);
  return layouts;
}

/// Only a stored key can be added to or loaded, and only with its shape.
inline void normalise(OffloadCase& drawn) {
  std::map<int, Shape> stored;
  std::vector<OffloadAction> kept;
  for (OffloadAction& action : drawn.actions) {
    if (action.kind == OffloadAction::store) stored[action.key] = action.layout.shape;
    if (!stored.contains(action.key) ||
        (action.kind == OffloadAction::accumulate && !detail::can_be_negative_view(drawn.dtype)))
      continue;
    if (action.kind != OffloadAction::store) action.tier = Tier::pageable;
    action.layout = detail::refit(action.layout, stored[action.key]);
    action.layout.conjugate = action.layout.conjugate && is_complex(drawn.dtype);
    action.layout.negative = action.layout.negative && detail::can_be_negative_view(drawn.dtype);
    if (action.kind == OffloadAction::load) detail::make_writable(action.layout, drawn.dtype);
    kept.push_back(action);
  }
  drawn.actions = std::move(kept);
  detail::normalise_timing(drawn.timing, drawn.world);
}

}  // namespace stridecheck
