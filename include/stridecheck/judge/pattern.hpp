#pragma once

#include <cmath>
#include <cstddef>
#include <numeric>
#include <optional>
#include <stridecheck/layout/host_tensor.hpp>
#include <stridecheck/support/text.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace stridecheck::detail {

using Numbers = std::vector<double>;

/// `from` less `taken` times `factor`.
inline Numbers minus(Numbers from, const Numbers& taken, double factor = 1) {
  for (std::size_t i = 0; i < from.size(); ++i) from[i] -= taken[i] * factor;
  return from;
}

/// The factor that makes `got` of `base`, to within a hundredth. A single number always has one, which says nothing.
inline std::optional<double> common_factor(const Numbers& got, const Numbers& base) {
  if (got.size() < 2 || got.size() != base.size()) return std::nullopt;
  const auto dot = [](const Numbers& a, const Numbers& b) {
    return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
  };
  const double factor = dot(got, base) / dot(base, base);
  const bool fits = largest_magnitude(minus(got, base, factor)) <= largest_magnitude(got) * 0.01;
  return fits && std::isfinite(factor) ? std::optional(factor) : std::nullopt;
}

/// Says in words how a wrong gradient or update relates to the right one, where that is plain. Otherwise it is empty.
/// `local` holds the gradient of each share of the data, or no numbers for a share that has none.
inline std::string pattern_of(std::string_view what, const Numbers& got, const Numbers& right,
                              const std::vector<Numbers>& local) {
  if (largest_magnitude(got) == 0) return cat("pattern: no ", what, " at all");
  if (largest_magnitude(right) == 0) return cat("pattern: there should be no ", what);
  for (std::size_t rank = 0; rank < local.size(); ++rank) {
    if (local[rank] == got) return cat("pattern: rank ", rank, "'s local gradient, not the average");
  }
  if (const auto factor = common_factor(got, right))
    return cat("pattern: the ", what, " is the right one times ", *factor);
  for (std::size_t rank = 0; rank < local.size(); ++rank) {
    if (common_factor(got, local[rank])) return cat("pattern: the ", what, " follows rank ", rank, "'s local gradient");
  }
  return got.size() == 1 ? cat("pattern: the ", what, " is ", got[0] / right[0], " times the right one") : "";
}

}  // namespace stridecheck::detail
