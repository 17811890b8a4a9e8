#pragma once

// The features of a collectives case. Their names are stored in known lists.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <set>
#include <stridecheck/layout/dtype_traits.hpp>
#include <stridecheck/layout/record.hpp>
#include <stridecheck/layout/traits.hpp>
#include <stridecheck/search/edit_list.hpp>
#include <stridecheck/suites/collectives/case.hpp>
#include <stridecheck/suites/collectives/edits.hpp>
#include <stridecheck/suites/collectives/spec.hpp>
#include <string>
#include <vector>

namespace stridecheck::detail {

using CollectiveFeatures = FeatureList<CollectiveCase>;

inline constexpr std::int64_t most_small_elements = 256;

/// A trait is one feature however many tensors have it, since one missing check is one fault.
inline void add_view_features(CollectiveFeatures& features, const CollectiveCase& call) {
  using Case = CollectiveCase;
  std::set<Trait> traits;
  for (const auto& [slot, layout] : call.layouts) {
    for (const Trait trait : traits_of(layout, call.dtype)) traits.insert(trait);
  }
  for (const Trait trait : traits) {
    features.add(true, name_of(trait), [trait](Case& c) {
      for (auto& [slot, layout] : c.layouts) layout = repaired(layout, c.dtype, trait);
    });
  }
}

inline void add_arithmetic_features(CollectiveFeatures& features, const CollectiveCase& call) {
  using Case = CollectiveCase;
  const ReduceOp op = call.reduce_op;
  const auto use = [](ReduceOp other) { return [other](Case& c) { c.reduce_op = other; }; };
  const bool needs_integers = op.is_bitwise() && !is_floating(call.dtype);
  for (const auto& [trait, repair] : dtype_traits(call.dtype, needs_integers ? Dtype::int32 : Dtype::float32)) {
    features.add(true, trait, [dtype = repair](Case& c) { c.dtype = dtype; });
  }
  // A reduction has its family's feature and its own, as a dtype does.
  features.add(op.is_bitwise(), needs_integers ? "bitwise" : "bitwise_on_float", use(ReduceOp::sum));
  features.add(needs_integers, name(op), use(op.kind == ReduceOp::bor ? ReduceOp::bxor : ReduceOp::bor));
  features.add(op.is_extremum(), "min_or_max", use(ReduceOp::sum));
  features.add(op.is_extremum(), name(op), use(op.kind == ReduceOp::min ? ReduceOp::max : ReduceOp::min));
  features.add(op.kind != ReduceOp::sum && !op.is_bitwise() && !op.is_extremum(), name(op), use(ReduceOp::sum));
  features.add(call.full_range, "full_range", [](Case& c) { c.full_range = false; });
  features.add(call.exponent != 0, "scaled", [](Case& c) { c.exponent = 0; });
}

inline void add_shape_features(CollectiveFeatures& features, const CollectiveCase& call) {
  using Case = CollectiveCase;
  const std::int64_t count = element_count(call.shape);
  features.add(call.shape.empty(), "scalar", [](Case& c) { c.shape = {1}; });
  features.add(count == 0 || contains(call.splits, 0), "empty", [](Case& c) {
    std::ranges::replace(c.shape, 0, 1);
    for (std::int64_t& split : c.splits) ++split;  // All, so that they stay uneven.
  });
  features.add(count > most_small_elements, "large", [](Case& c) {
    while (element_count(c.shape) > most_small_elements) {
      const auto largest = std::ranges::max_element(c.shape);
      resize_dim(c, static_cast<std::size_t>(largest - c.shape.begin()), *largest / 2);
    }
  });
  features.add(count % call.world != 0, "indivisible", [](Case& c) {
    if (c.shape.empty()) c.shape = {1};
    resize_dim(c, c.shape.size() - 1, (c.shape.back() + c.world - 1) / c.world * c.world);
  });
  features.add(!call.splits.empty(), "uneven", [](Case& c) { c.splits.clear(); });
}

inline void add_form_features(CollectiveFeatures& features, const CollectiveCase& call) {
  using Case = CollectiveCase;
  features.add(call.stacked, "stacked", [](Case& c) { c.stacked = false; });
  features.add(call.in_place, "in_place", [](Case& c) { c.in_place = false; });
  features.add(call.extra_piece, "extra_piece", [](Case& c) { c.extra_piece = false; });
  features.add(call.root == call.world, "bad_root", [](Case& c) { c.root = 0; });
  features.add(call.root != 0 && call.root != call.world, "nonzero_root", [](Case& c) {
    std::vector<int> ranks = all_ranks(c);
    std::swap(ranks[0], ranks[static_cast<std::size_t>(c.root)]);
    keep_ranks(c, ranks);
  });
}

inline void add_sequence_features(CollectiveFeatures& features, const Sequence& sequence) {
  using Case = CollectiveCase;
  features.add(sequence.mode != Sequence::Mode::blocking, name_in_list(sequence.mode),
               [](Case& c) { c.sequence = {}; });
  features.add(sequence.calls() > 1, "companions", [](Case& c) { c.sequence = {c.sequence.mode}; });
  features.add(sequence.waits != Sequence::Waits::in_order, "out_of_order",
               [](Case& c) { c.sequence.waits = Sequence::Waits::in_order; });
}

inline void add_manner_features(CollectiveFeatures& features, const CollectiveCase& call) {
  using Case = CollectiveCase;
  features.add(!call.outsiders.empty(), "sub_group", [](Case& c) { c.outsiders.clear(); });
  add_timing_features(call, [&](auto... feature) { features.add(feature...); });
  for (const auto& [setting, value] : call.settings)
    features.add(true, cat(setting, '=', value), [key = setting](Case& c) { c.settings.erase(key); });
}

inline std::vector<Feature<CollectiveCase>> collective_features(const CollectiveCase& call,
                                                                std::vector<std::string>* every_name = nullptr) {
  CollectiveFeatures features(every_name);
  add_view_features(features, call);
  add_arithmetic_features(features, call);
  add_shape_features(features, call);
  add_form_features(features, call);
  add_sequence_features(features, call.sequence);
  add_manner_features(features, call);
  return features.take(normalise_call);
}

inline std::vector<std::string> every_collective_feature(const CollectiveSpec& spec) {
  std::vector<std::string> names{"bitwise", "coalesced", "asynchronous"};
  collective_features({}, &names);
  // These are named for a value, so one case offers only a few of them.
  for (const std::string_view name : dtype_trait_names()) names.emplace_back(name);
  names.insert(names.end(), trait_names.begin(), trait_names.end());
  names.insert(names.end(), reduce_op_names.begin(), reduce_op_names.end());
  for (const auto& [setting, values] : spec.settings) {
    for (const std::string& value : values) names.push_back(cat(setting, '=', value));
  }
  return names;
}

}  // namespace stridecheck::detail
