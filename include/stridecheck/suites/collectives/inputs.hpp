#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <stridecheck/layout/storage_image.hpp>
#include <stridecheck/layout/values.hpp>
#include <stridecheck/suites/collectives/buffers.hpp>
#include <stridecheck/suites/collectives/case.hpp>
#include <vector>

// The values of a case. They are part of the file format.
namespace stridecheck::detail {

// Within these ranges exact values neither overflow nor underflow, even in float8.
inline constexpr int lowest_exponent = -4;
inline constexpr int highest_exponent = 2;
inline constexpr double largest_factor = 4;

/// Whether c10d gives the reduction a meaning on this dtype.
constexpr bool is_defined_on(ReduceOp op, Dtype dtype) {
  if (is_complex(dtype)) return op.kind == ReduceOp::sum || op.kind == ReduceOp::avg || op.kind == ReduceOp::premul_sum;
  if (is_floating(dtype)) return !op.is_bitwise();
  return op.kind != ReduceOp::premul_sum && (op.kind != ReduceOp::avg || dtype != Dtype::boolean);
}

inline Values values_for(const CollectiveCase& call) {
  constexpr std::int64_t readable = 9999;
  const Dtype dtype = part_dtype(call.dtype);
  const bool reduces = signature(call.operation).reduces;
  const ReduceOp::Kind kind = call.reduce_op.kind;
  const bool is_bool = dtype == Dtype::boolean;
  if (call.full_range) return {Pattern::full_range};

  const bool is_and = kind == ReduceOp::band || (is_bool && (kind == ReduceOp::product || kind == ReduceOp::min));
  const bool is_or = kind == ReduceOp::bor || (is_bool && kind != ReduceOp::bxor);
  if (reduces && (is_and || is_or)) {
    const auto rounds = static_cast<int>(std::bit_width(static_cast<unsigned>(call.world)));
    return {is_and ? Pattern::dense_bits : Pattern::sparse_bits, rounds};
  }
  if (is_bool) return {Pattern::integers, 1};

  const int digits = std::min(facts(dtype).digits, 32);
  if (reduces && kind == ReduceOp::product) {
    // Each factor gets its share of the digits. Factors of two need none.
    const std::int64_t share = std::int64_t{1} << ((digits - (is_floating(dtype) ? 0 : 1)) / call.world);
    return {Pattern::nonzero, static_cast<int>(std::clamp<std::int64_t>(share, 2, readable))};
  }
  const std::int64_t largest_exact = (std::int64_t{1} << digits) - (is_floating(dtype) ? 0 : 1);
  const bool adds = reduces && !call.reduce_op.is_extremum() && !call.reduce_op.is_bitwise();
  const std::int64_t limit = std::clamp<std::int64_t>(largest_exact / (adds ? call.world : 1), 1, readable);
  return {Pattern::integers, static_cast<int>(limit), call.exponent};
}

/// Whether so many ranks' terms may round or overflow in a narrow float, even though each term is as small as can be.
inline bool has_too_many_terms(const CollectiveCase& call) {
  const Dtype dtype = part_dtype(call.dtype);
  if (!is_floating(dtype) || call.reduce_op.is_extremum()) return false;
  if (call.reduce_op.kind == ReduceOp::product) return power_of_two(call.world) > largest_finite(dtype);
  return call.world > power_of_two(facts(dtype).digits);
}

/// Whether no partial result rounds, in any order.
inline bool reduces_exactly(const CollectiveCase& call) {
  int ignored = 0;
  if (call.full_range || has_too_many_terms(call)) return false;
  if (call.reduce_op.kind == ReduceOp::avg) return std::has_single_bit(static_cast<unsigned>(call.world));
  return std::abs(std::frexp(call.reduce_op.factor, &ignored)) == 0.5;
}

/// The storage of each of a rank's buffers, before the call.
inline std::vector<StorageImage> initial_images(const CollectiveCase& call, const std::vector<Buffer>& buffers) {
  const Values values = values_for(call);
  std::vector<StorageImage> images;
  for (const Buffer& buffer : buffers) {
    images.emplace_back(buffer.layout, call.dtype,
                        ValueKey{call.seed, buffer.slot.rank, static_cast<int>(images.size())});
    if (!buffer.filled.empty()) images.back().fill(values, buffer.filled);
  }
  return images;
}

}  // namespace stridecheck::detail
