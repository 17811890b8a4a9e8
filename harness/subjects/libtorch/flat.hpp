#pragma once

#include <algorithm>
#include <cstdint>
#include <stridecheck/tensor/libtorch.hpp>
#include <vector>

namespace stridecheck::libtorch {

using Tensors = std::vector<at::Tensor>;

/// One rank's part of `count` things, split as by `torch.chunk`.
struct Share {
  std::int64_t chunk;  ///< What every rank would hold if `count` were padded.
  std::int64_t begin;
  std::int64_t end;

  Share(std::int64_t count, int rank, int world)
      : chunk((count + world - 1) / world), begin(std::min(count, rank * chunk)), end(std::min(count, begin + chunk)) {}

  [[nodiscard]] std::int64_t size() const { return end - begin; }
};

/// A fresh vector of the tensor's elements, in row-major order.
inline at::Tensor flat_copy(const at::Tensor& tensor) {
  return at::empty(tensor.sizes(), tensor.options()).copy_(tensor.detach()).view({tensor.numel()});
}

inline at::Tensor as_real(const at::Tensor& tensor) { return tensor.is_complex() ? at::view_as_real(tensor) : tensor; }

inline at::Tensor padded(const at::Tensor& flat, std::int64_t size) {
  at::Tensor result = at::zeros({size}, flat.options());
  result.narrow(0, 0, flat.numel()).copy_(flat);
  return result;
}

}  // namespace stridecheck::libtorch
