#pragma once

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
template <class Bits>
class NarrowFloats {
 public:
  explicit NarrowFloats(const ValueRule<Bits>& rule) : to_float32_(rule.to_float32) {
    if (sizeof(Bits) > 2 || !rule.format.floating) return;
    const int exponent_bits = 8 * static_cast<int>(sizeof(Bits)) - 1 - rule.format.fraction;
    spare_bits_factor_ = 1U << (8 - exponent_bits);
  }

  [[nodiscard]] __host__ __device__ Chunk operator()(const SmallNumbers<Bits>& numbers) const {
    if constexpr (sizeof(Bits) == 1) {
      return of_8_bits(numbers);
    } else {
      return of_16_bits(numbers);
    }
  }

 private:
  [[nodiscard]] __host__ __device__ Chunk of_16_bits(const SmallNumbers<Bits>& numbers) const {
    const auto narrow = map_lanes(numbers.excess, [&](std::uint32_t excess) {
      const float wide = static_cast<float>(numbers.number_of(excess)) * to_float32_;
      return without_spare_bits(same_bits<std::uint32_t>(wide), 0x80000000U);
    });
    return make_chunk(
        [&](std::size_t word) { return pick_bytes(narrow[2 * word], narrow[2 * word + 1], high_halves); });
  }

  /// Floats near `pivot` are one apart, so adding a small number to its bits adds to its value. That saves a
  /// conversion. Scaling the pivot is exact and cannot overflow, since a float8's factor is tiny.
  [[nodiscard]] __host__ __device__ Chunk of_8_bits(const SmallNumbers<Bits>& numbers) const {
    constexpr float pivot = 0x1.8p23F;
    const std::uint32_t base = kept_whole(same_bits<std::uint32_t>(pivot) + numbers.base);
    const float scaled_pivot = pivot * to_float32_;
    const auto wide = map_lanes(numbers.excess, [&](std::uint32_t excess) {
      const auto beside_pivot = same_bits<float>(base + excess);
      return same_bits<std::uint32_t>(fmaf(beside_pivot, to_float32_, -scaled_pivot));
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

  float to_float32_;
  std::uint32_t spare_bits_factor_ = 1;
};

}  // namespace stridecheck::detail
