#pragma once

#include <array>
#include <cstdint>
#include <stridecheck/kernels/chunk.cuh>
#include <stridecheck/kernels/narrow_floats.cuh>
#include <stridecheck/kernels/value_rule.cuh>

namespace stridecheck::detail {

/// `ValueRule` for a whole chunk at once. A narrow dtype is bound by arithmetic and not by memory, so these hold:
///
/// - Each lane gets exactly the bits that `ValueRule` gives its word.
/// - A choice that depends on the dtype or the pattern is made once for the chunk, outside the lanes.
/// - A narrow number stays in a 32-bit word, uncut, until its bytes are picked for the chunk.
template <class Bits>
class ChunkRule {
 public:
  using Words = std::array<std::uint32_t, lanes_of<Bits>>;

  explicit ChunkRule(const ValueRule<Bits>& rule)
      : rule_(rule),
        narrow_floats_(rule),
        mask_(chunk_of<Bits>(Words{}, [&](std::uint32_t /*word*/) { return rule.mask; })) {}

  [[nodiscard]] __host__ __device__ Chunk operator()(const Words& words) const {
    if (rule_.is_small_number()) return encoded(small_numbers(words));
    if (rule_.pattern == Pattern::full_range) return full_range(words);
    if (rule_.pattern == Pattern::guard) return guards(words);
    return masked(sparse_or_dense(words), mask_);
  }

  [[nodiscard]] __host__ __device__ SmallNumbers<Bits> small_numbers(const Words& words) const {
    const auto choice = [&](std::uint32_t word) { return rule_.choice(word); };
    const auto with_sign = [&](std::uint32_t word) { return static_cast<std::uint32_t>(rule_.small_number(word)); };
    if (rule_.sign_mask != 0) return {map_lanes(words, with_sign), 0};
    return {map_lanes(words, choice), static_cast<std::uint32_t>(rule_.lowest)};
  }

  /// The dtype must hold each scaled number exactly.
  [[nodiscard]] __host__ __device__ Chunk encoded(const SmallNumbers<Bits>& numbers) const {
    const auto number = [&](std::uint32_t excess) { return numbers.number_of(excess); };
    const auto scaled = [&](std::uint32_t excess) { return rule_.encoded(number(excess)); };
    if (rule_.format.floating) {
      if constexpr (sizeof(Bits) <= 2) {
        return narrow_floats_(numbers);
      } else {
        return chunk_of<Bits>(numbers.excess, scaled);
      }
    }
    if (rule_.scale != 1) return chunk_of<Bits>(numbers.excess, scaled);
    return masked(chunk_of<Bits>(numbers.excess, number), mask_);
  }

 private:
  [[nodiscard]] __host__ __device__ Chunk full_range(const Words& words) const {
    if (rule_.format.floating) return chunk_of<Bits>(words, [&](std::uint32_t word) { return rule_.any_float(word); });
    return masked(chunk_of<Bits>(words, [&](std::uint32_t word) { return rule_.any_integer(word); }), mask_);
  }

  [[nodiscard]] __host__ __device__ Chunk guards(const Words& words) const {
    if (rule_.format.floating)
      return chunk_of<Bits>(words, [&](std::uint32_t word) { return rule_.guard_float(word); });
    return chunk_of<Bits>(words, [&](std::uint32_t word) { return rule_.guard_integer(word); });
  }

  /// `sparse_bits`, with its rounds outside the lanes.
  [[nodiscard]] __host__ __device__ Chunk sparse_or_dense(const Words& words) const {
    constexpr Chunk all_ones{~0U, ~0U, ~0U, ~0U};
    Chunk sparse = all_ones;
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
    for (int round = 0; round < rule_.limit; ++round) {
      const std::uint32_t offset = static_cast<std::uint32_t>(round) * 0x632BE5ABU;
      sparse = masked(sparse, chunk_of<Bits>(words, [&](std::uint32_t word) { return widen(word + offset); }));
    }
    return rule_.pattern == Pattern::sparse_bits ? sparse : flipped(sparse, all_ones);
  }

  ValueRule<Bits> rule_;
  NarrowFloats<Bits> narrow_floats_;
  Chunk mask_;
};

}  // namespace stridecheck::detail
