#pragma once

#include <cstddef>
#include <cstdint>
#include <stridecheck/layout/dtype_traits.hpp>
#include <stridecheck/layout/traits.hpp>
#include <stridecheck/search/edit_list.hpp>
#include <stridecheck/suites/collectives/case.hpp>
#include <stridecheck/suites/collectives/edits.hpp>
#include <vector>

namespace stridecheck::detail {

using CollectiveShrinks = ShrinkList<CollectiveCase>;

inline void offer_plainer_companions(CollectiveShrinks& shrinks, const CollectiveCase& call,
                                     std::vector<Companion> Sequence::* list) {
  for (std::size_t i = 0; i < (call.sequence.*list).size(); ++i) {
    shrinks.offer([&](CollectiveCase& c) {
      (c.sequence.*list).erase((c.sequence.*list).begin() + static_cast<std::ptrdiff_t>(i));
    });
    for (const std::int64_t size : smaller_sizes((call.sequence.*list)[i].size))
      shrinks.offer([&](CollectiveCase& c) { (c.sequence.*list)[i].size = size; });
  }
}

inline void offer_fewer_ranks(CollectiveShrinks& shrinks, const CollectiveCase& call) {
  for (const int outsider : call.outsiders) shrinks.offer([&](CollectiveCase& c) { c.outsiders = {outsider}; });
  for (int dropped = call.world - 1; dropped >= 0 && call.world > 2; --dropped) {
    if (signature(call.operation).has_root && dropped == call.root) continue;
    if (call.operation == Operation::send && dropped == call.peer) continue;
    std::vector<int> kept = all_ranks(call);
    std::erase(kept, dropped);
    shrinks.offer([&](CollectiveCase& c) { keep_ranks(c, kept); });
  }
}

inline void offer_fewer_layouts(CollectiveShrinks& shrinks, const CollectiveCase& call) {
  for (const auto& entry : call.layouts) shrinks.offer([&](CollectiveCase& c) { c.layouts = {entry}; });
  for (const auto& entry : call.layouts) shrinks.offer([&](CollectiveCase& c) { c.layouts.erase(entry.first); });
}

inline void offer_smaller_shapes(CollectiveShrinks& shrinks, const CollectiveCase& call) {
  for (std::size_t dim = 0; dim < call.shape.size(); ++dim) {
    if (call.shape.size() > 1) shrinks.offer([&](CollectiveCase& c) { remove_dim(c, dim); });
    for (const std::int64_t size : smaller_sizes(call.shape[dim]))
      shrinks.offer([&](CollectiveCase& c) { resize_dim(c, dim, size); });
  }
  for (std::size_t split = 0; split < call.splits.size(); ++split) {
    for (const std::int64_t size : smaller_sizes(call.splits[split]))
      shrinks.offer([&](CollectiveCase& c) { c.splits[split] = size; });
  }
}

inline void offer_plainer_arithmetic(CollectiveShrinks& shrinks, const CollectiveCase& call) {
  shrinks.offer([](CollectiveCase& c) { c.reduce_op = ReduceOp::sum; });
  for (const DtypeTrait& trait : dtype_traits(call.dtype)) {
    const bool stays_valid = !call.reduce_op.is_bitwise() || is_floating(trait.repair) == is_floating(call.dtype);
    if (stays_valid && trait.repair < call.dtype) shrinks.offer([&](CollectiveCase& c) { c.dtype = trait.repair; });
  }
  shrinks.offer([](CollectiveCase& c) { c.seed = 0; });
}

inline void offer_plainer_layouts(CollectiveShrinks& shrinks, const CollectiveCase& call) {
  for (const auto& entry : call.layouts) {
    for (const Layout& plainer : plainer_layouts(entry.second, call.dtype)) {
      shrinks.offer([&](CollectiveCase& c) { c.layouts[entry.first] = plainer; });
    }
  }
}

/// No step makes a case scalar, empty or single-rank: those take other paths through a backend, with faults of their
/// own.
inline std::vector<ShrinkPass<CollectiveCase>> smaller_collectives(const CollectiveCase& call) {
  CollectiveShrinks shrinks(call, normalise_call);
  shrinks.begin_pass("ranks");
  offer_fewer_ranks(shrinks, call);
  shrinks.begin_pass("companions");
  offer_plainer_companions(shrinks, call, &Sequence::before);
  offer_plainer_companions(shrinks, call, &Sequence::after);
  shrinks.begin_pass("awkward tensors");
  offer_fewer_layouts(shrinks, call);
  shrinks.begin_pass("shapes");
  offer_smaller_shapes(shrinks, call);
  shrinks.begin_pass("arithmetic");
  offer_plainer_arithmetic(shrinks, call);
  shrinks.begin_pass("layouts");
  offer_plainer_layouts(shrinks, call);
  return shrinks.take();
}

}  // namespace stridecheck::detail
