#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <stridecheck/collectives/reduce_op.hpp>
#include <stridecheck/layout/encoding.hpp>
#include <stridecheck/tensor/compare.hpp>
#include <stridecheck/tensor/scalar_type.hpp>
#include <vector>

// What a reduction over ranks may give, in any order. docs/collectives.md derives the bounds.
namespace stridecheck::detail {

inline constexpr double unbounded = std::numeric_limits<double>::infinity();

/// The relative error of `roundings` roundings in `dtype`, and of as many in the float64 reference.
inline double relative_error(Dtype dtype, std::int64_t roundings) {
  const double each = std::log1p(unit_roundoff(dtype)) + std::log1p(unit_roundoff(Dtype::float64));
  return std::expm1(static_cast<double>(roundings) * each);
}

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

/// Where some order overflows, nothing can be said, unless a NaN among the terms settles it.
inline at::Tensor unbounded_where(const at::Tensor& bound, at::Tensor order_matters, const at::Tensor& terms,
                                  Dtype dtype) {
  // Conversions to float8 either saturate or do not, and both are in use.
  if (is_float8(dtype)) order_matters = order_matters | terms.isinf().any(0);
  return bound.masked_fill(order_matters, unbounded).masked_fill(terms.isnan().any(0), 0);
}

inline at::Tensor sum_bound(const at::Tensor& terms, double scale, Dtype dtype) {
  const std::int64_t world = terms.size(0);
  const bool multiplies = scale != 1;
  const double error = relative_error(dtype, multiplies ? world + 1 : world - 1);
  const at::Tensor magnitude = terms.nan_to_num(0, 0, 0).abs().sum(0);
  const double underflow = multiplies ? 2 * static_cast<double>(world) * smallest_subnormal(dtype) * (1 + error) : 0;
  const at::Tensor may_overflow = magnitude > largest_finite(dtype) / (std::max(1.0, std::abs(scale)) * (1 + error));
  return unbounded_where(magnitude * (std::abs(scale) * error) + underflow, may_overflow, terms, dtype);
}

inline at::Tensor product_bound(const at::Tensor& terms, Dtype dtype) {
  const std::int64_t world = terms.size(0);
  const double error = relative_error(dtype, world - 1);
  const at::Tensor sizes = terms.nan_to_num(1, 1, 1).abs();
  const at::Tensor highest = sizes.clamp_min(1).prod(0);
  const at::Tensor lowest = sizes.masked_fill(sizes == 0, 1).clamp_max(1).prod(0);
  const at::Tensor may_underflow = lowest < 2 * (1 + error) * smallest_normal(dtype);
  const at::Tensor underflow = highest * smallest_subnormal(dtype) * (2 * static_cast<double>(world) * (1 + error));
  const at::Tensor order_matters =
      (highest > largest_finite(dtype) / (1 + error)) | (may_underflow & terms.isinf().any(0));
  return unbounded_where(sizes.prod(0) * error + underflow.masked_fill(~may_underflow, 0), order_matters, terms, dtype);
}

/// `terms` has one row per rank, in float64.
inline Expected reduce_reals(const at::Tensor& terms, ReduceOp op, Dtype dtype, bool exact) {
  if (op.is_extremum()) {
    Expected expected = reduce_extremum(terms, op);
    // Conversions to float8 may saturate an infinity.
    if (dtype == Dtype::float8_e5m2 && !exact)
      expected.bound = at::zeros_like(expected.value).masked_fill(terms.isinf().any(0), unbounded);
    return expected;
  }
  const auto world = static_cast<double>(terms.size(0));
  const double scale = op.kind == ReduceOp::avg ? 1 / world : op.factor;
  const at::Tensor value = op.kind == ReduceOp::product ? terms.prod(0) : terms.sum(0) * scale;
  // Two terms have one order and one rounding, so their sum is exact to the bit over the whole range.
  const bool rounds_once = op.kind == ReduceOp::sum && world <= 2 && !is_float8(dtype);
  if (exact || rounds_once) return {value};
  return {value, op.kind == ReduceOp::product ? product_bound(terms, dtype) : sum_bound(terms, scale, dtype)};
}

/// Scaling a complex number multiplies each part by the scale's zero imaginary part too, so even on one device
/// an infinity or NaN in one part may turn the other into NaN.
inline at::Tensor with_complex_scaling(const Expected& parts) {
  const at::Tensor may_be_non_finite = ~(parts.value.isfinite() & parts.bound.isfinite());
  return parts.bound.masked_fill(may_be_non_finite.any(-1, /*keepdim=*/true), unbounded);
}

/// `exact` promises that no partial result rounds.
inline Expected reduce_on_one_device(const std::vector<at::Tensor>& pieces, ReduceOp op, bool exact) {
  const Dtype dtype = dtype_of(pieces.front());
  std::vector<at::Tensor> wide;
  for (const at::Tensor& piece : pieces) {
    wide.push_back(
        (is_complex(dtype) ? at::view_as_real(piece) : piece).to(is_floating(dtype) ? at::kDouble : at::kLong));
  }
  if (!is_floating(dtype)) return {reduce_integers(at::stack(wide), op).to(scalar_type(dtype))};
  Expected expected = reduce_reals(at::stack(wide), op, part_dtype(dtype), exact);
  if (!expected.bound.defined()) expected.value = expected.value.to(scalar_type(part_dtype(dtype)));
  if (is_complex(dtype) && op.kind != ReduceOp::sum && !exact) expected.bound = with_complex_scaling(expected);
  if (is_complex(dtype)) expected.value = at::view_as_complex(expected.value.contiguous());
  return expected;
}

}  // namespace stridecheck::detail
