#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <stridecheck/layout/arrangement.hpp>
#include <stridecheck/layout/dice.hpp>
#include <stridecheck/layout/dtype.hpp>
#include <stridecheck/layout/layout.hpp>
#include <stridecheck/layout/traits.hpp>
#include <vector>

namespace stridecheck {

/// A view that will be written must not overlap itself; one that is only read may.
enum class Access : std::uint8_t { read, write };

namespace detail {

inline constexpr int max_drawn_dims = 6;

/// Mostly tens of elements, with empty, size-one and odd dimensions.
inline Shape draw_small_shape(Dice& dice) {
  constexpr std::int64_t most_elements = 256;
  Shape shape(dice.pick<std::size_t>({0, 1, 1, 1, 2, 2, 2, 2, 3, 3, 4, 4, 4, 4, 5, 5, max_drawn_dims}));
  for (std::int64_t& size : shape) size = dice.pick<std::int64_t>({1, 1, 2, 2, 2, 3, 3, 4, 5, 7, 8});
  if (shape.empty()) return shape;
  const auto any_dim = [&]() -> std::int64_t& { return shape[dice.between<std::size_t>(0, shape.size() - 1)]; };
  if (shape.size() <= 2 && dice.percent(25)) any_dim() = dice.between(9, 70);
  while (element_count(shape) > most_elements) {
    std::int64_t& largest = *std::max_element(shape.begin(), shape.end());
    largest = (largest + 1) / 2;
  }
  if (dice.percent(4)) any_dim() = 0;
  return shape;
}

/// From hundreds of elements up to about `most_elements`, evenly on a logarithmic scale. Half lie at or
/// beside a power of two, where backends change chunk or protocol.
inline Shape draw_large_shape(Dice& dice, std::int64_t most_elements, std::int64_t lowest_power = 512) {
  std::vector<std::int64_t> powers{lowest_power};
  while (2 * powers.back() <= most_elements) powers.push_back(2 * powers.back());
  const std::int64_t power = dice.pick(powers);
  const std::int64_t count = dice.percent(50) ? power + dice.between(-1, 1) : dice.between(power / 2, power);
  Shape shape(dice.pick<std::size_t>({1, 1, 2, 3, 4}), 1);
  for (std::size_t dim = 1; dim < shape.size(); ++dim) shape[dim] = dice.between(1, 5);
  shape[0] = count / element_count(shape);
  dice.shuffle(shape);
  return shape;
}

inline Dtype draw_dtype(Dice& dice) { return dice.percent(15) ? Dtype::float32 : dice.pick(all_dtypes); }

inline void draw_order(Dice& dice, Arrangement& arrangement) {
  const std::size_t dim_count = arrangement.dims.size();
  if ((dim_count == 4 || dim_count == 5) && dice.percent(65)) {
    arrangement.order = channels_last_order(dim_count);
  } else {
    dice.shuffle(arrangement.order);
  }
}

/// Adds one trait, if the shape, dtype and access allow it.
inline void draw_trait(Dice& dice, Arrangement& arrangement, const Shape& shape, Dtype dtype, Access access) {
  std::vector<std::size_t> long_dims;
  std::vector<std::size_t> unit_dims;
  for (std::size_t dim = 0; dim < shape.size(); ++dim) (shape[dim] > 1 ? long_dims : unit_dims).push_back(dim);
  std::vector<Trait> choices{Trait::offset, Trait::misaligned};
  const auto allow = [&](bool possible, Trait trait, std::size_t weight) {
    if (possible) choices.insert(choices.end(), weight, trait);
  };
  allow(!long_dims.empty(), Trait::gaps, 3);
  allow(!long_dims.empty() && access == Access::read, Trait::overlap, 2);
  allow(shape.size() > 1, Trait::permuted, 4);
  allow(!unit_dims.empty(), Trait::size_one_stride, 1);
  allow(is_complex(dtype), Trait::conjugate, 2);
  allow(can_be_negative_view(dtype), Trait::negative, 1);
  switch (dice.pick(choices)) {
    case Trait::gaps: arrangement.dims[dice.pick(long_dims)].gap = dice.pick({1, 1, 1, 2, 3}); break;
    case Trait::overlap: {
      Arrangement::Dim& dim = arrangement.dims[dice.pick(long_dims)];
      dim = long_dims.size() == 1 || dice.percent(50) ? Arrangement::Dim{0, 0}
                                                      : Arrangement::Dim{-dice.between(1, 3), {}};
      break;
    }
    case Trait::permuted: draw_order(dice, arrangement); break;
    case Trait::size_one_stride: arrangement.dims[dice.pick(unit_dims)].pinned = dice.pick({0, 1, 2, 7, 1000}); break;
    case Trait::offset: arrangement.offset = std::int64_t{dice.between(1, 5)} * vector_bytes / item_size(dtype); break;
    case Trait::misaligned: arrangement.offset = dice.between(1, 17); break;
    case Trait::conjugate: arrangement.conjugate = true; break;
    case Trait::negative: arrangement.negative = true; break;
  }
}

/// Mostly one trait, sometimes up to four.
inline Layout draw_awkward_layout(Dice& dice, const Shape& shape, Dtype dtype, Access access) {
  Arrangement arrangement(shape.size());
  for (int traits = dice.pick({1, 1, 1, 1, 1, 2, 2, 3, 4}); traits > 0; --traits) {
    draw_trait(dice, arrangement, shape, dtype, access);
  }
  return arrangement.apply(shape);
}

}  // namespace detail
}  // namespace stridecheck
