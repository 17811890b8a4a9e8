#pragma once

#include <algorithm>
#include <functional>
#include <stridecheck/support/text.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace stridecheck {

/// Something that a subject says it does not support. An error is `refused` only if the condition holds and
/// its text has the message. An exclusion never excuses a wrong value.
template <class Case>
struct Exclusion {
  std::string reason;
  std::string source;   ///< Where upstream says so.
  std::string message;  ///< A part of the error's text.
  std::function<bool(const Case&)> applies;
};

template <class Case>
using Contract = std::vector<Exclusion<Case>>;

namespace detail {

template <class Case>
bool excludes(const Contract<Case>& contract, const Case& drawn) {
  return std::ranges::any_of(contract, [&](const Exclusion<Case>& exclusion) { return exclusion.applies(drawn); });
}

template <class Case>
const Exclusion<Case>* find_excuse(const Contract<Case>& contract, const Case& drawn, std::string_view error) {
  const auto found = std::ranges::find_if(contract, [&](const Exclusion<Case>& exclusion) {
    return contains_text(error, exclusion.message) && exclusion.applies(drawn);
  });
  return found == contract.end() ? nullptr : &*found;
}

}  // namespace detail
}  // namespace stridecheck
