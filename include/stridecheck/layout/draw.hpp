#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <stridecheck/layout/arrangement.hpp>
#include <stridecheck/layout/dtype.hpp>
#include <stridecheck/layout/layout.hpp>
#include <stridecheck/layout/traits.hpp>
#include <stridecheck/support/choices.hpp>
#include <vector>

namespace stridecheck {

/// A view that will be written must not overlap itself; one that is only read may.
enum class Access : std::uint8_t { read, write };

namespace detail {

inline constexpr int max_drawn_dims = 6;

/// Mostly tens of elements, with empty, size-one and odd dimensions.
inline Shape draw_small_shape(Choices& choices) {
  constexpr std::int64_t most_elements = 256;
  Shape shape(choices.pick<std::size_t>({0, 1, 1, 1, 2, 2, 2, 2, 3, 3, 4, 4, 4, 4, 5, 5, max_drawn_dims}));
  for (std::int64_t& size : shape) size = choices.pick<std::int64_t>({1, 1, 2, 2, 2, 3, 3, 4, 5, 7, 8});
  if (shape.empty()) return shape;
  const auto any_dim = [&]() -> std::int64_t& { return shape[choices.between<std::size_t>(0, shape.size() - 1)]; };
  if (shape.size() <= 2 && choices.percent(25)) any_dim() = choices.between(9, 70);
  while (element_count(shape) > most_elements) {
    std::int64_t& largest = *std::max_element(shape.begin(), shape.end());
    largest = (largest + 1) / 2;
  }
  if (choices.percent(4)) any_dim() = 0;
  return shape;
}

/// From hundreds of elements up to about `most_elements`, evenly on a logarithmic scale. Half lie at or
/// beside a power of two, where backends change chunk or protocol.
inline Shape draw_large_shape(Choices& choices, std::int64_t most_elements, std::int64_t lowest_power = 512) {
  std::vector<std::int64_t> powers{lowest_power};
  while (2 * powers.back() <= most_elements) powers.push_back(2 * powers.back());
  const std::int64_t power = choices.pick(powers);
  const std::int64_t count = choices.percent(50) ? power + choices.between(-1, 1) : choices.between(power / 2, power);
  Shape shape(choices.pick<std::size_t>({1, 1, 2, 3, 4}), 1);
  for (std::size_t dim = 1; dim < shape.size(); ++dim) shape[dim] = choices.between(1, 5);
  shape[0] = count / element_count(shape);
  choices.shuffle(shape);
  return shape;
}

inline Dtype draw_dtype(Choices& choices) { return choices.percent(15) ? Dtype::float32 : choices.pick(all_dtypes); }

inline void draw_order(Choices& choices, Arrangement& arrangement) {
  const std::size_t dim_count = arrangement.dims.size();
  if ((dim_count == 4 || dim_count == 5) && choices.percent(65)) {
    arrangement.order = channels_last_order(dim_count);
  } else {
    choices.shuffle(arrangement.order);
  }
}

/// Adds one trait, if the shape, dtype and access allow it.
inline void draw_trait(Choices& choices, Arrangement& arrangement, const Shape& shape, Dtype dtype, Access access) {
  std::vector<std::size_t> long_dims;
  std::vector<std::size_t> unit_dims;
  for (std::size_t dim = 0; dim < shape.size(); ++dim) (shape[dim] > 1 ? long_dims : unit_dims).push_back(dim);
  std::vector<Trait> possible_traits{Trait::offset, Trait::misaligned};
  const auto allow = [&](bool possible, Trait trait, std::size_t weight) {
    if (possible) possible_traits.insert(possible_traits.end(), weight, trait);
  };
  allow(!long_dims.empty(), Trait::gaps, 3);
  allow(!long_dims.empty() && access == Access::read, Trait::overlap, 2);
  allow(shape.size() > 1, Trait::permuted, 4);
  allow(!unit_dims.empty(), Trait::size_one_stride, 1);
  allow(is_complex(dtype), Trait::conjugate, 2);
  allow(can_be_negative_view(dtype), Trait::negative, 1);
  switch (choices.pick(possible_traits)) {
    case Trait::gaps: arrangement.dims[choices.pick(long_dims)].gap = choices.pick({1, 1, 1, 2, 3}); break;
    case Trait::overlap: {
      Arrangement::Dim& dim = arrangement.dims[choices.pick(long_dims)];
      dim = long_dims.size() == 1 || choices.percent(50) ? Arrangement::Dim{0, 0}
                                                         : Arrangement::Dim{-choices.between(1, 3), {}};
      break;
    }
    case Trait::permuted: draw_order(choices, arrangement); break;
    case Trait::size_one_stride:
      arrangement.dims[choices.pick(unit_dims)].pinned = choices.pick({0, 1, 2, 7, 1000});
      break;
    case Trait::offset:
      arrangement.offset = std::int64_t{choices.between(1, 5)} * vector_bytes / item_size(dtype);
      break;
    case Trait::misaligned: arrangement.offset = choices.between(1, 17); break;
    case Trait::conjugate: arrangement.conjugate = true; break;
    case Trait::negative: arrangement.negative = true; break;
  }
}

/// Mostly one trait, sometimes up to four.
inline Layout draw_awkward_layout(Choices& choices, const Shape& shape, Dtype dtype, Access access) {
  Arrangement arrangement(shape.size());
  for (int traits = choices.pick({1, 1, 1, 1, 1, 2, 2, 3, 4}); traits > 0; --traits) {
    draw_trait(choices, arrangement, shape, dtype, access);
  }
  return arrangement.apply(shape);
}

}  // namespace detail
}  // namespace stridecheck
