#pragma once

#include <algorithm>
#include <cstddef>
#include <stridecheck/layout/draw.hpp>
#include <stridecheck/layout/dtype_traits.hpp>
#include <stridecheck/layout/traits.hpp>
#include <stridecheck/search/edit_list.hpp>
#include <vector>

// Features and shrink steps for cases that hold layouts. `layouts_of(Case&)` lists pointers to them.
namespace stridecheck::detail {

template <class Case>
void add_layout_features(FeatureList<Case>& features, Case drawn) {
  std::vector<Trait> present;
  for (const Layout* layout : layouts_of(drawn)) {
    for (const Trait trait : traits_of(*layout, drawn.dtype)) present.push_back(trait);
  }
  for (std::size_t index = 0; index < trait_names.size(); ++index) {
    const auto trait = static_cast<Trait>(index);
    features.add(contains(present, trait), name_of(trait), [trait](Case& c) {
      for (Layout* each : layouts_of(c)) *each = repaired(*each, c.dtype, trait);
    });
  }
}

template <class Case>
void add_dtype_features(FeatureList<Case>& features, const Case& drawn) {
  for (const auto& [trait, repair] : dtype_traits(drawn.dtype))
    features.add(true, trait, [dtype = repair](Case& c) { c.dtype = dtype; });
}

/// For cases whose shapes are free.
template <class Case>
void add_size_features(FeatureList<Case>& features, Case drawn) {
  const auto add = [&](std::string_view name, auto is_so) {
    const auto layouts = layouts_of(drawn);
    features.add(std::ranges::any_of(layouts, [&](const Layout* layout) { return is_so(*layout, drawn.world); }), name,
                 [is_so](Case& c) {
                   for (Layout* layout : layouts_of(c)) {
                     if (!is_so(*layout, c.world)) continue;
                     Shape shape = layout->shape.empty() ? Shape{1} : layout->shape;
                     std::ranges::replace(shape, 0, 1);
                     if (is_so(Layout::contiguous(shape), c.world)) shape[0] = (shape[0] / c.world + 1) * c.world;
                     *layout = refit(*layout, shape);
                   }
                 });
  };
  add("scalar", [](const Layout& layout, int /*world*/) { return layout.shape.empty(); });
  add("empty", [](const Layout& layout, int /*world*/) { return layout.size() == 0; });
  add("indivisible",
      [](const Layout& layout, int world) { return (layout.shape.empty() ? 1 : layout.shape[0]) % world != 0; });
}

/// Smaller shapes, then plainer strides. A shape that is not the layout's to choose is put back by `normalise`.
template <class Case>
void offer_simpler_layouts(ShrinkList<Case>& shrinks, Case drawn) {
  shrinks.begin_pass("layouts");
  const auto layouts = layouts_of(drawn);
  for (std::size_t i = 0; i < layouts.size(); ++i) {
    for (const auto& candidates : {smaller_layouts(*layouts[i]), plainer_layouts(*layouts[i], drawn.dtype)}) {
      for (const Layout& candidate : candidates) shrinks.offer([&](Case& c) { *layouts_of(c)[i] = candidate; });
    }
  }
}

/// The shrink passes of a case that is one list of tensors, or of actions on them.
template <class Case, class Item>
std::vector<ShrinkPass<Case>> smaller_lists(const Case& drawn, std::vector<Item> Case::* list,
                                            void (*normalise)(Case&)) {
  ShrinkList<Case> shrinks(drawn, normalise);
  shrinks.begin_pass("items");
  shrinks.offer_removals(list);
  shrinks.offer_fewer_ranks();
  offer_simpler_layouts(shrinks, drawn);
  shrinks.offer_plain_seed();
  return shrinks.take();
}

/// The layouts of a case's list of tensors.
inline std::vector<Layout*> pointers_to(std::vector<Layout>& layouts) {
  std::vector<Layout*> pointers;
  for (Layout& layout : layouts) pointers.push_back(&layout);
  return pointers;
}

/// Makes a layout one that LibTorch can write through, for this dtype.
inline void make_writable(Layout& layout, Dtype dtype) {
  layout.conjugate = layout.conjugate && is_complex(dtype);
  layout.negative = layout.negative && can_be_negative_view(dtype);
  if (!layout.is_unique()) layout = repaired(layout, dtype, Trait::overlap);
}

/// For a tensor that owns its values, as a parameter or a gradient does.
inline void make_eager(Layout& layout) { make_writable(layout, Dtype::int32); }

inline Layout draw_eager_layout(Choices& choices, const Shape& shape, int awkward_percent) {
  return choices.percent(awkward_percent) ? draw_awkward_layout(choices, shape, Dtype::int32, Access::write)
                                          : Layout::contiguous(shape);
}

/// Never large, since a case holds many tensors.
inline Shape draw_parameter_shape(Choices& choices) {
  Shape shape = draw_small_shape(choices);
  while (element_count(shape) > 70) shape.erase(shape.begin());
  return shape;
}

}  // namespace stridecheck::detail
