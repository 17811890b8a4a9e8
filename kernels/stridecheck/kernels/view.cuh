#pragma once

#include <cstddef>
#include <cstdint>
#include <stridecheck/kernels/chunk_rule.cuh>
#include <stridecheck/kernels/word_rule.cuh>
#include <stridecheck/layout/device_checks.hpp>

namespace stridecheck::detail {

template <class Bits>
Bits* first_number(const kernels::View& view) {
  return static_cast<Bits*>(view.storage) + view.layout.offset * part_count(view.dtype);
}

/// The sign bits by which a lazy view's storage differs from its values.
template <class Bits>
struct Flips {
  explicit Flips(const kernels::View& view)
      : even(view.layout.negative ? Format<Bits>::sign : 0),
        odd(view.layout.negative != (view.layout.conjugate && is_complex(view.dtype)) ? Format<Bits>::sign : 0) {}

  [[nodiscard]] __host__ __device__ bool any() const { return (even | odd) != 0; }
  [[nodiscard]] __host__ __device__ Bits at(std::uint64_t index) const { return (index & 1) != 0 ? odd : even; }

  Bits even;
  Bits odd;
};

template <class Index, class Bits>
__host__ __device__ auto words_at(const WordRule& words, const LaneIndices<Index, Bits>& indices) {
  return map_lanes(indices.first, [&](Index first) { return words(first, indices.advance); });
}

/// Returns `use(values_at)`, where `values_at(indices)` is the stored bits of a whole chunk. The loop over chunks goes
/// inside `use`, so that it is compiled once for each form of the rule.
template <class Bits, class Use>
__host__ __device__ auto with_stored_values(const ChunkRule<Bits>& rule, const WordRule& words,
                                            const Flips<Bits>& flips, Use use) {
  if (rule.has_quick_form() && !flips.any()) {
    return rule.with_quick_form([&](auto quick_form) {
      return use([&](const auto& indices) { return quick_form(words_at(words, indices)); });
    });
  }
  return use([&](const auto& indices) {
    const Chunk values = rule(words_at(words, indices));
    if (!flips.any()) return values;
    return flipped(values,
                   chunk_of<Bits>(indices.first, [&](auto first) { return flips.at(first + indices.advance); }));
  });
}

}  // namespace stridecheck::detail
