#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <stridecheck/search/any_case.hpp>
#include <stridecheck/search/condition.hpp>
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

/// An exclusion as data, which is how a subject in Python states one.
struct DeclaredExclusion {
  std::string reason{};
  std::string source{};
  std::string message{};
  Condition when{};

  static void members(auto& self, auto& visit) {
    visit("reason", self.reason);
    visit("source", self.source);
    visit("message", self.message);
    visit("when", self.when);
  }
};

/// A subject's whole contract, in both forms.
template <class Case>
struct Exclusions {
  Contract<Case> tested{};
  std::vector<DeclaredExclusion> declared{};
};

/// The first exclusion that holds for the case and, if an error is given, has its message.
inline const DeclaredExclusion* find_exclusion(const std::vector<DeclaredExclusion>& exclusions, const AnyCase& drawn,
                                               std::optional<std::string_view> error = std::nullopt) {
  for (const DeclaredExclusion& exclusion : exclusions) {
    const bool has_message = !error || contains_text(*error, exclusion.message);
    if (has_message && holds(exclusion.when, drawn.feature_names())) return &exclusion;
  }
  return nullptr;
}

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
