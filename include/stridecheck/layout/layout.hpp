#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <ostream>
#include <stridecheck/support/text.hpp>
#include <utility>
#include <vector>

namespace stridecheck {

using Shape = std::vector<std::int64_t>;

inline std::int64_t element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies{});
}

/// Where a tensor's elements lie in its storage. Strides and the offset count elements, as in PyTorch.
struct Layout {
  Shape shape{};
  std::vector<std::int64_t> strides{};
  std::int64_t offset = 0;
  bool conjugate = false;  ///< A lazy view: the storage holds the conjugates.
  bool negative = false;   ///< A lazy view: the storage holds the negated values.

  static Layout contiguous(Shape shape) {
    std::vector<std::int64_t> strides(shape.size());
    std::int64_t stride = 1;
    for (std::size_t dim = shape.size(); dim-- > 0;) {
      strides[dim] = stride;
      stride *= std::max<std::int64_t>(shape[dim], 1);
    }
    return {.shape = std::move(shape), .strides = std::move(strides)};
  }

  [[nodiscard]] std::int64_t size() const { return element_count(shape); }

  /// Elements from the first to the last, gaps included and the offset not.
  [[nodiscard]] std::int64_t required_span_size() const {
    if (size() == 0) return 0;
    std::int64_t span = 1;
    for (std::size_t dim = 0; dim < shape.size(); ++dim) span += (shape[dim] - 1) * strides[dim];
    return span;
  }

  /// The dimensions longer than one, from the smallest stride to the largest.
  [[nodiscard]] std::vector<std::size_t> dims_by_stride() const {
    std::vector<std::size_t> dims;
    for (std::size_t dim = shape.size(); dim-- > 0;) {
      if (shape[dim] > 1) dims.push_back(dim);
    }
    std::sort(dims.begin(), dims.end(),
              [&](std::size_t a, std::size_t b) { return std::pair(strides[a], b) < std::pair(strides[b], a); });
    return dims;
  }

  /// No two elements share an address. Dimensions that interleave count as sharing.
  [[nodiscard]] bool is_unique() const {
    std::int64_t span = 1;
    for (const std::size_t dim : dims_by_stride()) {
      if (strides[dim] < span) return size() == 0;
      span += (shape[dim] - 1) * strides[dim];
    }
    return true;
  }

  /// Every address in the span holds an element.
  [[nodiscard]] bool is_exhaustive() const {
    std::int64_t span = 1;
    for (const std::size_t dim : dims_by_stride()) {
      if (strides[dim] > span) return size() == 0;
      span += (shape[dim] - 1) * strides[dim];
    }
    return true;
  }

  /// As `Tensor::is_contiguous()`, which ignores dimensions of size one.
  [[nodiscard]] bool is_contiguous() const {
    const Layout packed = contiguous(shape);
    for (std::size_t dim = 0; dim < shape.size(); ++dim) {
      if (shape[dim] > 1 && strides[dim] != packed.strides[dim]) return size() == 0;
    }
    return true;
  }

  bool operator==(const Layout&) const = default;
};

inline std::ostream& operator<<(std::ostream& out, const Layout& layout) {
  out << "shape " << detail::bracketed(layout.shape);
  if (layout == Layout::contiguous(layout.shape)) return out << " contiguous";
  out << " strides " << detail::bracketed(layout.strides);
  if (layout.offset != 0) out << " offset " << layout.offset;
  return out << (layout.conjugate ? " conjugate view" : "") << (layout.negative ? " negative view" : "");
}

namespace detail {

/// Logical indices from `begin` up to `end`, in row-major order.
struct IndexRange {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  [[nodiscard]] bool holds(std::int64_t index) const { return index >= begin && index < end; }
  [[nodiscard]] bool empty() const { return begin >= end; }
};

/// Calls `visit(logical index, storage position)` in row-major order.
template <class Visit>
void for_each_element(const Layout& layout, Visit visit) {
  const std::int64_t count = layout.size();
  const std::size_t outer_dims = layout.shape.empty() ? 0 : layout.shape.size() - 1;
  const std::int64_t row_size = layout.shape.empty() ? 1 : layout.shape.back();
  const std::int64_t step = layout.shape.empty() ? 1 : layout.strides.back();
  Shape counter(outer_dims, 0);
  std::int64_t row_start = layout.offset;
  for (std::int64_t index = 0; index < count; index += row_size) {
    for (std::int64_t i = 0; i < row_size; ++i) visit(index + i, row_start + i * step);
    for (std::size_t dim = outer_dims; dim-- > 0;) {
      row_start += layout.strides[dim];
      if (++counter[dim] < layout.shape[dim]) break;
      row_start -= counter[dim] * layout.strides[dim];
      counter[dim] = 0;
    }
  }
}

inline Shape coordinates(const Shape& shape, std::int64_t index) {
  Shape result(shape.size());
  for (std::size_t dim = shape.size(); dim-- > 0;) {
    result[dim] = index % shape[dim];
    index /= shape[dim];
  }
  return result;
}

}  // namespace detail
}  // namespace stridecheck
