#pragma once

#include <algorithm>
#include <stridecheck/support/text.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace stridecheck {

/// A test of a case's features, as data. Every term must hold. "a|b" holds if either feature is there, and "!a|b" if
/// neither is.
using Condition = std::vector<std::string>;

namespace detail {

/// Whether `feature` is one of the term's alternatives.
inline bool names_feature(std::string_view term, std::string_view feature) {
  if (term.starts_with('!')) term.remove_prefix(1);
  return contains_text("|" + std::string(term) + "|", "|" + std::string(feature) + "|");
}

inline bool holds(const Condition& condition, const std::vector<std::string>& features) {
  return std::ranges::all_of(condition, [&](const std::string& term) {
    return std::ranges::any_of(features, [&](const std::string& name) { return names_feature(term, name); }) !=
           term.starts_with('!');
  });
}

}  // namespace detail
}  // namespace stridecheck
