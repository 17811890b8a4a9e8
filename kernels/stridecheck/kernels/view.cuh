#pragma once

#include <cstddef>
#include <cstdint>
#include <stridecheck/kernels/value_rule.cuh>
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

/// The stored bits of a whole chunk. Each choice is made once, outside the lanes.
template <class Bits, class Index, int lanes>
__host__ __device__ void values_at(const ValueRule<Bits>& rule, const WordStream& words, const Flips<Bits>& flips,
                                   const Index (&indices)[lanes], Bits (&bits)[lanes]) {
  const auto each = [&](auto value_of) {
    for (int lane = 0; lane < lanes; ++lane) bits[lane] = value_of(words(indices[lane]));
  };
  if (rule.pattern == Pattern::integers && rule.format.floating) {
    each([&](std::uint32_t word) { return rule.encoded(rule.choice(word)); });
  } else if (rule.is_small_number() && rule.format.floating) {
    each([&](std::uint32_t word) { return rule.encoded(rule.small_number(word)); });
  } else if (rule.is_small_number() && rule.scale == 1) {
    each([&](std::uint32_t word) { return static_cast<Bits>(static_cast<Bits>(rule.small_number(word)) & rule.mask); });
  } else {
    each([&](std::uint32_t word) { return rule(word); });
  }
  if (!flips.any()) return;
  for (int lane = 0; lane < lanes; ++lane) bits[lane] ^= flips.at(indices[lane]);
}

}  // namespace stridecheck::detail
