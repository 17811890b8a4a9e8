#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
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

/// A default shrink offers at most so many candidates of a kind at a time, since a generator may have no end of them.
inline constexpr std::size_t most_default_candidates = 400;

using ChoiceList = std::vector<std::uint64_t>;

/// Lists in which one choice is lower. Each round halves the distance, so a choice's lowest failing value is found by
/// bisection, and a few huge choices cannot use up the candidates.
inline std::vector<ChoiceList> lower_choices(const ChoiceList& recorded) {
  std::vector<ChoiceList> lists;
  for (int round = 0; round < std::numeric_limits<std::uint64_t>::digits; ++round) {
    for (std::size_t at = 0; at < recorded.size() && lists.size() < most_default_candidates; ++at) {
      const std::uint64_t distance = recorded[at] >> round;
      if (distance > 0) lists.emplace_back(recorded)[at] -= distance;
    }
  }
  return lists;
}

/// Lists that lack a few choices in a row, which may be one item of a drawn list. That list's length is an earlier
/// choice, so each removal is also offered with one of the first choices lowered.
inline std::vector<ChoiceList> fewer_choices(const ChoiceList& recorded) {
  constexpr std::size_t longest_item = 4;
  constexpr std::size_t lengths_tried = 3;
  std::vector<ChoiceList> lists;
  for (std::size_t run = 1; run <= longest_item; ++run) {
    for (std::size_t from = 0; from + run <= recorded.size() && lists.size() < most_default_candidates; ++from) {
      ChoiceList shorter = recorded;
      const auto first = shorter.begin() + static_cast<std::ptrdiff_t>(from);
      shorter.erase(first, first + static_cast<std::ptrdiff_t>(run));
      lists.push_back(shorter);
      for (std::size_t length = 0; length < from && length < lengths_tried; ++length) {
        if (shorter[length] > 0) --lists.emplace_back(shorter)[length];
      }
    }
  }
  return lists;
}

inline std::vector<ChoiceList> plainer_choices(const ChoiceList& recorded) {
  std::vector<ChoiceList> lists = lower_choices(recorded);
  for (ChoiceList& shorter : fewer_choices(recorded)) lists.push_back(std::move(shorter));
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
