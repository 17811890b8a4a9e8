#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <stridecheck/layout/dtype.hpp>
#include <stridecheck/support/text.hpp>
#include <string>

// Bits and numbers of the real dtypes. A complex element is two of these.
namespace stridecheck::detail {

static_assert(std::endian::native == std::endian::little);

constexpr std::uint64_t low_bits(int count) {
  return count >= 64 ? ~std::uint64_t{0} : (std::uint64_t{1} << count) - 1;
}
constexpr std::uint64_t sign_bit(Dtype dtype) { return std::uint64_t{1} << (8 * item_size(dtype) - 1); }
constexpr int fraction_bits(Dtype dtype) { return facts(dtype).digits - 1; }
constexpr int exponent_bias(Dtype dtype) { return (1 << (facts(dtype).exponent_bits - 1)) - 1; }

constexpr double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<std::uint64_t>(exponent + 1023) << 52);
}

/// float8_e4m3fn has no infinity, and its NaN stands in.
constexpr std::uint64_t infinity_bits(Dtype dtype) {
  if (dtype == Dtype::float8_e4m3fn) return 0x7F;
  return low_bits(facts(dtype).exponent_bits) << fraction_bits(dtype);
}

/// A copy whose size the compiler knows in each branch.
inline void copy_item(void* to, const void* from, int bytes) {
  switch (bytes) {
    case 1: std::memcpy(to, from, 1); break;
    case 2: std::memcpy(to, from, 2); break;
    case 4: std::memcpy(to, from, 4); break;
    default: std::memcpy(to, from, 8); break;
  }
}

inline std::uint64_t load_bits(const std::byte* from, Dtype dtype) {
  std::uint64_t bits = 0;
  copy_item(&bits, from, item_size(dtype));
  return bits;
}

inline void store_bits(std::byte* to, Dtype dtype, std::uint64_t bits) { copy_item(to, &bits, item_size(dtype)); }

constexpr std::int64_t decode_integer(Dtype dtype, std::uint64_t bits) {
  if (dtype == Dtype::boolean || dtype == Dtype::uint8) return static_cast<std::int64_t>(bits);
  return static_cast<std::int64_t>((bits ^ sign_bit(dtype)) - sign_bit(dtype));
}

constexpr double decode(Dtype dtype, std::uint64_t bits) {
  if (dtype == Dtype::float64) return std::bit_cast<double>(bits);
  if (dtype == Dtype::float32) return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
  if (!is_floating(dtype)) return static_cast<double>(decode_integer(dtype, bits));
  const double sign = (bits & sign_bit(dtype)) != 0 ? -1 : 1;
  const std::uint64_t magnitude = bits & (sign_bit(dtype) - 1);
  if (magnitude >= infinity_bits(dtype)) {
    const bool infinite = magnitude == infinity_bits(dtype) && dtype != Dtype::float8_e4m3fn;
    return infinite ? sign * std::numeric_limits<double>::infinity() : std::numeric_limits<double>::quiet_NaN();
  }
  const int shift = fraction_bits(dtype);
  const auto exponent = static_cast<int>(magnitude >> shift);
  const std::uint64_t significand = (magnitude & low_bits(shift)) | (exponent > 0 ? std::uint64_t{1} << shift : 0);
  return sign * static_cast<double>(significand) * power_of_two(std::max(exponent, 1) - exponent_bias(dtype) - shift);
}

constexpr double largest_finite(Dtype dtype) { return decode(dtype, infinity_bits(dtype) - 1); }
constexpr double smallest_subnormal(Dtype dtype) { return decode(dtype, 1); }
constexpr double smallest_normal(Dtype dtype) { return power_of_two(1 - exponent_bias(dtype)); }

/// The largest relative error of one rounding to nearest.
constexpr double unit_roundoff(Dtype dtype) { return power_of_two(-facts(dtype).digits); }

/// The bits of a finite value that the dtype holds exactly.
constexpr std::uint64_t encode_exact(Dtype dtype, double value) {
  if (!is_floating(dtype)) {
    return static_cast<std::uint64_t>(static_cast<std::int64_t>(value)) & low_bits(8 * item_size(dtype));
  }
  if (dtype == Dtype::float64) return std::bit_cast<std::uint64_t>(value);
  const std::uint64_t sign = value < 0 ? sign_bit(dtype) : 0;
  const double magnitude = value < 0 ? -value : value;
  if (magnitude < smallest_normal(dtype)) {
    return sign | static_cast<std::uint64_t>(magnitude / smallest_subnormal(dtype));
  }
  const std::uint64_t rebias = static_cast<std::uint64_t>(1023 - exponent_bias(dtype)) << 52;
  return sign | ((std::bit_cast<std::uint64_t>(magnitude) - rebias) >> (52 - fraction_bits(dtype)));
}

inline std::string scalar_text(Dtype dtype, std::uint64_t bits) {
  if (dtype == Dtype::boolean) return bits != 0 ? "true" : "false";
  if (!is_floating(dtype)) return std::to_string(decode_integer(dtype, bits));
  const double value = decode(dtype, bits);
  return dtype == Dtype::float64 ? number_text(value) : number_text(static_cast<float>(value));
}

inline std::string element_text(Dtype dtype, const std::byte* element) {
  const Dtype part = part_dtype(dtype);
  std::string real = scalar_text(part, load_bits(element, part));
  if (!is_complex(dtype)) return real;
  return cat('(', real, ", ", scalar_text(part, load_bits(element + item_size(part), part)), ')');
}

}  // namespace stridecheck::detail
