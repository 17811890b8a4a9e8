#pragma once

// Arithmetic on a tensor's numbers, taken as one vector.

#include <cmath>
#include <cstddef>
#include <numeric>
#include <vector>

namespace stridecheck::detail {

using Numbers = std::vector<double>;

/// `from` less `taken` times `factor`.
inline Numbers minus(Numbers from, const Numbers& taken, double factor = 1) {
  for (std::size_t i = 0; i < from.size(); ++i) from[i] -= taken[i] * factor;
  return from;
}

inline Numbers times(Numbers numbers, double factor) {
  for (double& number : numbers) number *= factor;
  return numbers;
}

inline double dot(const Numbers& one, const Numbers& other) {
  return std::inner_product(one.begin(), one.end(), other.begin(), 0.0);
}

inline double length_of(const Numbers& numbers) { return std::sqrt(dot(numbers, numbers)); }

}  // namespace stridecheck::detail
