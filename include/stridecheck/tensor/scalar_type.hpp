#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <memory>
#include <stridecheck/layout/dtype.hpp>
#include <stridecheck/layout/host_tensor.hpp>
#include <stridecheck/support/error.hpp>
#include <stridecheck/support/text.hpp>
#include <stridecheck/tensor/libtorch.hpp>

namespace stridecheck {
namespace detail {

inline constexpr std::array<at::ScalarType, all_dtypes.size()> scalar_types{
    at::kBool,        at::kByte, at::kChar,     at::kShort, at::kInt,    at::kLong,         at::kFloat8_e4m3fn,
    at::kFloat8_e5m2, at::kHalf, at::kBFloat16, at::kFloat, at::kDouble, at::kComplexFloat, at::kComplexDouble};

inline Dtype dtype_of(const at::Tensor& tensor) {
  const auto* found = std::ranges::find(scalar_types, tensor.scalar_type());
  if (found == scalar_types.end())
    throw Error(cat("tensors of ", tensor.scalar_type(), " cannot be compared; convert them first"));
  return static_cast<Dtype>(found - scalar_types.begin());
}

/// The tensor's logical values, packed on the CPU.
inline at::Tensor packed_on_host(const at::Tensor& tensor) {
  if (tensor.is_cpu() && tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg()) return tensor;
  return tensor.detach().resolve_conj().resolve_neg().contiguous().cpu();
}

/// For a packed tensor on the CPU.
inline ByteView bytes_of(const at::Tensor& packed) {
  return {static_cast<const std::byte*>(packed.const_data_ptr()), packed.nbytes()};
}

/// The tensor's values for the judge. A packed tensor on the CPU is not copied, so it must not change afterwards.
inline HostTensor host_view(const at::Tensor& tensor) {
  if (!tensor.defined()) return {};
  const auto packed = std::make_shared<const at::Tensor>(packed_on_host(tensor));
  return {dtype_of(tensor), tensor.sizes().vec(), bytes_of(*packed), packed};
}

/// A fresh tensor on the CPU.
inline at::Tensor torch_tensor(const HostTensor& tensor) {
  if (!tensor.defined()) return {};
  at::Tensor copy = at::empty(tensor.shape(), scalar_types[static_cast<std::size_t>(tensor.dtype())]);
  if (!tensor.bytes().empty()) std::memcpy(copy.mutable_data_ptr(), tensor.bytes().data(), tensor.bytes().size());
  return copy;
}

/// A complex tensor's parts, and any other tensor as it is.
inline at::Tensor real_view(const at::Tensor& tensor) {
  return tensor.is_complex() ? at::view_as_real(tensor) : tensor;
}

}  // namespace detail

constexpr at::ScalarType scalar_type(Dtype dtype) { return detail::scalar_types[static_cast<std::size_t>(dtype)]; }

}  // namespace stridecheck
