#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <numeric>
#include <stridecheck/layout/mesh.hpp>
#include <stridecheck/support/error.hpp>
#include <stridecheck/support/text.hpp>
#include <string_view>
#include <vector>

namespace stridecheck {

/// How the ranks along one axis of a mesh hold a tensor.
struct Placement {
  enum Kind : std::uint8_t {
    replicated,       ///< Each holds all of it.
    sharded,          ///< Each holds some of the rows of dimension `dim`.
    pending_sum,      ///< The tensor is the sum of what they hold.
    pending_average,  ///< The tensor is the average of what they hold.
    pending_max,      ///< Each element is the largest that they hold.
    pending_min,      ///< Each element is the smallest that they hold.
    on_stage,         ///< The rank at position `stage` holds it, and the others do not.
  };

  Kind kind = replicated;
  int dim = 0;                       ///< For `sharded`. A negative one counts from the end.
  std::vector<std::int64_t> rows{};  ///< For `sharded`: how many each rank holds. Default: as `torch.chunk` gives.
  std::int64_t interleave = 0;       ///< For `sharded`: if not 0, the ranks take blocks of so many rows in turn.
  int stage = 0;                     ///< For `on_stage`.

  bool operator==(const Placement&) const = default;

  static void members(auto& self, auto& visit) {
    visit("kind", self.kind);
    visit("dim", self.dim, {-8, 7});
    visit("rows", self.rows);
    visit("interleave", self.interleave);
    visit("stage", self.stage, {0, max_world - 1});
  }

  /// Of a `sharded` dimension with `length` rows: those that the rank at `position` among `ranks` holds, in order.
  [[nodiscard]] std::vector<std::int64_t> rows_held(std::int64_t length, int ranks, int position) const {
    std::vector<std::int64_t> held;
    if (rows.empty()) {
      const std::int64_t block = interleave > 0 ? interleave : (length + ranks - 1) / ranks;
      for (std::int64_t row = 0; row < length; ++row) {
        if (row / block % ranks == position) held.push_back(row);
      }
      return held;
    }
    const bool add_up = std::accumulate(rows.begin(), rows.end(), std::int64_t{0}) == length;
    if (interleave > 0 || std::ssize(rows) != ranks || !add_up || *std::min_element(rows.begin(), rows.end()) < 0) {
      throw Error(detail::cat("a placement's rows are ", detail::bracketed(rows), "; give ", ranks,
                              " counts that add up to ", length, ", and no interleave"));
    }
    held.resize(static_cast<std::size_t>(rows[static_cast<std::size_t>(position)]));
    std::iota(held.begin(), held.end(), std::accumulate(rows.begin(), rows.begin() + position, std::int64_t{0}));
    return held;
  }
};

/// A tensor is replicated along each axis that is not here. Outer axes split it first, as in PyTorch's DTensor.
using Placements = std::map<Axis, Placement>;

namespace detail {
inline constexpr std::array<std::string_view, 7> placement_names{
    "replicated", "sharded", "pending_sum", "pending_average", "pending_max", "pending_min", "on_stage"};
}

constexpr const auto& names_of(Placement::Kind /*kind*/) { return detail::placement_names; }

}  // namespace stridecheck
