#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <stridecheck/layout/arrangement.hpp>
#include <stridecheck/layout/dtype.hpp>
#include <stridecheck/layout/layout.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace stridecheck::detail {

/// The ways in which a layout departs from a fresh tensor's. Each can be repaired alone.
enum class Trait : std::uint8_t { gaps, overlap, permuted, size_one_stride, offset, misaligned, conjugate, negative };

inline constexpr std::array<std::string_view, 8> trait_names{"gaps",   "overlap",    "permuted",  "size_one_stride",
                                                             "offset", "misaligned", "conjugate", "negative"};

constexpr std::string_view name_of(Trait trait) { return trait_names[static_cast<std::size_t>(trait)]; }

inline constexpr int vector_bytes = 16;

inline Layout repaired(const Layout& layout, Dtype dtype, Trait trait) {
  Arrangement arrangement = Arrangement::of(layout);
  for (std::size_t i = 0; i < layout.shape.size(); ++i) {
    auto& [gap, pinned] = arrangement.dims[i];
    if ((trait == Trait::gaps && gap > 0) || (trait == Trait::overlap && gap < 0)) gap = 0;
    if (trait == (layout.shape[i] > 1 ? Trait::overlap : Trait::size_one_stride)) pinned.reset();
  }
  if (trait == Trait::permuted) arrangement.restore_order();
  if (trait == Trait::offset) arrangement.offset = 0;
  if (trait == Trait::misaligned) {
    const int step = vector_bytes / item_size(dtype);
    arrangement.offset = (layout.offset + step - 1) / step * step;
  }
  if (trait == Trait::conjugate) arrangement.conjugate = false;
  if (trait == Trait::negative) arrangement.negative = false;
  return arrangement.apply(layout.shape);
}

inline std::vector<Trait> traits_of(const Layout& layout, Dtype dtype) {
  std::array<bool, trait_names.size()> holds{};
  const auto note = [&](Trait trait, bool present) { holds[static_cast<std::size_t>(trait)] |= present; };
  const Arrangement arrangement = Arrangement::of(layout);
  for (std::size_t i = 0; i < layout.shape.size(); ++i) {
    const auto& [gap, pinned] = arrangement.dims[i];
    note(Trait::gaps, gap > 0);
    note(Trait::overlap, gap < 0);
    note(layout.shape[i] > 1 ? Trait::overlap : Trait::size_one_stride, pinned.has_value());
  }
  note(Trait::permuted, Arrangement::is_permuted(layout));
  note(Trait::offset, layout.offset != 0);
  note(Trait::misaligned, layout.offset * item_size(dtype) % vector_bytes != 0);
  note(Trait::conjugate, layout.conjugate);
  note(Trait::negative, layout.negative);
  std::vector<Trait> traits;
  for (std::size_t i = 0; i < holds.size(); ++i) {
    if (holds[i]) traits.push_back(static_cast<Trait>(i));
  }
  return traits;
}

/// Channels innermost, then the spatial dimensions, then the batch.
inline std::vector<std::size_t> channels_last_order(std::size_t dim_count) {
  std::vector<std::size_t> order{1};
  for (std::size_t dim = dim_count - 1; dim > 1; --dim) order.push_back(dim);
  order.push_back(0);
  return order;
}

/// Finer names than the traits', for the coverage table.
inline std::vector<std::string> layout_labels(const Layout& layout, Dtype dtype) {
  std::vector<std::string> labels;
  for (const Trait trait : traits_of(layout, dtype)) labels.emplace_back(name_of(trait));
  if (labels.empty()) return {"contiguous"};
  const std::size_t dim_count = layout.shape.size();
  if ((dim_count == 4 || dim_count == 5) && contains(labels, "permuted")) {
    Arrangement channels_last(dim_count);
    channels_last.order = channels_last_order(dim_count);
    if (channels_last.apply(layout.shape).strides == layout.strides) {
      labels.emplace_back(dim_count == 4 ? "channels_last" : "channels_last_3d");
    }
  }
  const auto dims = layout.dims_by_stride();
  if (!dims.empty() && layout.strides[dims.front()] == 0) labels.emplace_back("broadcast");
  return labels;
}

/// Layouts of the same shape that are one step plainer, boldest first.
inline std::vector<Layout> plainer_layouts(const Layout& layout, Dtype dtype) {
  std::vector<Layout> result;
  const auto offer = [&](const Layout& candidate) {
    if (candidate != layout && !contains(result, candidate)) result.push_back(candidate);
  };
  offer(Layout::contiguous(layout.shape));
  for (const Trait trait : traits_of(layout, dtype)) {
    if (trait != Trait::misaligned) offer(repaired(layout, dtype, trait));
  }
  const Arrangement arrangement = Arrangement::of(layout);
  const auto offer_edit = [&](auto edit) {
    Arrangement edited = arrangement;
    edit(edited);
    offer(edited.apply(layout.shape));
  };
  for (const std::int64_t offset : {std::int64_t{1}, layout.offset / 2}) {
    if (offset < layout.offset) offer_edit([&](Arrangement& edited) { edited.offset = offset; });
  }
  for (std::size_t dim = 0; dim < layout.shape.size(); ++dim) {
    offer_edit([&](Arrangement& edited) { edited.dims[dim] = {}; });
    if (arrangement.dims[dim].gap > 1) offer_edit([&](Arrangement& edited) { edited.dims[dim].gap = 1; });
  }
  return result;
}

/// Sizes to try in place of `size`: small ones first, then ever closer, which bisects a threshold.
inline std::vector<std::int64_t> smaller_sizes(std::int64_t size, std::int64_t lowest = 1) {
  std::vector<std::int64_t> sizes;
  const auto offer = [&](std::int64_t candidate) {
    if (candidate < size && (sizes.empty() || candidate > sizes.back())) sizes.push_back(candidate);
  };
  for (std::int64_t small = lowest; small <= 3; ++small) offer(small);
  for (std::int64_t cut = size / 2; cut > 0; cut /= 2) offer(size - cut);
  return sizes;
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

}  // namespace stridecheck::detail
