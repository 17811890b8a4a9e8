#pragma once

// PyTorch's rules for memory formats, so that a contract can state them without LibTorch.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <stridecheck/layout/layout.hpp>
#include <vector>

namespace stridecheck::detail {

/// The dimensions of a channels-last tensor, innermost first: the channels, the spatial ones, and then the batch.
inline std::vector<std::size_t> channels_first_to_batch(std::size_t dim_count) {
  std::vector<std::size_t> order{1};
  for (std::size_t dim = dim_count - 1; dim > 1; --dim) order.push_back(dim);
  order.push_back(0);
  return order;
}

/// Whether PyTorch's `suggest_memory_format` gives channels-last: the strides grow in that order, with or without gaps.
inline bool looks_channels_last(const Layout& layout) {
  const std::size_t dim_count = layout.shape.size();
  if ((dim_count != 4 && dim_count != 5) || layout.strides[1] == 0) return false;
  std::int64_t least_stride = layout.strides[1];
  for (const std::size_t dim : channels_first_to_batch(dim_count)) {
    if (layout.shape[dim] == 0 || layout.strides[dim] < least_stride) return false;
    // With one element for each item of the batch both formats fit, and PyTorch chooses the plain one.
    if (dim == 0 && least_stride == layout.strides[1]) return false;
    least_stride = layout.strides[dim] * layout.shape[dim];
  }
  return true;
}

/// PyTorch's `tensor.is_contiguous(tensor.suggest_memory_format())`.
inline bool is_contiguous_in_suggested_format(const Layout& layout) {
  if (!looks_channels_last(layout)) return layout.is_contiguous();
  std::int64_t dense_stride = 1;
  for (const std::size_t dim : channels_first_to_batch(layout.shape.size())) {
    if (layout.shape[dim] != 1 && layout.strides[dim] != dense_stride) return false;
    dense_stride *= layout.shape[dim];
  }
  return true;
}

}  // namespace stridecheck::detail
