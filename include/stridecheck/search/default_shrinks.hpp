#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <stridecheck/support/choices.hpp>
#include <utility>
#include <vector>

namespace stridecheck::detail {

/// A drawn case that remembers how it was drawn, so that it can be drawn smaller. It gives a property that has no
/// `shrink` of its own a default one.
template <class Case>
struct Drawn {
  Case value;
  std::function<std::vector<Drawn>()> smaller{};
};

/// A default shrink offers at most so many candidates at a time, since a generator may have no end of them.
inline constexpr std::size_t most_default_candidates = 400;

/// Lists of choices that are shorter or lower than `recorded`, boldest first.
inline std::vector<std::vector<std::uint64_t>> plainer_choices(const std::vector<std::uint64_t>& recorded) {
  std::vector<std::vector<std::uint64_t>> lists;
  const auto offer = [&](std::size_t at, std::uint64_t value, std::size_t removed_from = 0, std::size_t removed = 0) {
    auto& list = lists.emplace_back(recorded);
    list[at] = value;
    const auto first = list.begin() + static_cast<std::ptrdiff_t>(removed_from);
    list.erase(first, first + static_cast<std::ptrdiff_t>(removed));
  };
  const auto has_room = [&] { return lists.size() < most_default_candidates; };
  for (std::size_t at = 0; at < recorded.size() && has_room(); ++at) {
    const std::uint64_t value = recorded[at];
    if (value == 0) continue;
    offer(at, 0);
    // The distance from the value halves each time, so the lowest value that still fails is found by bisection.
    for (std::uint64_t distance = value / 2; distance > 0; distance /= 2) offer(at, value - distance);
  }
  // An item of a list takes a few choices in a row, and the list's length is an earlier choice.
  constexpr std::size_t longest_item = 4;
  constexpr std::size_t lengths_tried = 3;
  for (std::size_t run = 1; run <= longest_item; ++run) {
    for (std::size_t from = 0; from + run <= recorded.size() && has_room(); ++from) {
      offer(from, recorded[from], from, run);
      for (std::size_t length = 0; length < from && length < lengths_tried; ++length) {
        if (recorded[length] > 0) offer(length, recorded[length] - 1, from, run);
      }
    }
  }
  return lists;
}

/// Draws with `draw(Choices&)`. A smaller case is one that takes fewer choices, or as many and lower ones.
template <class Case>
Drawn<Case> drawn_from(Choices choices, const std::function<Case(Choices&)>& draw) {
  Case value = draw(choices);
  return {std::move(value), [recorded = choices.recorded(), draw] {
            std::vector<Drawn<Case>> smaller;
            for (auto& list : plainer_choices(recorded)) {
              Choices replayed = Choices::replaying(std::move(list));
              try {
                static_cast<void>(draw(replayed));
              } catch (const ChoicesRanOut&) {
                continue;
              }
              const auto& taken = replayed.recorded();
              const bool is_plainer =
                  taken.size() == recorded.size() ? taken < recorded : taken.size() < recorded.size();
              if (is_plainer) smaller.push_back(drawn_from(Choices::replaying(taken), draw));
            }
            return smaller;
          }};
}

}  // namespace stridecheck::detail
