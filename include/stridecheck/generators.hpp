#pragma once

// RapidCheck generators of shapes, dtypes and layouts. They need no LibTorch.

#include <rapidcheck.h>

#include <cstddef>
#include <cstdint>
#include <ostream>
#include <stridecheck/layout/arrangement.hpp>
#include <stridecheck/layout/draw.hpp>
#include <stridecheck/layout/dtype.hpp>
#include <stridecheck/layout/layout.hpp>
#include <stridecheck/layout/traits.hpp>
#include <stridecheck/support/choices.hpp>
#include <stridecheck/support/structural_generator.hpp>
#include <utility>
#include <vector>

namespace stridecheck {

inline std::ostream& operator<<(std::ostream& out, Dtype dtype) { return out << name(dtype); }

namespace detail {

inline Shape draw_shape(Choices& choices) {
  return choices.percent(2) ? draw_large_shape(choices, std::int64_t{1} << 18) : draw_small_shape(choices);
}

inline Layout draw_layout(Choices& choices, const Shape& shape, Dtype dtype, Access access) {
  return choices.percent(15) ? Layout::contiguous(shape) : draw_awkward_layout(choices, shape, dtype, access);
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
      [=, shape = std::move(shape)](Choices& choices) { return detail::draw_layout(choices, shape, dtype, access); },
      [=](const Layout& drawn) { return detail::plainer_layouts(drawn, dtype); });
}

/// Layouts of any shape. The shape shrinks too, and the layout keeps its character as it does.
inline rc::Gen<Layout> layout(Dtype dtype = Dtype::float32, Access access = Access::write) {
  return detail::structural_generator<Layout>(
      [=](Choices& choices) { return detail::draw_layout(choices, detail::draw_shape(choices), dtype, access); },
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
