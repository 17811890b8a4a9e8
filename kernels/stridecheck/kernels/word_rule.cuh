#pragma once

#include <cstdint>
#include <stridecheck/kernels/intrinsics.cuh>
#include <stridecheck/layout/values.hpp>

namespace stridecheck::detail {

/// `WordStream`, for an index that is given as a lane's first index plus an advance that all lanes share.
///
/// The stream's first step is `(index + shift) * golden_ratio`, modulo 2^32, and a product distributes over a sum. So
/// the advance and the shift are multiplied once for a chunk, and the step costs a lane one instruction.
/// The tests hold the two together bit for bit.
class WordRule {
 public:
  WordRule(ValueKey key, bool for_guards) {
    const std::uint32_t of_seed = next_word(key.seed);
    const std::uint32_t of_rank = next_word(of_seed ^ static_cast<std::uint32_t>(key.rank));
    shift_ = next_word(of_rank ^ static_cast<std::uint32_t>(2 * key.buffer + (for_guards ? 1 : 0)));
    mask_ = next_word(shift_);
    folded_mask_ = fold(mask_);
  }

  /// The word of the index `first + advance`, which must fit in `Index`.
  template <class Index>
  [[nodiscard]] __host__ __device__ std::uint32_t operator()(Index first, Index advance = 0) const {
    const std::uint32_t shared_part = (static_cast<std::uint32_t>(advance) + shift_) * golden_ratio;
    const std::uint32_t spread = multiply_add(static_cast<std::uint32_t>(first), golden_ratio, shared_part);
    return mix_folded(fold(spread) ^ mask_for(first + advance));
  }

 private:
  template <class Index>
  [[nodiscard]] __host__ __device__ std::uint32_t mask_for(Index index) const {
    if constexpr (sizeof(Index) == 4) {
      return folded_mask_;
    } else {
      return fold(static_cast<std::uint32_t>(index >> 32) * 0x27D4EB2FU + mask_);
    }
  }

  std::uint32_t shift_;
  std::uint32_t mask_;
  std::uint32_t folded_mask_;
};

}  // namespace stridecheck::detail
