#pragma once

// How far from the reference another right result may lie.
//
// Invariants:
// - A bound is the sum of a floor and a spread, for each number by itself.
// - The floor is four roundings of the number's dtype.
// - The spread is four times the furthest that any perturbed run lies from the plain run. A perturbed run nudges each
//   value by as much as the case's dtypes may round it, so the spread is large only where rounding is magnified.
// - A value that builds on earlier ones has at least their spread. The nudges of two steps may cancel in every
//   perturbed run by chance, where the roundings of a right subject add up.
// - Perturbed runs are costly, so they are made only once some difference is above the floor.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <stridecheck/judge/elements.hpp>
#include <stridecheck/judge/observation.hpp>
#include <string>
#include <utility>
#include <vector>

namespace stridecheck::detail {

inline constexpr double unbounded = std::numeric_limits<double>::infinity();

/// The plain run of a reference, and the perturbed runs that its bounds come from.
class ReferenceRuns {
 public:
  static constexpr int perturbed_count = 12;

  /// Makes the perturbed run of that number, which takes the same path as the plain one.
  using Perturb = std::function<HostObservation(const HostObservation& plain, int number)>;

  enum class Spread : std::uint8_t {
    own,
    /// Among thousands of elements some have a small spread by chance, so none gets less than the tensor's median.
    at_least_median,
  };

  ReferenceRuns(HostObservation plain, Perturb perturb, Spread spread = Spread::own)
      : plain_(std::move(plain)), perturb_(std::move(perturb)), spread_(spread) {}

  [[nodiscard]] const HostObservation& plain() const { return plain_; }

  /// The plain run's tensor of that name, with its bounds. `builds_on` names its values at earlier steps, whose errors
  /// it keeps. The result refers to this object.
  [[nodiscard]] RightValues within_rounding(const std::string& name, Dtype dtype,
                                            const std::vector<std::string>& builds_on = {}) const {
    const HostTensor value = plain_.tensors.at(name);
    std::vector<double> floor = value.numbers();
    for (double& number : floor)
      number = std::isfinite(number) ? std::abs(number) * 4 * unit_roundoff(dtype) + smallest_subnormal(dtype) : 0;
    RightValues right{value, HostTensor::of_numbers(value.shape(), std::move(floor))};
    right.full_bound = [this, name, builds_on, floor = right.bound] {
      std::vector<double> bound = spread_of(name);
      for (const std::string& earlier : builds_on)
        std::ranges::transform(bound, spread_of(earlier), bound.begin(),
                               [](double a, double b) { return std::max(a, b); });
      for (std::int64_t index = 0; double& number : bound) number += floor.number(index++);
      return HostTensor::of_numbers(floor.shape(), std::move(bound));
    };
    return right;
  }

 private:
  [[nodiscard]] std::vector<double> spread_of(const std::string& name) const {
    constexpr double margin = 4;
    while (std::ssize(perturbed_) < perturbed_count)
      perturbed_.push_back(perturb_(plain_, static_cast<int>(perturbed_.size())));
    const std::vector<double> centre = plain_.tensors.at(name).numbers();
    std::vector<double> furthest(centre.size());
    for (const HostObservation& run : perturbed_) {
      // A gradient that a run lacks is zero.
      const HostTensor other = run.find(name);
      if (other.defined() && other.number_count() != std::ssize(centre))
        throw Error(cat("two runs of the reference give ", name, " in different shapes"));
      for (std::size_t i = 0; i < centre.size(); ++i) {
        const double distance =
            std::abs((other.defined() ? other.number(static_cast<std::int64_t>(i)) : 0) - centre[i]);
        furthest[i] = std::isnan(distance) ? unbounded : std::max(furthest[i], distance);
      }
    }
    const double least = spread_ == Spread::at_least_median ? lower_median(furthest) : 0;
    for (double& distance : furthest) distance = std::max(distance, least) * margin;
    return furthest;
  }

  static double lower_median(std::vector<double> numbers) {
    if (numbers.empty()) return 0;
    const auto middle = numbers.begin() + (std::ssize(numbers) - 1) / 2;
    std::nth_element(numbers.begin(), middle, numbers.end());
    return *middle;
  }

  HostObservation plain_;
  Perturb perturb_;
  Spread spread_;
  mutable std::vector<HostObservation> perturbed_;
};

}  // namespace stridecheck::detail
