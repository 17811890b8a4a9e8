#pragma once

#include <cstddef>
#include <cstdint>
#include <stridecheck/collectives/case.hpp>
#include <stridecheck/collectives/edits.hpp>
#include <stridecheck/layout/dtype_traits.hpp>
#include <stridecheck/layout/traits.hpp>
#include <utility>
#include <vector>

namespace stridecheck::detail {

/// Cases one step smaller, boldest first. No step makes a case scalar, empty or single-rank: those take other
/// paths through a backend, with faults of their own.
class CollectiveShrinks {
 public:
  using Case = CollectiveCase;

  static std::vector<Case> of(const Case& call) {
    CollectiveShrinks shrinks(call);
    shrinks.offer_fewer_ranks();
    shrinks.offer_plainer_companions(&Sequence::before);
    shrinks.offer_plainer_companions(&Sequence::after);
    shrinks.offer_fewer_layouts();
    shrinks.offer_smaller_shapes();
    shrinks.offer_plainer_arithmetic();
    shrinks.offer_plainer_layouts();
    return std::move(shrinks.list_);
  }

 private:
  explicit CollectiveShrinks(const Case& call) : call_(call) {}

  template <class Edit>
  void offer(Edit edit) {
    Case candidate = edited(call_, edit);
    if (candidate != call_) list_.push_back(std::move(candidate));
  }

  void offer_plainer_companions(std::vector<Companion> Sequence::* list) {
    for (std::size_t i = 0; i < (call_.sequence.*list).size(); ++i) {
      offer([&](Case& c) { (c.sequence.*list).erase((c.sequence.*list).begin() + static_cast<std::ptrdiff_t>(i)); });
      for (const std::int64_t size : smaller_sizes((call_.sequence.*list)[i].size))
        offer([&](Case& c) { (c.sequence.*list)[i].size = size; });
    }
  }

  void offer_fewer_ranks() {
    for (const int outsider : call_.outsiders) offer([&](Case& c) { c.outsiders = {outsider}; });
    for (int dropped = call_.world - 1; dropped >= 0 && call_.world > 2; --dropped) {
      if (signature(call_.operation).has_root && dropped == call_.root) continue;
      if (call_.operation == Operation::send && dropped == call_.peer) continue;
      std::vector<int> kept = all_ranks(call_);
      std::erase(kept, dropped);
      offer([&](Case& c) { keep_ranks(c, kept); });
    }
  }

  void offer_fewer_layouts() {
    for (const auto& entry : call_.layouts) offer([&](Case& c) { c.layouts = {entry}; });
    for (const auto& entry : call_.layouts) offer([&](Case& c) { c.layouts.erase(entry.first); });
  }

  void offer_smaller_shapes() {
    for (std::size_t dim = 0; dim < call_.shape.size(); ++dim) {
      if (call_.shape.size() > 1) offer([&](Case& c) { remove_dim(c, dim); });
      for (const std::int64_t size : smaller_sizes(call_.shape[dim])) offer([&](Case& c) { resize_dim(c, dim, size); });
    }
    for (std::size_t split = 0; split < call_.splits.size(); ++split) {
      for (const std::int64_t size : smaller_sizes(call_.splits[split]))
        offer([&](Case& c) { c.splits[split] = size; });
    }
  }

  void offer_plainer_arithmetic() {
    offer([](Case& c) { c.reduce_op = ReduceOp::sum; });
    for (const DtypeTrait& trait : dtype_traits(call_.dtype)) {
      const bool stays_valid = !call_.reduce_op.is_bitwise() || is_floating(trait.repair) == is_floating(call_.dtype);
      if (stays_valid && trait.repair < call_.dtype) offer([&](Case& c) { c.dtype = trait.repair; });
    }
    offer([](Case& c) { c.seed = 0; });
  }

  void offer_plainer_layouts() {
    for (const auto& entry : call_.layouts) {
      for (const Layout& plainer : plainer_layouts(entry.second, call_.dtype)) {
        offer([&](Case& c) { c.layouts[entry.first] = plainer; });
      }
    }
  }

  const Case& call_;
  std::vector<Case> list_;
};

}  // namespace stridecheck::detail
