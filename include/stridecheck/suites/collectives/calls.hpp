#pragma once

// The calls of a case's sequence, and the ranks of its group.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <stridecheck/suites/collectives/case.hpp>
#include <stridecheck/support/text.hpp>
#include <string>
#include <vector>

namespace stridecheck::detail {

inline int process_count(const CollectiveCase& call) { return call.world + static_cast<int>(call.outsiders.size()); }

/// By rank in the group: the rank among all.
inline std::vector<int> members_of(const CollectiveCase& call) {
  std::vector<int> members;
  for (int rank = 0; rank < process_count(call); ++rank) {
    if (!contains(call.outsiders, rank)) members.push_back(rank);
  }
  return members;
}

/// In the order of issue. Coalesced calls share a dtype and a reduction, and any other companion sums float32.
inline std::vector<CollectiveCase> calls_of(const CollectiveCase& own) {
  std::vector<CollectiveCase> calls;
  const auto add = [&](const Companion& companion) {
    CollectiveCase call{.operation = companion.operation,
                        .world = own.world,
                        .shape = {companion.size},
                        .seed = own.seed + 1 + static_cast<std::uint32_t>(calls.size()),
                        .outsiders = own.outsiders};
    if (own.sequence.mode == Sequence::Mode::coalesced) {
      call.dtype = own.dtype;
      call.reduce_op = own.reduce_op;
    }
    calls.push_back(std::move(call));
  };
  std::ranges::for_each(own.sequence.before, add);
  calls.push_back(own);
  std::ranges::for_each(own.sequence.after, add);
  return calls;
}

/// Goes before the names of that call's arguments.
inline std::string call_label(const Sequence& sequence, std::size_t call) {
  return call == sequence.before.size() ? "" : cat("call ", call, "'s ");
}

inline std::vector<std::size_t> wait_order(const Sequence& sequence, int rank) {
  std::vector<std::size_t> order(sequence.calls());
  std::iota(order.begin(), order.end(), 0);
  if (sequence.waits == Sequence::Waits::reversed) std::ranges::reverse(order);
  if (sequence.waits == Sequence::Waits::staggered)
    std::ranges::rotate(order, order.begin() + rank % std::ssize(order));
  return order;
}

}  // namespace stridecheck::detail
