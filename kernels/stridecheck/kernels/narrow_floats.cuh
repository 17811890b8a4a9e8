#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <stridecheck/kernels/chunk.cuh>
#include <stridecheck/kernels/value_rule.cuh>

namespace stridecheck::detail {

/// Turns scaled whole numbers into floats of 8 or 16 bits, which must hold them exactly. It rests on these:
///
/// - Times `ValueRule::to_float32`, a number is a float32 with the narrow float's exponent and fraction, subnormals
///   included. Between the sign and those lie the spare exponent bits, which are zero.
/// - So shifting the spare bits out and putting the sign back leaves the narrow float at the float32's high end.
/// - A float8 lies wholly in the high half of its float32, so two such halves in one word are shifted at once.
/// - Floats near `pivot` are one apart, so adding a small number to its bits adds to its value, with no conversion.
template <class Bits>
class NarrowFloats {
 public:
  using Numbers = std::array<std::int32_t, lanes_of<Bits>>;
  using Words = std::array<std::uint32_t, lanes_of<Bits>>;

  explicit NarrowFloats(const ValueRule<Bits>& rule)
      : choices_(rule.choices),
        lowest_beside_pivot_(pivot_bits + static_cast<std::uint32_t>(rule.lowest)),
        to_float32_(rule.to_float32) {
    if (sizeof(Bits) > 2 || !rule.format.floating) return;
    const int exponent_bits = 8 * static_cast<int>(sizeof(Bits)) - 1 - rule.format.fraction;
    spare_bits_factor_ = 1U << (8 - exponent_bits);
  }

  [[nodiscard]] __host__ __device__ Chunk of_numbers(const Numbers& numbers) const {
    return encoded(
        map_lanes(numbers, [](std::int32_t number) { return pivot_bits + static_cast<std::uint32_t>(number); }));
  }

  /// `of_numbers` of each word's `ValueRule::choice`, with the pivot added by the multiplication that chooses.
  [[nodiscard]] __host__ __device__ Chunk of_choices(const Words& words) const {
    return encoded(
        map_lanes(words, [&](std::uint32_t word) { return high_product(word, choices_) + lowest_beside_pivot_; }));
  }

 private:
  static constexpr float pivot = 0x1.8p23F;
  static constexpr std::uint32_t pivot_bits = 0x4B400000;

  [[nodiscard]] __host__ __device__ Chunk encoded(const Words& beside_pivot) const {
    if constexpr (sizeof(Bits) == 1) {
      return in_8_bits(beside_pivot);
    } else {
      return in_16_bits(beside_pivot);
    }
  }

  [[nodiscard]] __host__ __device__ Chunk in_16_bits(const Words& beside_pivot) const {
    const auto narrow = map_lanes(beside_pivot, [&](std::uint32_t bits) {
      const float wide = (same_bits<float>(bits) - pivot) * to_float32_;
      return without_spare_bits(same_bits<std::uint32_t>(wide), 0x80000000U);
    });
    return make_chunk(
        [&](std::size_t word) { return pick_bytes(narrow[2 * word], narrow[2 * word + 1], high_halves); });
  }

  [[nodiscard]] __host__ __device__ Chunk in_8_bits(const Words& beside_pivot) const {
    // A float8's factor is tiny, so the scaled pivot cannot overflow, and one instruction subtracts and scales.
    const float scaled_pivot = pivot * to_float32_;
    const auto wide = map_lanes(beside_pivot, [&](std::uint32_t bits) {
      return same_bits<std::uint32_t>(fmaf(same_bits<float>(bits), to_float32_, -scaled_pivot));
    });
    // The shift moves the lower float8's sign into the third byte, which is not picked.
    const auto pair_at = [&](std::size_t lane) {
      return without_spare_bits(pick_bytes(wide[lane], wide[lane + 1], high_halves), 0x80008000U);
    };
    return make_chunk(
        [&](std::size_t word) { return pick_bytes(pair_at(4 * word), pair_at(4 * word + 2), odd_bytes); });
  }

  /// A multiplication does the shift, because the hash keeps the GPU's shifter busy.
  [[nodiscard]] __host__ __device__ std::uint32_t without_spare_bits(std::uint32_t bits, std::uint32_t signs) const {
    return (bits & signs) | (bits * spare_bits_factor_);
  }

  std::uint32_t choices_;
  std::uint32_t lowest_beside_pivot_;
  float to_float32_;
  std::uint32_t spare_bits_factor_ = 1;
};

}  // namespace stridecheck::detail
