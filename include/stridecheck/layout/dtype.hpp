#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace stridecheck {

enum class Dtype : std::uint8_t {
  boolean,
  uint8,
  int8,
  int16,
  int32,
  int64,
  float8_e4m3fn,
  float8_e5m2,
  float16,
  bfloat16,
  float32,
  float64,
  complex64,
  complex128,
};

namespace detail {

struct DtypeFacts {
  std::string_view name;
  int bytes;
  int digits;         // Whole numbers up to 2^digits are exact; for an integer type, up to one less.
  int exponent_bits;  // Zero unless floating.
};

inline constexpr std::array<DtypeFacts, 14> dtype_facts{{
    {"bool", 1, 1, 0},
    {"uint8", 1, 8, 0},
    {"int8", 1, 7, 0},
    {"int16", 2, 15, 0},
    {"int32", 4, 31, 0},
    {"int64", 8, 63, 0},
    {"float8_e4m3fn", 1, 4, 4},
    {"float8_e5m2", 1, 3, 5},
    {"float16", 2, 11, 5},
    {"bfloat16", 2, 8, 8},
    {"float32", 4, 24, 8},
    {"float64", 8, 53, 11},
    {"complex64", 8, 24, 8},
    {"complex128", 16, 53, 11},
}};

constexpr const DtypeFacts& facts(Dtype dtype) { return dtype_facts[static_cast<std::size_t>(dtype)]; }

}  // namespace detail

inline constexpr auto all_dtypes = [] {
  std::array<Dtype, detail::dtype_facts.size()> dtypes{};
  for (std::size_t i = 0; i < dtypes.size(); ++i) dtypes[i] = static_cast<Dtype>(i);
  return dtypes;
}();

/// PyTorch's name, without `torch.`.
constexpr std::string_view name(Dtype dtype) { return detail::facts(dtype).name; }
constexpr int item_size(Dtype dtype) { return detail::facts(dtype).bytes; }

/// Complex counts as floating.
constexpr bool is_floating(Dtype dtype) { return detail::facts(dtype).exponent_bits > 0; }
constexpr bool is_complex(Dtype dtype) { return dtype == Dtype::complex64 || dtype == Dtype::complex128; }
constexpr bool is_float8(Dtype dtype) { return is_floating(dtype) && item_size(dtype) == 1; }
constexpr bool is_integer(Dtype dtype) { return !is_floating(dtype) && dtype != Dtype::boolean; }

namespace detail {

/// The dtype of a complex number's parts; any other dtype is its own.
constexpr Dtype part_dtype(Dtype dtype) {
  if (!is_complex(dtype)) return dtype;
  return dtype == Dtype::complex64 ? Dtype::float32 : Dtype::float64;
}

constexpr int part_count(Dtype dtype) { return is_complex(dtype) ? 2 : 1; }

/// LibTorch can resolve a lazy negation only where it has a negation kernel.
constexpr bool can_be_negative_view(Dtype dtype) { return is_floating(dtype) && !is_float8(dtype); }

}  // namespace detail
}  // namespace stridecheck
