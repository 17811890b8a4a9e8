#pragma once

// What a reduction over ranks may give, in any order. docs/collectives.md derives the bounds.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <stridecheck/judge/bounds.hpp>
#include <stridecheck/layout/host_tensor.hpp>
#include <stridecheck/layout/reduce_op.hpp>
#include <vector>

namespace stridecheck::detail {

/// The relative error of `roundings` roundings in `dtype`, and of as many in the float64 reference.
inline double relative_error(Dtype dtype, std::int64_t roundings) {
  const double each = std::log1p(unit_roundoff(dtype)) + std::log1p(unit_roundoff(Dtype::float64));
  return std::expm1(static_cast<double>(roundings) * each);
}

/// The bound of one real number of the result, from the terms that the ranks give to it.
class TermBound {
 public:
  TermBound(ReduceOp op, Dtype dtype, std::int64_t world)
      : op_(op),
        dtype_(dtype),
        world_(static_cast<double>(world)),
        scale_(op.kind == ReduceOp::avg ? 1 / world_ : std::abs(op.factor)),
        multiplies_(op.kind == ReduceOp::avg ? world > 1 : op.factor != 1),
        error_(relative_error(dtype, multiplies_ ? world + 1 : world - 1)) {}

  double operator()(std::span<const double> terms) const {
    const bool has_infinity = std::ranges::any_of(terms, [](double term) { return std::isinf(term); });
    // Conversions to float8 either saturate an infinity or do not, and both are in use.
    const bool may_saturate = is_float8(dtype_) && has_infinity;
    if (op_.is_extremum()) return may_saturate ? unbounded : 0;
    // A NaN settles the result, whatever the order.
    if (std::ranges::any_of(terms, [](double term) { return std::isnan(term); })) return 0;
    if (may_saturate) return unbounded;
    return op_.kind == ReduceOp::product ? of_product(terms, has_infinity) : of_sum(terms);
  }

 private:
  [[nodiscard]] double underflow() const { return 2 * world_ * smallest_subnormal(dtype_) * (1 + error_); }

  [[nodiscard]] double of_sum(std::span<const double> terms) const {
    double magnitude = 0;
    for (const double term : terms) magnitude += std::isinf(term) ? 0 : std::abs(term);
    const bool may_overflow = magnitude > largest_finite(dtype_) / (std::max(1.0, scale_) * (1 + error_));
    if (may_overflow) return unbounded;
    return magnitude * (scale_ * error_) + (multiplies_ ? underflow() : 0);
  }

  [[nodiscard]] double of_product(std::span<const double> terms, bool has_infinity) const {
    double size = 1;
    double highest = 1;  // No partial product is larger than this, and none but zero is smaller than `lowest`.
    double lowest = 1;
    for (const double term : terms) {
      const double factor = std::isinf(term) ? 1 : std::abs(term);
      size *= factor;
      highest *= std::max(factor, 1.0);
      lowest *= factor == 0 ? 1 : std::min(factor, 1.0);
    }
    const bool may_overflow = highest > largest_finite(dtype_) / (1 + error_);
    const bool may_underflow = lowest < 2 * (1 + error_) * smallest_normal(dtype_);
    if (may_overflow || (may_underflow && has_infinity)) return unbounded;
    // The small factors come last, since the underflow of float64 alone would round to a coarse number.
    const double lost = highest * smallest_subnormal(dtype_) * (2 * world_ * (1 + error_));
    return size * error_ + (may_underflow ? lost : 0);
  }

  ReduceOp op_;
  Dtype dtype_;
  double world_;
  double scale_;
  bool multiplies_;
  double error_;
};

/// Whether every order of the reduction gives the same bits. `exact` promises that no partial result rounds.
inline bool has_one_result(Dtype dtype, ReduceOp op, std::int64_t world, bool exact) {
  if (exact || !is_floating(dtype)) return true;
  if (op.is_extremum()) return dtype != Dtype::float8_e5m2;
  // Two terms have one order and one rounding, so their sum is exact to the bit over the whole range.
  return op.kind == ReduceOp::sum && world <= 2 && !is_float8(dtype);
}

/// A bound for each real number of the result, or none if it must be equal. `terms` has one row for each rank.
inline HostTensor reduction_bound(const HostTensor& terms, ReduceOp op, bool exact) {
  const std::int64_t world = terms.shape().front();
  if (has_one_result(terms.dtype(), op, world, exact)) return {};
  const std::int64_t count = terms.number_count() / world;
  const TermBound bound_of(op, part_dtype(terms.dtype()), world);
  // Scaling a complex number multiplies each part by the scale's zero imaginary part too. So even on one device, an
  // infinity or a NaN in one part may turn the other into NaN.
  const bool parts_mix = is_complex(terms.dtype()) && op.kind != ReduceOp::sum;
  std::vector<double> bounds(static_cast<std::size_t>(count));
  std::vector<double> column(static_cast<std::size_t>(world));
  for (std::size_t index = 0; index < bounds.size(); ++index) {
    for (std::int64_t rank = 0; double& term : column)
      term = terms.number(rank++ * count + static_cast<std::int64_t>(index));
    const double bound = bound_of(column);
    bounds[index] = std::max(bounds[index], bound);
    const auto is_finite = [](double term) { return std::isfinite(term); };
    if (parts_mix && !(is_finite(bound) && std::ranges::all_of(column, is_finite)))
      bounds[index] = bounds[index ^ 1] = unbounded;
  }
  return HostTensor::of_numbers({count}, std::move(bounds));
}

}  // namespace stridecheck::detail
