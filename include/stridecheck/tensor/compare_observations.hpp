#pragma once

#include <cstddef>
#include <optional>
#include <stridecheck/search/verdict.hpp>
#include <stridecheck/support/text.hpp>
#include <stridecheck/tensor/compare.hpp>
#include <stridecheck/tensor/observation.hpp>
#include <string>
#include <vector>

namespace stridecheck {
namespace detail {

/// Adds up what the comparisons of one case could and could not tell.
struct Evidence {
  bool exact = true;
  std::int64_t checked = 0;
  std::int64_t unchecked = 0;

  void add(const Expected& expected, const Comparison& comparison) {
    exact = exact && !expected.bound.defined();
    checked += comparison.checked;
    unchecked += comparison.unchecked;
  }

  /// For a case in which nothing was wrong.
  [[nodiscard]] Outcome outcome() const {
    return {.verdict = checked == 0 && unchecked > 0 ? Verdict::inconclusive : Verdict::match, .exact = exact};
  }
};

inline std::optional<Outcome> find_mismatch(int rank, const std::string& name, const Observation& observation,
                                            const Expected& expected, Evidence& evidence) {
  const auto mismatch = [&](const std::string& problem, std::vector<std::string> lines = {}) {
    return Outcome{Verdict::mismatch, rank, cat("rank ", rank, ", ", name, ": ", problem), std::move(lines)};
  };
  const auto found = observation.tensors.find(name);
  if (found == observation.tensors.end()) return mismatch("missing");
  const at::Tensor& got = found->second;
  if (got.sizes() != expected.value.sizes())
    return mismatch(cat("shape ", got.sizes(), ", expected ", expected.value.sizes()));
  const Dtype dtype = dtype_of(got);
  const Dtype wanted = dtype_of(expected.value);
  const bool may_be_wider =
      expected.bound.defined() && is_floating(dtype) && is_floating(wanted) && is_complex(dtype) == is_complex(wanted);
  if (dtype != wanted && !may_be_wider)
    return mismatch(cat("dtype ", stridecheck::name(dtype), ", expected ", stridecheck::name(wanted)));
  const Comparison comparison = compare_elements(got, expected);
  evidence.add(expected, comparison);
  if (comparison.wrong.empty()) return std::nullopt;
  return mismatch(wrong_count_text(comparison, got), comparison.lines);
}

}  // namespace detail

/// Compares each rank's tensors with that rank's expectation: shapes, dtypes, then elements.
inline Outcome compare_observations(const std::vector<Expectation>& expected, const Observations& observations) {
  detail::Evidence evidence;
  for (std::size_t rank = 0; rank < observations.size(); ++rank) {
    const auto& observation = observations[rank];
    if (!observation) continue;
    for (const auto& [name, tensor] : expected.at(rank)) {
      if (auto outcome = detail::find_mismatch(static_cast<int>(rank), name, *observation, tensor, evidence))
        return *outcome;
    }
  }
  // A reference that expects nothing of any rank has checked nothing.
  if (std::ranges::all_of(expected, &Expectation::empty)) return {Verdict::inconclusive};
  return evidence.outcome();
}

inline Outcome compare_observations(const Expectation& of_every_rank, const Observations& observations) {
  return compare_observations(std::vector(observations.size(), of_every_rank), observations);
}

}  // namespace stridecheck
