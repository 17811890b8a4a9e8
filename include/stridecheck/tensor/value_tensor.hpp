#pragma once

#include <cstdint>
#include <stridecheck/layout/layout.hpp>
#include <stridecheck/layout/values.hpp>
#include <stridecheck/tensor/libtorch.hpp>

namespace stridecheck::detail {

/// A plain float64 tensor on the CPU with `key`'s values, for data that needs no layout and no guards.
inline at::Tensor value_tensor(const Shape& shape, const Values& values, ValueKey key) {
  at::Tensor tensor = at::empty(shape, at::kDouble);
  const WordStream words(key, /*for_guards=*/false);
  auto* data = tensor.mutable_data_ptr<double>();
  for (std::int64_t i = 0; i < tensor.numel(); ++i) {
    data[i] = decode(Dtype::float64, scalar_bits(Dtype::float64, values, words(static_cast<std::uint64_t>(i))));
  }
  return tensor;
}

/// int64 indices below `count`.
inline at::Tensor index_tensor(const Shape& shape, std::int64_t count, ValueKey key) {
  return value_tensor(shape, {Pattern::integers, 1 << 20}, key).to(at::kLong).remainder(count);
}

/// A complex tensor's parts, and any other tensor as it is.
inline at::Tensor real_view(const at::Tensor& tensor) {
  return tensor.is_complex() ? at::view_as_real(tensor) : tensor;
}

}  // namespace stridecheck::detail
