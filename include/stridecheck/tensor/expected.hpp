#pragma once

#include <map>
#include <stridecheck/layout/placement.hpp>
#include <stridecheck/tensor/libtorch.hpp>
#include <string>

namespace stridecheck {

/// What a tensor should hold. Unless `same_bits` is set, ±0 agree and so do all NaNs.
struct Expected {
  at::Tensor value{};        ///< Of the tensor's dtype or, if that is floating, a wider one.
  at::Tensor bound{};        ///< float64, per element (per part, if complex). Infinite: anything goes.
  at::Tensor alternative{};  ///< As right as `value`, where conventions differ.
  bool same_bits = false;
  Placements placements{};  ///< How the ranks hold the tensor. If any is given, its copies must also be equal.
};

/// By the names in `Observation::tensors`.
using Expectation = std::map<std::string, Expected>;

}  // namespace stridecheck
