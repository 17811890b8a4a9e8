// How small an error shows, and what is said of one that does.

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <stridecheck/judge/pattern.hpp>
#include <stridecheck/judge/slope.hpp>
#include <stridecheck/search/sensitivity.hpp>

namespace stridecheck::detail {
namespace {

/// 64 ones, of which every other is moved up by this much and the rest down.
HostTensor ones_with_noise(double noise, double factor = 1) {
  Numbers numbers;
  for (int index = 0; index < 64; ++index) numbers.push_back(factor + (index % 2 == 0 ? noise : -noise));
  return HostTensor::of_numbers({64}, numbers);
}

TEST_CASE("a shared error shows in the slope, though each element's noise is larger") {
  const auto slope_check = [](double shared_noise, double factor) {
    const ReferenceRuns runs({{{"g", ones_with_noise(0)}}}, [&](const HostObservation& /*plain*/, int /*number*/) {
      return HostObservation{{{"g", ones_with_noise(0.05, 1 + shared_noise)}}};
    });
    return SlopeCheck(runs, "g", {}, unit_roundoff(Dtype::bfloat16))(ones_with_noise(-0.05, factor));
  };
  CHECK(slope_check(0, 1).empty());
  CHECK(slope_check(0, 1.007).empty());
  CHECK_THAT(slope_check(0, 1.02), Catch::Matchers::ContainsSubstring("2% too large"));
  CHECK_THAT(slope_check(0, 0.98), Catch::Matchers::ContainsSubstring("2% too small"));
  CHECK(slope_check(0.004, 1.02).empty());
  CHECK_THAT(slope_check(10, 1000), Catch::Matchers::ContainsSubstring("too large"));
  CHECK(slope_check(1e15, 1e16).empty());
}

TEST_CASE("a change of a few subnormal numbers may be rounded up as a whole") {
  // The bits of a subnormal float16 are its multiple of the smallest one.
  const auto multiples = [](std::uint16_t count) {
    return HostTensor::holding(Dtype::float16, {4}, std::vector(4, count));
  };
  const auto slope_check = [&](std::uint16_t expected, std::uint16_t got) {
    const ReferenceRuns runs({{{"w", multiples(expected)}}},
                             [](const HostObservation& plain, int /*number*/) { return plain; });
    return SlopeCheck(runs, "w", multiples(0), unit_roundoff(Dtype::float16))(multiples(got));
  };
  CHECK(slope_check(6, 7).empty());
  CHECK_THAT(slope_check(6, 9), Catch::Matchers::ContainsSubstring("50% too large"));
  CHECK_THAT(slope_check(600, 612), Catch::Matchers::ContainsSubstring("2% too large"));
}

TEST_CASE("a plain pattern is named") {
  const GradientTerms terms{{{1, 0, 3, 1}, {0, 1, -2, 5}}, {{4, -9, 0, 1}, {-1, 0, 7, 1}}};
  const auto pattern = [&](const Numbers& got) { return pattern_of({"gradient", got, {2, -4, 4, 4}, terms, {}, 2}); };
  CHECK(pattern({1, -2, 2, 2}) == "pattern: the gradient is the right one times 0.5");
  CHECK(pattern({0, 0, 0, 0}) == "pattern: no gradient at all");
  CHECK(pattern({3, -9, 7, 2}) == "pattern: rank 1's local gradient, not the average");
  CHECK(pattern({2.5, -4.5, 1.5, 1}) == "pattern: micro-batch 1 is lost");
  CHECK(pattern({1.5, -4, 2.5, 3.5}) == "pattern: rank 0's micro-batch 0 is lost");
  CHECK(pattern({2, -4, 0, 0}) == "pattern: only 1 of 2 rows is wrong: 1");
  CHECK(pattern({5, 1, 9, -3}).empty());
}

TEST_CASE("a parameter's sensitivity is its best case's, with a margin and in both directions") {
  const auto seeing = [](const char* parameter, double above, double below) {
    return GradientProbe{"bfloat16", parameter, "", [=](double factor) { return factor > above || factor < below; },
                         true};
  };
  SensitivityMeter meter;
  Sensitivity sensitivity;
  const auto measure = [&](const std::vector<GradientProbe>& probes) {
    meter.measure({.probes = [&] { return probes; }}, sensitivity);
  };
  measure({seeing("a", 1.3, 0.7), seeing("b", 1.001, 0.95), seeing("c", 9, -9)});
  measure({seeing("a", 1.009, 0.991), seeing("b", 1.3, 0.7), {"bfloat16", "unused", ""}});
  CHECK(sensitivity["bfloat16"]["a"] == 0.015);
  const SensitivitySummary summary = summary_of(sensitivity["bfloat16"]);
  CHECK(summary.worst == 0.1);
  CHECK(summary.unseen == std::vector<std::string>{"b", "c", "unused"});
}

}  // namespace
}  // namespace stridecheck::detail
