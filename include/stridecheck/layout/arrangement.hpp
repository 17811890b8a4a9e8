#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <stridecheck/layout/layout.hpp>
#include <vector>

namespace stridecheck::detail {

/// A layout told without its sizes, so that it keeps its character when the shape changes or one trait is
/// repaired. `Arrangement::of(layout).apply(layout.shape)` is `layout`.
struct Arrangement {
  struct Dim {
    std::int64_t gap = 0;                ///< The stride less the span of all inner dimensions. Below zero: overlap.
    std::optional<std::int64_t> pinned;  ///< Zero for a broadcast; anything on a dimension of size one.
  };

  std::vector<std::size_t> order;  ///< Innermost dimension first.
  std::vector<Dim> dims;
  std::int64_t offset = 0;
  bool conjugate = false;
  bool negative = false;

  explicit Arrangement(std::size_t dim_count) : order(dim_count), dims(dim_count) { restore_order(); }

  void restore_order() { std::iota(order.rbegin(), order.rend(), 0); }

  static Arrangement of(const Layout& layout) {
    Arrangement result(layout.shape.size());
    result.offset = layout.offset;
    result.conjugate = layout.conjugate;
    result.negative = layout.negative;
    if (is_permuted(layout)) result.order = order_in_memory(layout);
    std::int64_t span = 1;
    for (const std::size_t dim : result.order) {
      const std::int64_t stride = layout.strides[dim];
      if (layout.shape[dim] > 1 && stride > 0) {
        result.dims[dim].gap = stride - span;
        span += (layout.shape[dim] - 1) * stride;
      } else if (stride != span) {
        result.dims[dim].pinned = stride;
      }
    }
    return result;
  }

  [[nodiscard]] Layout apply(const Shape& shape) const {
    Layout layout{shape, Shape(shape.size()), offset, conjugate, negative};
    std::int64_t span = 1;
    std::int64_t inner_stride = 1;
    for (const std::size_t dim : order) {
      const auto& [gap, pinned] = dims[dim];
      if (shape[dim] <= 1) {
        layout.strides[dim] = pinned.value_or(span);
      } else if (pinned != 0) {
        inner_stride = layout.strides[dim] = std::max(span + gap, inner_stride);
        span += (shape[dim] - 1) * inner_stride;
      }
    }
    return layout;
  }

  void erase(std::size_t dim) {
    dims.erase(dims.begin() + static_cast<std::ptrdiff_t>(dim));
    std::erase(order, dim);
    for (std::size_t& other : order) other -= other > dim ? 1 : 0;
  }

  void add_outermost() {
    dims.insert(dims.begin(), Dim{});
    for (std::size_t& dim : order) ++dim;
    order.push_back(0);
  }

  /// The dimensions that take up room lie in memory in another order than in the shape.
  static bool is_permuted(const Layout& layout) {
    const auto dims = spacious_dims(layout);
    return !std::is_sorted(dims.rbegin(), dims.rend());
  }

 private:
  static std::vector<std::size_t> spacious_dims(const Layout& layout) {
    auto dims = layout.dims_by_stride();
    std::erase_if(dims, [&](std::size_t dim) { return layout.strides[dim] == 0; });
    return dims;
  }

  // A dimension that takes up no room goes where its stride would be the natural one, or else outermost.
  static std::vector<std::size_t> order_in_memory(const Layout& layout) {
    std::vector<std::size_t> order;
    const auto spacious = spacious_dims(layout);
    std::int64_t span = 1;
    const auto add_roomless = [&](bool all) {
      for (std::size_t dim = layout.shape.size(); dim-- > 0;) {
        if (contains(spacious, dim) || contains(order, dim)) continue;
        if (all || layout.strides[dim] == span) order.push_back(dim);
      }
    };
    for (const std::size_t dim : spacious) {
      add_roomless(false);
      order.push_back(dim);
      span += (layout.shape[dim] - 1) * layout.strides[dim];
    }
    add_roomless(true);
    return order;
  }
};

/// The same kind of layout on another shape. Dimensions are matched from the last.
inline Layout refit(const Layout& layout, const Shape& shape) {
  if (layout.shape == shape) return layout;
  Arrangement arrangement = Arrangement::of(layout);
  // A stride that meant nothing on a dimension of size one must not turn into a broadcast.
  for (std::size_t back = 1; back <= std::min(shape.size(), layout.shape.size()); ++back) {
    const std::size_t dim = layout.shape.size() - back;
    if (layout.shape[dim] <= 1 && shape[shape.size() - back] > 1) arrangement.dims[dim].pinned.reset();
  }
  while (arrangement.dims.size() > shape.size()) arrangement.erase(0);
  while (arrangement.dims.size() < shape.size()) arrangement.add_outermost();
  return arrangement.apply(shape);
}

inline Layout without_dim(const Layout& layout, std::size_t dim) {
  Arrangement arrangement = Arrangement::of(layout);
  arrangement.erase(dim);
  Shape shape = layout.shape;
  shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(dim));
  return arrangement.apply(shape);
}

}  // namespace stridecheck::detail
