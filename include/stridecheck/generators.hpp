#pragma once

// RapidCheck generators of shapes, dtypes and layouts. They need no LibTorch.

#include <rapidcheck.h>

#include <cstddef>
#include <cstdint>
#include <ostream>
#include <stridecheck/layout/arrangement.hpp>
#include <stridecheck/layout/dice.hpp>
#include <stridecheck/layout/draw.hpp>
#include <stridecheck/layout/dtype.hpp>
#include <stridecheck/layout/layout.hpp>
#include <stridecheck/layout/traits.hpp>
#include <utility>
#include <vector>

namespace stridecheck {

inline std::ostream& operator<<(std::ostream& out, Dtype dtype) { return out << name(dtype); }

namespace detail {

inline Shape draw_shape(Dice& dice) {
  return dice.percent(2) ? draw_large_shape(dice, std::int64_t{1} << 18) : draw_small_shape(dice);
}

inline Layout draw_layout(Dice& dice, const Shape& shape, Dtype dtype, Access access) {
  return dice.percent(15) ? Layout::contiguous(shape) : draw_awkward_layout(dice, shape, dtype, access);
}

/// The same kind of layout with one dimension gone or shorter.
inline std::vector<Layout> smaller_layouts(const Layout& layout) {
  std::vector<Layout> result;
  for (std::size_t dim = 0; dim < layout.shape.size(); ++dim) {
    if (layout.shape.size() > 1) result.push_back(without_dim(layout, dim));
    for (const std::int64_t size : smaller_sizes(layout.shape[dim])) {
      Shape shape = layout.shape;
      shape[dim] = size;
      result.push_back(refit(layout, shape));
    }
  }
  return result;
}

}  // namespace detail

namespace gen {

/// 0 to 6 dimensions; mostly small, sometimes empty, and one in fifty large.
inline rc::Gen<Shape> shape() {
  return detail::structural_generator<Shape>(detail::draw_shape, [](const Shape& drawn) {
    std::vector<Shape> shapes;
    for (const Layout& layout : detail::smaller_layouts(Layout::contiguous(drawn))) shapes.push_back(layout.shape);
    return shapes;
  });
}

/// Any dtype. Shrinks to float32.
inline rc::Gen<Dtype> dtype() {
  return detail::structural_generator<Dtype>(detail::draw_dtype, [](Dtype drawn) {
    return drawn == Dtype::float32 ? std::vector<Dtype>{} : std::vector{Dtype::float32};
  });
}

/// Layouts of one shape. The dtype decides which offsets are misaligned and which lazy views exist.
inline rc::Gen<Layout> layout(Shape shape, Dtype dtype = Dtype::float32, Access access = Access::write) {
  return detail::structural_generator<Layout>(
      [=, shape = std::move(shape)](detail::Dice& dice) { return detail::draw_layout(dice, shape, dtype, access); },
      [=](const Layout& drawn) { return detail::plainer_layouts(drawn, dtype); });
}

/// Layouts of any shape. The shape shrinks too, and the layout keeps its character as it does.
inline rc::Gen<Layout> layout(Dtype dtype = Dtype::float32, Access access = Access::write) {
  return detail::structural_generator<Layout>(
      [=](detail::Dice& dice) { return detail::draw_layout(dice, detail::draw_shape(dice), dtype, access); },
      [=](const Layout& drawn) {
        auto layouts = detail::smaller_layouts(drawn);
        const auto plainer = detail::plainer_layouts(drawn, dtype);
        layouts.insert(layouts.end(), plainer.begin(), plainer.end());
        return layouts;
      });
}

}  // namespace gen
}  // namespace stridecheck

template <>
struct rc::Arbitrary<stridecheck::Layout> {
  static Gen<stridecheck::Layout> arbitrary() { return stridecheck::gen::layout(); }
};

template <>
struct rc::Arbitrary<stridecheck::Dtype> {
  static Gen<stridecheck::Dtype> arbitrary() { return stridecheck::gen::dtype(); }
};
