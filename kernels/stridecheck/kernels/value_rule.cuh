#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <stridecheck/kernels/intrinsics.cuh>
#include <stridecheck/layout/values.hpp>

// The value function of layout/values.hpp, with all that depends on the dtype worked out beforehand, so that a GPU
// runs it at the speed of its memory. The tests hold the two together bit for bit.
namespace stridecheck::detail {

template <class To, class From>
__host__ __device__ To same_bits(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

/// How a real dtype's bits stand for numbers. `Bits` is the unsigned type of its size.
template <class Bits>
struct Format {
  static constexpr Bits sign = Bits{1} << (8 * sizeof(Bits) - 1);

  explicit Format(Dtype dtype)
      : floating(is_floating(dtype)),
        is_bool(dtype == Dtype::boolean),
        is_signed(dtype != Dtype::uint8 && !is_bool),
        has_infinity(dtype != Dtype::float8_e4m3fn),
        fraction(fraction_bits(dtype)),
        bias(floating ? exponent_bias(dtype) : 0),
        infinity(floating ? static_cast<Bits>(infinity_bits(dtype)) : 0),
        from_float32(std::ldexp(1.0F, 127 - (floating && sizeof(Bits) < 4 ? bias : 127))) {}

  [[nodiscard]] __host__ __device__ std::int64_t integer(Bits bits) const {
    if (!is_signed) return is_bool ? bits != 0 : static_cast<std::int64_t>(bits);
    return static_cast<std::int64_t>((std::uint64_t{bits} ^ sign) - sign);
  }

  [[nodiscard]] __host__ __device__ double number(Bits bits) const {
    if (!floating) return static_cast<double>(integer(bits));
    if constexpr (sizeof(Bits) == 8) {
      return same_bits<double>(bits);
    } else {
      const auto magnitude = static_cast<std::uint32_t>(bits & (sign - 1));
      float value = same_bits<float>(magnitude << (23 - fraction)) * from_float32;
      if (magnitude >= infinity) value = magnitude == infinity && has_infinity ? INFINITY : NAN;
      return (bits & sign) != 0 ? -value : value;
    }
  }

  bool floating;
  bool is_bool;
  bool is_signed;
  bool has_infinity;
  int fraction;
  int bias;
  Bits infinity;
  float from_float32;
};

template <class Bits>
struct ValueRule {
  ValueRule(Dtype dtype, const Values& values)
      : format(dtype),
        pattern(values.pattern),
        limit(values.limit),
        choices(pattern == Pattern::nonzero ? static_cast<std::uint32_t>(limit)
                                            : (format.is_signed ? 2U : 1U) * static_cast<std::uint32_t>(limit) + 1),
        lowest(pattern == Pattern::nonzero ? 1
               : format.is_signed          ? -limit
                                           : 0),
        sign_mask(pattern == Pattern::nonzero && format.is_signed ? 1 : 0),
        mask(format.is_bool && pattern != Pattern::guard ? 1 : static_cast<Bits>(~Bits{0})),
        scale(power_of_two(values.exponent)),
        to_float32(static_cast<float>(scale) / format.from_float32) {}

  [[nodiscard]] __host__ __device__ bool is_small_number() const { return pattern <= Pattern::nonzero; }

  /// All of `small_number` for `Pattern::integers`.
  [[nodiscard]] __host__ __device__ std::int32_t choice(std::uint32_t word) const {
    return static_cast<std::int32_t>(high_product(word, choices) + static_cast<std::uint32_t>(lowest));
  }

  [[nodiscard]] __host__ __device__ std::int32_t small_number(std::uint32_t word) const {
    const std::int32_t number = choice(word);
    return (word & sign_mask) != 0 ? -number : number;
  }

  /// The dtype must hold the scaled number exactly.
  [[nodiscard]] __host__ __device__ Bits encoded(std::int32_t number) const {
    if (!format.floating)
      return static_cast<Bits>(scale == 1 ? number : static_cast<std::int64_t>(number * scale)) & mask;
    if constexpr (sizeof(Bits) == 8) {
      return same_bits<Bits>(number * scale);
    } else {
      // The factor moves the exponent to where the narrow format has it, subnormals included.
      const auto wide = same_bits<std::uint32_t>(static_cast<float>(number) * to_float32);
      if constexpr (sizeof(Bits) == 4) return wide;
      return static_cast<Bits>(((wide >> 31) != 0 ? format.sign : 0) |
                               ((wide & 0x7FFFFFFFU) >> (23 - format.fraction)));
    }
  }

  [[nodiscard]] __host__ __device__ Bits operator()(std::uint32_t word) const {
    if (is_small_number()) return encoded(small_number(word));
    if (pattern == Pattern::full_range) return format.floating ? any_float(word) : any_integer(word) & mask;
    if (pattern == Pattern::guard) return format.floating ? guard_float(word) : guard_integer(word);
    const auto sparse = static_cast<Bits>(sparse_bits(word, limit));
    return static_cast<Bits>(pattern == Pattern::sparse_bits ? sparse : ~sparse) & mask;
  }

  /// `Pattern::full_range` for an integer type.
  [[nodiscard]] __host__ __device__ Bits any_integer(std::uint32_t word) const {
    const auto any = static_cast<Bits>(widen(word));
    const Bits special = extreme(word, below_top, top, top | below_top);
    return (word & 15) < 2 ? special : any;
  }

  /// `Pattern::full_range` for a floating type. Every kind of value is worked out, since lanes cannot branch apart.
  [[nodiscard]] __host__ __device__ Bits any_float(std::uint32_t word) const {
    const auto any = static_cast<Bits>(widen(word));
    const Bits special = extreme(word, format.infinity, below_top, static_cast<Bits>(format.infinity - 1));
    const Bits subnormal = any & fraction_mask();
    const Bits near_one = binade(static_cast<int>((word >> 4) & 3) - 2, any);
    const std::uint32_t kind = word & 15;
    const Bits rare = kind < 2 ? special : subnormal;
    const Bits common = kind < 8 ? any : near_one;
    return (any & top) | (kind < 4 ? rare : common);
  }

  [[nodiscard]] __host__ __device__ static Bits guard_integer(std::uint32_t word) {
    return static_cast<Bits>((widen(word) & 0x7F7F7F7F7F7F7F7FU) | 0x2020202020202020U);
  }

  [[nodiscard]] __host__ __device__ Bits guard_float(std::uint32_t word) const {
    return binade(-1 - static_cast<int>(word & 3), static_cast<Bits>(widen(word) | 1));
  }

  Format<Bits> format;
  Pattern pattern;
  int limit;
  std::uint32_t choices;
  std::int32_t lowest;
  std::uint32_t sign_mask;
  Bits mask;
  double scale;
  float to_float32;

 private:
  static constexpr Bits top = Format<Bits>::sign;
  static constexpr auto below_top = static_cast<Bits>(top - 1);

  [[nodiscard]] __host__ __device__ Bits binade(int exponent, Bits any) const {
    return static_cast<Bits>((static_cast<Bits>(format.bias + exponent) << format.fraction) | (any & fraction_mask()));
  }

  [[nodiscard]] __host__ __device__ Bits fraction_mask() const {
    return static_cast<Bits>((Bits{1} << format.fraction) - 1);
  }

  /// Zero or one of three others, as two bits of the word pick.
  [[nodiscard]] __host__ __device__ static Bits extreme(std::uint32_t word, Bits second, Bits third, Bits fourth) {
    const bool is_odd = (word & 16) != 0;
    const Bits of_first_two = is_odd ? second : 0;
    const Bits of_last_two = is_odd ? fourth : third;
    return (word & 32) != 0 ? of_last_two : of_first_two;
  }
};

}  // namespace stridecheck::detail
