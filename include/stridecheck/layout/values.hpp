#pragma once

#include <array>
#include <cstdint>
#include <stridecheck/layout/dtype.hpp>
#include <stridecheck/layout/encoding.hpp>

// Every value is a function of (seed, rank, buffer, logical index). Stored cases depend on these
// functions bit for bit, and golden tests pin them.
namespace stridecheck {

/// Names one buffer's stream of values.
struct ValueKey {
  std::uint32_t seed = 0;
  int rank = 0;
  int buffer = 0;
};

enum class Pattern : std::uint8_t {
  integers,     ///< Whole numbers up to `limit` in magnitude, times 2^`exponent`.
  nonzero,      ///< The same without zero, so that a product survives.
  sparse_bits,  ///< Each bit is set with probability 2^-`limit`, so that an "or" does not saturate.
  dense_bits,   ///< Each bit is clear with probability 2^-`limit`, so that an "and" does not.
  full_range,   ///< Any bits, with NaN, infinities, zeros, subnormals and the extremes made common.
  guard,        ///< Finite, non-zero and small, so that adding to one changes it.
};

struct Values {
  Pattern pattern = Pattern::full_range;
  int limit = 1;
  int exponent = 0;
};

namespace detail {

constexpr std::uint32_t fold(std::uint32_t x) { return x ^ (x >> 16); }

constexpr std::uint32_t mix_folded(std::uint32_t x) {
  x *= 0x85EBCA6BU;
  return fold((x ^ (x >> 13)) * 0xC2B2AE35U);
}

/// MurmurHash3's 32-bit finaliser: a bijection with two multiplications.
constexpr std::uint32_t mix(std::uint32_t x) { return mix_folded(fold(x)); }

inline constexpr std::uint32_t golden_ratio = 0x9E3779B9U;

constexpr std::uint32_t next_word(std::uint32_t word) { return mix(word + golden_ratio); }

/// Keyed once per buffer; after that an element costs one `mix`.
class WordStream {
 public:
  constexpr WordStream(ValueKey key, bool for_guards)
      : shift_(next_word(next_word(next_word(key.seed) ^ static_cast<std::uint32_t>(key.rank)) ^
                         static_cast<std::uint32_t>(2 * key.buffer + (for_guards ? 1 : 0)))),
        mask_(next_word(shift_)) {}

  constexpr std::uint32_t operator()(std::uint64_t index) const {
    const auto low = static_cast<std::uint32_t>(index);
    const auto high = static_cast<std::uint32_t>(index >> 32);
    // `mix` of the two parts' xor. Folded apart, the second is the same for 2^32 elements, which saves a GPU a step.
    return mix_folded(fold((low + shift_) * golden_ratio) ^ fold(high * 0x27D4EB2FU + mask_));
  }

 private:
  std::uint32_t shift_;
  std::uint32_t mask_;
};

constexpr std::uint64_t widen(std::uint32_t word) {
  const std::uint32_t low = next_word(word);
  return (std::uint64_t{next_word(low)} << 32) | low;
}

constexpr std::int64_t scaled_below(std::uint32_t word, std::int64_t count) {
  return static_cast<std::int64_t>((word * static_cast<std::uint64_t>(count)) >> 32);
}

constexpr std::uint64_t small_number_bits(Dtype dtype, const Values& values, std::uint32_t word) {
  const std::int64_t limit = values.limit;
  const bool is_signed = dtype != Dtype::uint8 && dtype != Dtype::boolean;
  std::int64_t number = 0;
  if (values.pattern == Pattern::nonzero) {
    number = (1 + scaled_below(word, limit)) * (is_signed && (word & 1) != 0 ? -1 : 1);
  } else {
    number = is_signed ? scaled_below(word, 2 * limit + 1) - limit : scaled_below(word, limit + 1);
  }
  return encode_exact(dtype, static_cast<double>(number) * power_of_two(values.exponent));
}

constexpr std::uint64_t sparse_bits(std::uint32_t word, int rounds) {
  std::uint64_t bits = ~std::uint64_t{0};
  for (int round = 0; round < rounds; ++round) bits &= widen(word + static_cast<std::uint32_t>(round) * 0x632BE5ABU);
  return bits;
}

/// A positive float in [2^exponent, 2^(exponent + 1)).
constexpr std::uint64_t binade_bits(Dtype dtype, int exponent, std::uint64_t fraction) {
  const int shift = fraction_bits(dtype);
  return (static_cast<std::uint64_t>(exponent_bias(dtype) + exponent) << shift) | (fraction & low_bits(shift));
}

constexpr std::uint64_t full_range_bits(Dtype dtype, std::uint32_t word) {
  const std::uint64_t any = widen(word);
  const std::uint64_t top = sign_bit(dtype);
  const std::uint32_t kind = word & 15;
  const std::uint32_t pick = (word >> 4) & 3;
  if (!is_floating(dtype))
    return kind < 2 ? std::array<std::uint64_t, 4>{0, top - 1, top, ~std::uint64_t{0}}[pick] : any;
  const std::uint64_t sign = any & top;
  const std::uint64_t infinity = infinity_bits(dtype);
  if (kind < 2) return sign | std::array<std::uint64_t, 4>{0, infinity, top - 1, infinity - 1}[pick];
  if (kind < 4) return sign | (any & low_bits(fraction_bits(dtype)));
  if (kind < 8) return any;
  // Half of the values are of like size, since only those make a sum round and cancel.
  return sign | binade_bits(dtype, static_cast<int>(pick) - 2, any);
}

constexpr std::uint64_t guard_bits(Dtype dtype, std::uint32_t word) {
  const std::uint64_t any = widen(word);
  if (is_floating(dtype)) return binade_bits(dtype, -1 - static_cast<int>(word & 3), any | 1);
  return (any & 0x7F7F7F7F7F7F7F7FU) | 0x2020202020202020U;
}

/// The bits of one value of a real dtype, in the low bytes of the result.
constexpr std::uint64_t scalar_bits(Dtype dtype, const Values& values, std::uint32_t word) {
  const std::uint64_t mask = low_bits(dtype == Dtype::boolean ? 1 : 8 * item_size(dtype));
  switch (values.pattern) {
    case Pattern::integers:
    case Pattern::nonzero: return small_number_bits(dtype, values, word) & mask;
    case Pattern::sparse_bits: return sparse_bits(word, values.limit) & mask;
    case Pattern::dense_bits: return ~sparse_bits(word, values.limit) & mask;
    case Pattern::full_range: return full_range_bits(dtype, word) & mask;
    case Pattern::guard: break;
  }
  return guard_bits(dtype, word) & low_bits(8 * item_size(dtype));
}

}  // namespace detail
}  // namespace stridecheck
