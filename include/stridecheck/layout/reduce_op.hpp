#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace c10d {
struct ReduceOp;
}

namespace stridecheck {

/// A reduction. Converts to `c10d::ReduceOp`.
struct ReduceOp {
  enum Kind : std::uint8_t { sum, avg, product, min, max, band, bor, bxor, premul_sum };

  Kind kind = sum;
  double factor = 1;  ///< For `premul_sum`.

  constexpr ReduceOp() = default;
  constexpr ReduceOp(Kind of_kind, double with_factor = 1) : kind(of_kind), factor(with_factor) {}

  [[nodiscard]] constexpr bool is_bitwise() const { return kind == band || kind == bor || kind == bxor; }
  [[nodiscard]] constexpr bool is_extremum() const { return kind == min || kind == max; }

  /// It is defined in tensor/reduce_op.hpp, so that a case can hold a reduction without LibTorch.
  inline operator c10d::ReduceOp() const;

  bool operator==(const ReduceOp&) const = default;
};

namespace detail {
inline constexpr std::array<std::string_view, 9> reduce_op_names{"sum",  "avg", "product", "min",       "max",
                                                                 "band", "bor", "bxor",    "premul_sum"};
}

constexpr std::string_view name(ReduceOp op) { return detail::reduce_op_names[op.kind]; }

}  // namespace stridecheck
