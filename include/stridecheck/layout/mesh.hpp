#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <stridecheck/support/device.hpp>
#include <string_view>
#include <vector>

namespace stridecheck {

/// A kind of parallelism. Ranks are numbered row by row in this order, so neighbouring ranks differ in `tp`.
enum class Axis : std::uint8_t { pp, dp_replicate, dp, ep, cp, tp };

inline constexpr std::array all_axes{Axis::pp, Axis::dp_replicate, Axis::dp, Axis::ep, Axis::cp, Axis::tp};

namespace detail {
inline constexpr std::array<std::string_view, 6> axis_names{"pp", "dp_replicate", "dp", "ep", "cp", "tp"};
}

constexpr const auto& names_of(Axis /*axis*/) { return detail::axis_names; }
constexpr std::string_view name(Axis axis) { return detail::axis_names[static_cast<std::size_t>(axis)]; }

/// The ranks, arranged along named axes. Ranks that differ in `dp_replicate`, `dp` or `ep` train on different data.
struct Mesh {
  int pp = 1;            ///< Pipeline stages.
  int dp_replicate = 1;  ///< The part of data parallelism that keeps whole copies, where `dp` shards them.
  int dp = 1;            ///< Data parallelism.
  int ep = 1;            ///< The part of data parallelism whose ranks hold different experts.
  int cp = 1;            ///< Context parallelism, which splits a sequence.
  int tp = 1;            ///< Tensor parallelism.

  bool operator==(const Mesh&) const = default;

  static void members(auto& self, auto& visit) {
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): each name is a whole string literal
    for (const Axis axis : all_axes) visit(name(axis).data(), self.*member(axis), {1, max_world});
  }

  /// It has a name, because nvcc rewrites a declaration with `int Mesh::*` into a form that GCC warns of.
  using Member = int Mesh::*;

  /// The member that holds the axis's size.
  static constexpr Member member(Axis axis) {
    constexpr std::array sizes{&Mesh::pp, &Mesh::dp_replicate, &Mesh::dp, &Mesh::ep, &Mesh::cp, &Mesh::tp};
    return sizes[static_cast<std::size_t>(axis)];
  }

  [[nodiscard]] constexpr int size(Axis axis) const { return this->*member(axis); }
  [[nodiscard]] constexpr int world() const { return pp * data_size() * cp * tp; }

  /// The rank's position along the axis.
  [[nodiscard]] constexpr int coordinate(int rank, Axis axis) const { return rank / stride(axis) % size(axis); }

  /// How many different shares of the data there are.
  [[nodiscard]] constexpr int data_size() const { return dp_replicate * dp * ep; }

  /// Which share of the data the rank trains on.
  [[nodiscard]] constexpr int data_index(int rank) const { return rank / stride(Axis::ep) % data_size(); }

  /// The ranks that differ from `rank` along this axis alone, in order and with `rank` among them.
  [[nodiscard]] std::vector<int> ranks_along(Axis axis, int rank) const {
    const int first = rank - coordinate(rank, axis) * stride(axis);
    std::vector<int> ranks;
    for (int position = 0; position < size(axis); ++position) ranks.push_back(first + position * stride(axis));
    return ranks;
  }

  /// The difference in rank between neighbours along the axis.
  [[nodiscard]] constexpr int stride(Axis axis) const {
    int ranks = 1;
    for (const Axis inner : all_axes) ranks *= inner > axis ? size(inner) : 1;
    return ranks;
  }
};

}  // namespace stridecheck
