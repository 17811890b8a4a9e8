#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <optional>
#include <stridecheck/layout/arrangement.hpp>
#include <stridecheck/layout/traits.hpp>
#include <stridecheck/suites/collectives/buffers.hpp>
#include <stridecheck/suites/collectives/case.hpp>
#include <utility>
#include <vector>

// Edits that leave a case well formed.
namespace stridecheck::detail {

inline void drop_what_has_no_effect(CollectiveCase& call) {
  const bool all_alike = std::ranges::adjacent_find(call.splits, std::not_equal_to{}) == call.splits.end();
  if (call.shape.empty()) call.splits.clear();
  if (!call.splits.empty()) call.shape[0] = std::ranges::max(call.splits);
  // all_to_all_single takes another path when it is given sizes, even equal ones.
  if (all_alike && call.operation != Operation::all_to_all_single) call.splits.clear();
  if (call.shape.empty()) call.stacked = false;
  if (call.in_place || !call.splits.empty() || element_count(call.shape) == 0) call.extra_piece = false;
  // An integer average whose sum wraps has no agreed value.
  if (call.reduce_op.kind == ReduceOp::avg && !is_floating(call.dtype)) call.full_range = false;
  if (call.full_range || !is_floating(call.dtype) || call.reduce_op.kind == ReduceOp::product) call.exponent = 0;
}

inline void normalise_forms(CollectiveCase& call) {
  for (int count = 0; int& outsider : call.outsiders) outsider = std::min(outsider, call.world + count++);
  if (call.sequence.calls() == 1) call.sequence.waits = Sequence::Waits::in_order;
}

/// After any edit: fits each layout to its tensor's present shape, dtype and use.
inline void normalise_call(CollectiveCase& call) {
  drop_what_has_no_effect(call);
  normalise_forms(call);
  const auto old_layouts = std::exchange(call.layouts, {});
  for (const Buffer& buffer : all_buffers(call)) {
    const auto old = old_layouts.find(buffer.slot);
    if (old == old_layouts.end()) continue;
    Layout layout = refit(old->second, buffer.layout.shape);
    layout.conjugate = layout.conjugate && is_complex(call.dtype);
    layout.negative = layout.negative && can_be_negative_view(call.dtype);
    if (!buffer.writable.empty() && !layout.is_unique()) layout = repaired(layout, call.dtype, Trait::overlap);
    if (layout != buffer.layout) call.layouts.emplace(buffer.slot, std::move(layout));
  }
}

template <class Edit>
CollectiveCase edited(CollectiveCase call, const Edit& edit) {
  edit(call);
  normalise_call(call);
  return call;
}

inline void resize_dim(CollectiveCase& call, std::size_t dim, std::int64_t size) {
  if (dim == 0) {
    for (std::int64_t& split : call.splits) split = split == call.shape[0] ? size : std::min(split, size);
  }
  call.shape[dim] = size;
}

/// For a small case whose failure may hang on a rare value: the same case with many more of them.
inline std::optional<CollectiveCase> with_many_values(const CollectiveCase& call) {
  // The factor is one more than a multiple of the world size, so the size keeps its remainder.
  const std::int64_t times = std::int64_t{1680} / call.world * call.world + 1;
  if (!call.full_range || call.shape.empty() || element_count(call.shape) > 256) return std::nullopt;
  return edited(call, [times](CollectiveCase& c) { resize_dim(c, c.shape.size() - 1, c.shape.back() * times); });
}

inline void remove_dim(CollectiveCase& call, std::size_t dim) {
  const std::size_t from_end = call.shape.size() - dim;
  for (auto& [slot, layout] : call.layouts) layout = without_dim(layout, layout.shape.size() - from_end);
  call.shape.erase(call.shape.begin() + static_cast<std::ptrdiff_t>(dim));
}

/// Rank i takes the part that rank `kept[i]` had. The root and the peer must be among them.
inline void keep_ranks(CollectiveCase& call, const std::vector<int>& kept) {
  const CollectiveCase old = call;
  // What is past the end, a bad root or an extra piece, stays past the end.
  const auto renamed = [&](int rank) { return static_cast<int>(std::ranges::find(kept, rank) - kept.begin()); };
  call.world = static_cast<int>(kept.size());
  if (signature(call.operation).has_root) call.root = renamed(old.root);
  if (call.operation == Operation::send) call.peer = renamed(old.peer);
  if (old.timing.late_rank) call.timing.late_rank = std::min(renamed(*old.timing.late_rank), call.world - 1);
  call.layouts.clear();
  for (const auto& [slot, layout] : old.layouts) {
    const bool in_list = form_of(old, slot.argument) == Form::list;
    if (!contains(kept, slot.rank) || (in_list && !contains(kept, slot.index))) continue;
    call.layouts[{renamed(slot.rank), slot.argument, in_list ? renamed(slot.index) : 0}] = layout;
  }
  if (old.splits.empty()) return;
  call.splits.clear();
  for (const int from : kept) {
    for (const int to : is_all_to_all(call.operation) ? kept : std::vector{from})
      call.splits.push_back(piece_shape(old, from, to)[0]);
  }
}

inline std::vector<int> all_ranks(const CollectiveCase& call) {
  std::vector<int> ranks(static_cast<std::size_t>(call.world));
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

}  // namespace stridecheck::detail
