#pragma once

// The arithmetic of the collectives reference, in plain LibTorch on one device.

#include <cstdint>
#include <stridecheck/suites/collectives/reference.hpp>
#include <stridecheck/tensor/expected.hpp>
#include <stridecheck/tensor/scalar_type.hpp>

namespace stridecheck::detail {

/// `terms` has one row per rank, in int64, which wraps as every narrower type does.
inline at::Tensor reduce_integers(const at::Tensor& terms, ReduceOp op) {
  if (op.kind == ReduceOp::sum) return terms.sum(0);
  if (op.kind == ReduceOp::avg) return terms.sum(0).div(terms.size(0), "trunc");
  at::Tensor result = terms[0];
  for (std::int64_t rank = 1; rank < terms.size(0); ++rank) {
    switch (op.kind) {
      case ReduceOp::product: result = result * terms[rank]; break;
      case ReduceOp::min: result = at::minimum(result, terms[rank]); break;
      case ReduceOp::max: result = at::maximum(result, terms[rank]); break;
      case ReduceOp::band: result = result & terms[rank]; break;
      case ReduceOp::bor: result = result | terms[rank]; break;
      default: result = result ^ terms[rank]; break;
    }
  }
  return result;
}

/// IEEE 754 has two minimums: one returns a NaN that it meets, and the other skips it. Either is right.
inline Expected reduce_extremum(const at::Tensor& terms, ReduceOp op) {
  const bool is_min = op.kind == ReduceOp::min;
  Expected expected{.value = terms[0], .alternative = terms[0]};
  for (std::int64_t rank = 1; rank < terms.size(0); ++rank) {
    const auto extremum = [&](const at::Tensor& so_far) {
      return is_min ? at::minimum(so_far, terms[rank]) : at::maximum(so_far, terms[rank]);
    };
    expected.value = extremum(expected.value);
    // Not fmin and fmax, which skip a signalling NaN in vectorised code only.
    const at::Tensor kept = at::where(terms[rank].isnan(), expected.alternative, extremum(expected.alternative));
    expected.alternative = at::where(expected.alternative.isnan(), terms[rank], kept);
  }
  return expected;
}

/// `terms` has one row per rank, in float64.
inline Expected reduce_reals(const at::Tensor& terms, ReduceOp op) {
  if (op.is_extremum()) return reduce_extremum(terms, op);
  if (op.kind == ReduceOp::product) return {terms.prod(0)};
  return {terms.sum(0) * (op.kind == ReduceOp::avg ? 1 / static_cast<double>(terms.size(0)) : op.factor)};
}

inline Reducer libtorch_reducer(at::Device device) {
  return [device](const HostTensor& terms, ReduceOp op, bool rounds) -> RightValues {
    const Dtype dtype = terms.dtype();
    const at::Tensor on_device = torch_tensor(terms.real_view()).to(device);
    if (!is_floating(dtype)) return {host_view(reduce_integers(on_device.to(at::kLong), op).to(scalar_type(dtype)))};
    Expected result = reduce_reals(on_device.to(at::kDouble), op);
    if (rounds) result.value = result.value.to(scalar_type(part_dtype(dtype)));
    if (is_complex(dtype)) result.value = at::view_as_complex(result.value.contiguous());
    return {.value = host_view(result.value), .alternative = host_view(result.alternative)};
  };
}

}  // namespace stridecheck::detail
