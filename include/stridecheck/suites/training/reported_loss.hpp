#pragma once

// An engine may return one number as a step's loss, in place of the list of its micro-batches' losses. Trainers differ
// in what that number is, so it is wrong only if it is none of the usual summaries.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <stridecheck/judge/elements.hpp>
#include <stridecheck/layout/dtype.hpp>
#include <vector>

namespace stridecheck::detail {

/// A right number, and how far from it another right one may lie.
struct BoundedNumber {
  double value = 0;
  double bound = 0;
};

/// The mean, the sum and the last of one share's losses, each as it is and divided by the accumulation.
inline std::vector<BoundedNumber> loss_summaries(const RightValues& losses, int accumulation, Dtype dtype) {
  const std::vector<double> values = losses.value.numbers();
  const std::vector<double> bounds = losses.full_bound().numbers();
  const auto count = static_cast<double>(values.size());
  BoundedNumber sum;
  BoundedNumber last;
  for (std::size_t index = 0; index < values.size(); ++index) {
    // The engine may have rounded after each addition.
    last = {values[index], bounds[index] + std::abs(values[index]) * count * unit_roundoff(dtype)};
    sum = {sum.value + last.value, sum.bound + last.bound};
  }
  const BoundedNumber mean{sum.value / count, sum.bound / count};
  std::vector<BoundedNumber> summaries;
  for (const BoundedNumber& summary : {mean, sum, last}) {
    summaries.push_back(summary);
    summaries.push_back({summary.value / accumulation, summary.bound / accumulation});
  }
  return summaries;
}

/// Whether `got` is a summary of the rank's own share, or the mean of one summary over all shares.
inline bool is_loss_summary(double got, const std::vector<std::vector<BoundedNumber>>& by_share, std::size_t own) {
  std::vector<BoundedNumber> right = by_share[own];
  const auto shares = static_cast<double>(by_share.size());
  for (std::size_t kind = 0; kind < by_share[own].size(); ++kind) {
    BoundedNumber mean;
    for (const auto& summaries : by_share)
      mean = {mean.value + summaries[kind].value / shares, mean.bound + summaries[kind].bound / shares};
    right.push_back(mean);
  }
  return std::ranges::any_of(right,
                             [got](const BoundedNumber& each) { return is_within(got, each.value, each.bound); });
}

}  // namespace stridecheck::detail
