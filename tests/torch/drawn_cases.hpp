#pragma once

// Seeded draws of the built-in suites, as the search sees them.

#include <catch2/catch_test_macros.hpp>
#include <stridecheck/search/any_case.hpp>
#include <stridecheck/search/condition.hpp>
#include <stridecheck/support/json.hpp>

namespace stridecheck::testing {

/// Runs `test` on the same `count` draws every time.
template <class Test>
void for_all_draws(const detail::CaseSource& source, const DrawRequest& request, std::uint64_t count, Test test) {
  const detail::CaseSource::Generator generate = source.generator(request);
  for (std::uint64_t number = 0; number < count; ++number) {
    const detail::CasePtr drawn = generate({1, number, 0, 0});
    CAPTURE(detail::compact_text(drawn->json()));
    test(*drawn);
  }
}

/// The case, with each of its shrinks and repairs.
inline std::vector<detail::CasePtr> family_of(const detail::AnyCase& drawn) {
  std::vector<detail::CasePtr> family{drawn.shared_from_this()};
  for (const auto& pass : drawn.shrink_passes())
    family.insert(family.end(), pass.candidates.begin(), pass.candidates.end());
  for (const auto& feature : drawn.features()) family.push_back(feature.repaired());
  return family;
}

/// Each repair takes its feature away, and each feature's name is one that a condition may use.
inline void check_features(const detail::CaseSource& source, const detail::AnyCase& drawn) {
  for (const auto& feature : drawn.features()) {
    CAPTURE(feature.name);
    CHECK_FALSE(detail::contains(feature.repaired()->feature_names(), feature.name));
  }
  const std::vector<std::string> registered = source.every_feature();
  if (!registered.empty()) CHECK_NOTHROW(detail::require_known_features(drawn.feature_names(), registered, "a draw"));
}

}  // namespace stridecheck::testing
