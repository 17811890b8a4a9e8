#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <set>
#include <stridecheck/collectives/case.hpp>
#include <stridecheck/collectives/edits.hpp>
#include <stridecheck/layout/dtype_traits.hpp>
#include <stridecheck/layout/record.hpp>
#include <stridecheck/layout/traits.hpp>
#include <stridecheck/search/case_space.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace stridecheck::detail {

/// The features of a collective case. Their names are stored in known lists.
class CollectiveFeatures {
 public:
  using Case = CollectiveCase;

  static constexpr std::int64_t most_small_elements = 256;

  static std::vector<Feature<Case>> of(const Case& call) {
    CollectiveFeatures features;
    features.add_layouts(call);
    features.add_arithmetic(call);
    features.add_sizes(call);
    features.add_forms(call);
    features.add_sequence(call.sequence);
    features.add_manner(call);
    return std::move(features.list_);
  }

 private:
  template <class Edit>
  void add(bool present, std::string_view name, const Edit& edit) {
    if (present) list_.push_back({std::string(name), [edit](Case& call) { call = edited(std::move(call), edit); }});
  }

  // A trait is one feature however many tensors have it, since one missing check is one fault.
  void add_layouts(const Case& call) {
    std::set<Trait> traits;
    for (const auto& [slot, layout] : call.layouts) {
      for (const Trait trait : traits_of(layout, call.dtype)) traits.insert(trait);
    }
    for (const Trait trait : traits) {
      add(true, name_of(trait), [trait](Case& c) {
        for (auto& [slot, layout] : c.layouts) layout = repaired(layout, c.dtype, trait);
      });
    }
  }

  void add_arithmetic(const Case& call) {
    const ReduceOp op = call.reduce_op;
    const auto use = [](ReduceOp other) { return [other](Case& c) { c.reduce_op = other; }; };
    const bool needs_integers = op.is_bitwise() && !is_floating(call.dtype);
    for (const auto& [trait, repair] : dtype_traits(call.dtype, needs_integers ? Dtype::int32 : Dtype::float32)) {
      add(true, trait, [dtype = repair](Case& c) { c.dtype = dtype; });
    }
    // Families and their members, as for dtypes.
    add(op.is_bitwise(), needs_integers ? "bitwise" : "bitwise_on_float", use(ReduceOp::sum));
    add(needs_integers, name(op), use(op.kind == ReduceOp::bor ? ReduceOp::bxor : ReduceOp::bor));
    add(op.is_extremum(), "min_or_max", use(ReduceOp::sum));
    add(op.is_extremum(), name(op), use(op.kind == ReduceOp::min ? ReduceOp::max : ReduceOp::min));
    add(op.kind != ReduceOp::sum && !op.is_bitwise() && !op.is_extremum(), name(op), use(ReduceOp::sum));
    add(call.full_range, "full_range", [](Case& c) { c.full_range = false; });
    add(call.exponent != 0, "scaled", [](Case& c) { c.exponent = 0; });
  }

  void add_sizes(const Case& call) {
    const std::int64_t count = element_count(call.shape);
    add(call.shape.empty(), "scalar", [](Case& c) { c.shape = {1}; });
    add(count == 0 || contains(call.splits, 0), "empty", [](Case& c) {
      std::ranges::replace(c.shape, 0, 1);
      for (std::int64_t& split : c.splits) ++split;  // All, so that they stay uneven.
    });
    add(count > most_small_elements, "large", [](Case& c) {
      while (element_count(c.shape) > most_small_elements) {
        const auto largest = std::ranges::max_element(c.shape);
        resize_dim(c, static_cast<std::size_t>(largest - c.shape.begin()), *largest / 2);
      }
    });
    add(count % call.world != 0, "indivisible", [](Case& c) {
      if (c.shape.empty()) c.shape = {1};
      resize_dim(c, c.shape.size() - 1, (c.shape.back() + c.world - 1) / c.world * c.world);
    });
    add(!call.splits.empty(), "uneven", [](Case& c) { c.splits.clear(); });
  }

  void add_forms(const Case& call) {
    add(call.stacked, "stacked", [](Case& c) { c.stacked = false; });
    add(call.in_place, "in_place", [](Case& c) { c.in_place = false; });
    add(call.extra_piece, "extra_piece", [](Case& c) { c.extra_piece = false; });
    add(call.root == call.world, "bad_root", [](Case& c) { c.root = 0; });
    add(call.root != 0 && call.root != call.world, "nonzero_root", [](Case& c) {
      std::vector<int> ranks = all_ranks(c);
      std::swap(ranks[0], ranks[static_cast<std::size_t>(c.root)]);
      keep_ranks(c, ranks);
    });
  }

  void add_sequence(const Sequence& sequence) {
    add(sequence.mode != Sequence::Mode::blocking, name_in_list(sequence.mode), [](Case& c) { c.sequence = {}; });
    add(sequence.calls() > 1, "companions", [](Case& c) { c.sequence = {c.sequence.mode}; });
    add(sequence.waits != Sequence::Waits::in_order, "out_of_order",
        [](Case& c) { c.sequence.waits = Sequence::Waits::in_order; });
  }

  void add_manner(const Case& call) {
    add(!call.outsiders.empty(), "sub_group", [](Case& c) { c.outsiders.clear(); });
    add_timing_features(call, [this](auto... feature) { add(feature...); });
    for (const auto& [setting, value] : call.settings)
      add(true, cat(setting, '=', value), [key = setting](Case& c) { c.settings.erase(key); });
  }

  std::vector<Feature<Case>> list_;
};

}  // namespace stridecheck::detail
