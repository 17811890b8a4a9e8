#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <stridecheck/layout/dtype.hpp>
#include <stridecheck/layout/layout.hpp>
#include <stridecheck/support/error.hpp>
#include <tuple>
#include <vector>

// Visits a view's real numbers in the order of memory, whatever their logical order, so that accesses coalesce.
namespace stridecheck::detail {

inline constexpr int most_walked_dims = 9;  // Eight, and a complex number's parts.

/// Strides count real numbers: in the view's storage, in its logical order, and in a second tensor's storage.
struct WalkAxis {
  std::int64_t size;
  std::int64_t stride;
  std::int64_t logical;
  std::int64_t other;
};

/// From the smallest stride up, without dimensions of size one, and merged wherever all three strides allow.
inline std::vector<WalkAxis> axes_of(const Layout& layout, Dtype dtype, const Layout& other) {
  if (layout.shape.size() >= most_walked_dims || layout.strides.size() != layout.shape.size())
    throw Error("a view on a GPU has at most 8 dimensions, each with a stride");
  const std::int64_t parts = part_count(dtype);
  const Layout packed = Layout::contiguous(layout.shape);
  std::vector<WalkAxis> axes{{parts, 1, 1, 1}};
  for (const std::size_t dim : layout.dims_by_stride()) {
    const WalkAxis next{layout.shape[dim], layout.strides[dim] * parts, packed.strides[dim] * parts,
                        other.strides[dim] * parts};
    if (next.stride < 0 || next.other < 0) throw Error("a view on a GPU has no negative stride");
    WalkAxis& last = axes.back();
    if (last.size == 1) {
      last = next;
    } else if (std::tuple(next.stride, next.logical, next.other) ==
               std::tuple(last.stride * last.size, last.logical * last.size, last.other * last.size)) {
      last.size *= next.size;
    } else {
      axes.push_back(next);
    }
  }
  return axes;
}

/// In 32 bits a division is a multiplication and a shift, for dividends below 2^31.
template <class Index>
struct Divisor {
  Divisor() = default;
  explicit Divisor(std::int64_t divisor) : value(static_cast<Index>(divisor)) {
    if constexpr (sizeof(Index) == 4) {
      const auto wide = static_cast<std::uint64_t>(divisor);
      shift = static_cast<unsigned>(std::bit_width(wide - 1));
      magic = static_cast<std::uint32_t>((((std::uint64_t{1} << shift) - wide) << 32) / wide + 1);
    }
  }

  [[nodiscard]] __host__ __device__ Index quotient(Index dividend) const {
    if constexpr (sizeof(Index) == 4) {
      return (static_cast<Index>((std::uint64_t{dividend} * magic) >> 32) + dividend) >> shift;
    } else {
      return dividend / value;
    }
  }

  Index value = 1;
  std::uint32_t magic = 1;
  unsigned shift = 0;
};

template <class Index>
struct ElementPlace {
  [[nodiscard]] __host__ __device__ ElementPlace moved(const ElementPlace& step, Index times) const {
    return {position + times * step.position, logical + times * step.logical, other + times * step.other};
  }

  Index position = 0;
  Index logical = 0;
  Index other = 0;
};

template <class Index>
ElementPlace<Index> step_of(const WalkAxis& axis) {
  return {static_cast<Index>(axis.stride), static_cast<Index>(axis.logical), static_cast<Index>(axis.other)};
}

/// A run is as many numbers as follow each other in memory with no gap. An ordinal counts numbers in walking order.
template <class Index>
struct Walk {
  Walk(const std::vector<WalkAxis>& axes, const ElementPlace<Index>& first) : origin(first) {
    std::int64_t run = 1;
    for (const WalkAxis& axis : axes) {
      sizes[dims] = Divisor<Index>(axis.size);
      steps[dims++] = step_of<Index>(axis);
      if (axis.stride == run && static_cast<Index>(run) == count) run *= axis.size;
      count *= static_cast<Index>(axis.size);
    }
    run_length = static_cast<Index>(run);
  }

  [[nodiscard]] __host__ __device__ ElementPlace<Index> locate(Index ordinal) const {
    ElementPlace<Index> place = origin;
    for (int dim = 0; dim + 1 < dims; ++dim) {
      const Index rest = sizes[dim].quotient(ordinal);
      place = place.moved(steps[dim], ordinal - rest * sizes[dim].value);
      ordinal = rest;
    }
    return place.moved(steps[dims - 1], ordinal);
  }

  /// How many numbers, from this one on, differ only in their innermost coordinate.
  [[nodiscard]] __host__ __device__ Index left_on_innermost_axis(Index ordinal) const {
    return (sizes[0].quotient(ordinal) + 1) * sizes[0].value - ordinal;
  }

  ElementPlace<Index> origin;
  Divisor<Index> sizes[most_walked_dims];
  ElementPlace<Index> steps[most_walked_dims];
  int dims = 0;
  Index count = 1;
  Index run_length = 1;
};

/// Goes the other way, from a position to the number that lies there, for any layout.
struct Occupancy {
  static constexpr std::int64_t nobody = -1;

  explicit Occupancy(const std::vector<WalkAxis>& all) {
    for (const WalkAxis& axis : all) {
      if (axis.stride == 0) {
        broadcast_index += (axis.size - 1) * axis.logical;
      } else {
        inner_spans[dims] = span;
        span += (axis.size - 1) * axis.stride;
        axes[dims++] = axis;
      }
    }
  }

  /// The highest logical index at this position. An axis has several coordinates to try only where elements overlap.
  [[nodiscard]] __host__ __device__ std::int64_t last_index_at(std::int64_t position) const {
    if (position < 0 || position >= span) return nobody;
    std::int64_t coordinates[most_walked_dims];
    std::int64_t best = nobody;
    std::int64_t index = broadcast_index;
    bool descends = true;
    for (int dim = dims - 1; dim < dims;) {
      if (dim < 0) {
        best = index > best ? index : best;
        descends = false;
        ++dim;
        continue;
      }
      const WalkAxis& axis = axes[dim];
      const std::int64_t most = descends ? position / axis.stride : 0;
      const std::int64_t change = !descends ? -1 : most < axis.size ? most : axis.size - 1;
      coordinates[dim] = (descends ? 0 : coordinates[dim]) + change;
      position -= change * axis.stride;
      index += change * axis.logical;
      descends = coordinates[dim] >= 0 && position < inner_spans[dim];
      if (!descends) {
        position += coordinates[dim] * axis.stride;
        index -= coordinates[dim] * axis.logical;
      }
      dim += descends ? -1 : 1;
    }
    return best;
  }

  WalkAxis axes[most_walked_dims]{};
  std::int64_t inner_spans[most_walked_dims]{};
  int dims = 0;
  std::int64_t span = 1;
  std::int64_t broadcast_index = 0;
};

}  // namespace stridecheck::detail
