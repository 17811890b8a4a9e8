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
/// - A branch on the dtype or the pattern is taken outside the lanes, and the commonest values have none at all.
/// - A narrow number stays in a 32-bit word, uncut, until its bytes are picked for the chunk.
template <class Bits>
class ChunkRule {
 public:
  using Words = std::array<std::uint32_t, lanes_of<Bits>>;
  using Numbers = std::array<std::int32_t, lanes_of<Bits>>;

  explicit ChunkRule(const ValueRule<Bits>& rule)
      : rule_(rule),
        narrow_floats_(rule),
        mask_(chunk_of<Bits>(Words{}, [&](std::uint32_t /*word*/) { return rule.mask; })) {}

  /// `Pattern::integers` in a narrow dtype has forms with no branch, so that a loop does nothing but the arithmetic.
  [[nodiscard]] __host__ __device__ bool has_quick_form() const {
    return sizeof(Bits) <= 2 && rule_.pattern == Pattern::integers && (rule_.format.floating || rule_.scale == 1);
  }

  /// Returns `use(quick_form)`, where `quick_form(words)` equals `(*this)(words)`. There must be such a form.
  template <class Use>
  [[nodiscard]] __host__ __device__ auto with_quick_form(Use use) const {
    if constexpr (sizeof(Bits) <= 2) {
      if (rule_.format.floating) return use([&](const Words& words) { return narrow_floats_.of_choices(words); });
    }
    return use([&](const Words& words) { return integers(choices(words)); });
  }

  [[nodiscard]] __host__ __device__ Chunk operator()(const Words& words) const {
    if (rule_.is_small_number()) return encoded(small_numbers(words));
    if (rule_.pattern == Pattern::full_range) return full_range(words);
    if (rule_.pattern == Pattern::guard) return guards(words);
    return masked(sparse_or_dense(words), mask_);
  }

  [[nodiscard]] __host__ __device__ Numbers small_numbers(const Words& words) const {
    if (rule_.sign_mask == 0) return choices(words);
    return map_lanes(words, [&](std::uint32_t word) { return rule_.small_number(word); });
  }

  /// The dtype must hold each scaled number exactly.
  [[nodiscard]] __host__ __device__ Chunk encoded(const Numbers& numbers) const {
    const auto scaled = [&](std::int32_t number) { return rule_.encoded(number); };
    if (rule_.format.floating) {
      if constexpr (sizeof(Bits) <= 2) {
        return narrow_floats_.of_numbers(numbers);
      } else {
        return chunk_of<Bits>(numbers, scaled);
      }
    }
    return rule_.scale == 1 ? integers(numbers) : chunk_of<Bits>(numbers, scaled);
  }

 private:
  [[nodiscard]] __host__ __device__ Numbers choices(const Words& words) const {
    return map_lanes(words, [&](std::uint32_t word) { return rule_.choice(word); });
  }

  [[nodiscard]] __host__ __device__ Chunk integers(const Numbers& numbers) const {
    return masked(chunk_of<Bits>(numbers, [](std::int32_t number) { return number; }), mask_);
  }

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
