#pragma once

#include <rapidcheck.h>
#include <cstddef>
#include <numeric>

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <functional>
#include <optional>
#include <stridecheck/support/device.hpp>
#include <stridecheck/support/json.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace stridecheck {

/// What a generator is asked for.
struct DrawRequest {
  int world = 2;
  Device device = Device::cpu;
  std::string operation{};       ///< One of the property's operations, or empty if it names none.
  Json declared{};               ///< What the property's `declared<Subject>()` says of the subject.
  std::int64_t large_bytes = 0;  ///< From `Options::large`, or 0.
};

/// Something notable about a case, and the edit that takes it away.
template <class Case>
struct Feature {
  std::string name;
  std::function<void(Case&)> repair;
  /// For one choice among equals: the edits that make the other choices. It is in a trigger if any of them cures.
  std::vector<std::function<void(Case&)>> other_repairs{};
};

/// The part of a property that the search needs. docs/library.md lists the optional members.
template <class P>
concept CaseSpace = requires(const typename P::Case& drawn, const DrawRequest& request, Json& json) {
  { P::name } -> std::convertible_to<std::string_view>;
  { P::generate(request) } -> std::convertible_to<rc::Gen<typename P::Case>>;
  json = drawn;
  json.template get<typename P::Case>();
};

namespace detail {

/// Feature names, sorted.
using Trigger = std::vector<std::string>;

template <class Case>
std::vector<std::function<void(Case&)>> repairs_of(const Feature<Case>& feature) {
  auto repairs = feature.other_repairs;
  repairs.insert(repairs.begin(), feature.repair);
  return repairs;
}

/// A property's optional members, with their defaults.
template <CaseSpace P>
struct Space {
  using Case = typename P::Case;

  /// Makes a case from a file one that the subject can run, or says why it is not.
  static Case bound(Case drawn, [[maybe_unused]] const Json& declared) {
    if constexpr (requires { P::bind(drawn, declared); }) P::bind(drawn, declared);
    return drawn;
  }

  /// An operation that other suites have too. What one of them finds in it holds for all.
  static bool is_shared([[maybe_unused]] std::string_view operation) {
    if constexpr (requires { P::shared_operation; }) {
      return operation == P::shared_operation;
    } else {
      return false;
    }
  }

  static std::string operation(const Case& drawn) {
    if constexpr (requires { P::operation(drawn); }) {
      return std::string(P::operation(drawn));
    } else {
      return std::string(P::name);
    }
  }

  static int world(const Case& drawn, int of_the_run) {
    if constexpr (requires { P::world(drawn); }) {
      return P::world(drawn);
    } else if constexpr (requires { drawn.world; }) {
      return drawn.world;
    } else {
      return of_the_run;
    }
  }

  /// The ranks that take part, in order.
  static std::vector<int> members([[maybe_unused]] const Case& drawn, [[maybe_unused]] int world) {
    if constexpr (requires { std::vector<int>(P::members(drawn)); }) {
      return P::members(drawn);
    } else {
      std::vector<int> all(static_cast<std::size_t>(world));
      std::iota(all.begin(), all.end(), 0);
      return all;
    }
  }

  static std::vector<Feature<Case>> features(const Case& drawn) {
    if constexpr (requires { P::features(drawn); }) {
      return P::features(drawn);
    } else {
      return {};
    }
  }

  static std::vector<Case> shrink(const Case& drawn) {
    if constexpr (requires { P::shrink(drawn); }) {
      return P::shrink(drawn);
    } else {
      return {};
    }
  }

  static std::optional<Case> enlarged(const Case& drawn) {
    if constexpr (requires { P::enlarged(drawn); }) {
      return P::enlarged(drawn);
    } else {
      return std::nullopt;
    }
  }

  static std::optional<Case> steadied(const Case& drawn, [[maybe_unused]] Device device) {
    if constexpr (requires { P::steadied(drawn, device); }) {
      return P::steadied(drawn, device);
    } else {
      return std::nullopt;
    }
  }

  static std::int64_t elements(const Case& drawn) {
    if constexpr (requires { P::elements(drawn); }) {
      return P::elements(drawn);
    } else {
      return 0;
    }
  }

  static std::vector<std::string> describe(const Case& drawn) {
    if constexpr (requires { P::describe(drawn); }) {
      return P::describe(drawn);
    } else {
      return {compact_text(drawn)};
    }
  }

  /// Each label is "topic/name".
  static std::vector<std::string> labels(const Case& drawn) {
    if constexpr (requires { P::labels(drawn); }) {
      return P::labels(drawn);
    } else {
      Trigger names = feature_names(drawn);
      for (std::string& name : names) name.insert(0, "features/");
      return names;
    }
  }

  static Trigger feature_names(const Case& drawn) {
    Trigger names;
    for (const auto& feature : features(drawn)) names.push_back(feature.name);
    std::ranges::sort(names);
    return names;
  }

  static Case repaired(Case drawn, const Feature<Case>& feature) {
    feature.repair(drawn);
    return drawn;
  }

  /// The case with every feature repaired that can be. Bounded, since one repair may bring another feature.
  static Case plain(Case drawn) {
    Trigger tried;
    for (bool again = true; again;) {
      const auto left = features(drawn);
      const auto next = std::ranges::find_if(left, [&](const auto& feature) { return !contains(tried, feature.name); });
      again = next != left.end();
      if (again) {
        tried.push_back(next->name);
        next->repair(drawn);
      }
    }
    return drawn;
  }
};

}  // namespace detail
}  // namespace stridecheck
