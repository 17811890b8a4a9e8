#pragma once

// Draws sub-groups and sequences, for the subjects that have them.

#include <algorithm>
#include <cstdint>
#include <stridecheck/suites/collectives/abilities.hpp>
#include <stridecheck/support/choices.hpp>
#include <vector>

namespace stridecheck::detail {

/// Few distinct ones, since each group is kept, and on a GPU takes a second and its own memory.
inline std::vector<int> draw_outsiders(Choices& choices, int processes) {
  const int style = choices.between(0, processes > 3 ? 3 : 2);
  if (style == 0) return {0};
  if (style == 1) return {processes - 1};
  std::vector<int> every_other;
  for (int rank = 3 - style; rank < processes; rank += 2) every_other.push_back(rank);
  return every_other;
}

inline Sequence draw_sequence(Choices& choices, Operation own, const Abilities& abilities) {
  using enum Operation;
  Sequence sequence;
  std::vector<Operation> others{own};
  if (contains(abilities.coalesced, own) && choices.percent(15)) {
    sequence.mode = Sequence::Mode::coalesced;
  } else if (contains(abilities.asynchronous, own) && own != send && choices.percent(8)) {
    sequence.mode = Sequence::Mode::asynchronous;
    sequence.waits = static_cast<Sequence::Waits>(choices.between(0, 2));
    // The contract speaks of the case's own call, and some releases of Gloo have no all_to_all.
    others = abilities.asynchronous;
    std::erase_if(others, [](Operation other) { return other == send || other == all_to_all; });
  }
  if (sequence.mode == Sequence::Mode::blocking || others.empty()) return {sequence.mode};
  for (int count = choices.between(1, 3); count > 0; --count) {
    // A long call before a short one is what lets them finish out of order.
    const auto size = choices.between<std::int64_t>(1, choices.percent(10) ? 20'000 : 20);
    (choices.percent(50) ? sequence.before : sequence.after).push_back({choices.pick(others), size});
  }
  return sequence;
}

}  // namespace stridecheck::detail
