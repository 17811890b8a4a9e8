#pragma once

// How far from the reference another right result may lie.
//
// Invariants:
// - A bound is the sum of a floor and a spread, for each number by itself.
// - The floor is four roundings of the number's dtype.
// - The spread is a margin times the furthest that any perturbed run lies from the plain run. A perturbed run nudges
//   each value as the case's dtypes may round it, so the spread is large only where rounding is magnified.
// - A value that builds on earlier ones has at least their spread. The nudges of two steps may cancel in every
//   perturbed run by chance, where the roundings of a right subject add up.
// - Perturbed runs are costly, so they are made only once some difference is above the floor. One more run never
//   narrows a bound, so what passes after the first few runs needs no others.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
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
  static constexpr int first_few = 2;

  /// Makes the perturbed run of that number, which takes the same path as the plain one.
  using Perturb = std::function<HostObservation(const HostObservation& plain, int number)>;

  /// How large the nudges of the perturbed runs are.
  enum class Nudges : std::uint8_t {
    /// They are as large as rounding can be, and the margin is 4.
    largest,
    /// They are as large as rounding usually is, and the margin is 8. Among thousands of elements some then have a
    /// small spread by chance, so none gets less than the tensor's median.
    typical,
  };

  /// Extra runs are numbered from `perturbed_count` on. They count toward the elements' spread, and toward no slope.
  ReferenceRuns(HostObservation plain, Perturb perturb, Nudges nudges = Nudges::largest, int extra_runs = 0)
      : plain_(std::move(plain)), perturb_(std::move(perturb)), nudges_(nudges), extra_runs_(extra_runs) {}

  [[nodiscard]] const HostObservation& plain() const { return plain_; }

  /// The numbers of a tensor in one perturbed run. A gradient that the run lacks is zero.
  [[nodiscard]] std::vector<double> perturbed_numbers(const std::string& name, int number) const {
    while (std::ssize(perturbed_) <= number)
      perturbed_.push_back(perturb_(plain_, static_cast<int>(perturbed_.size())));
    const std::int64_t count = plain_.tensors.at(name).number_count();
    const HostTensor tensor = perturbed_[static_cast<std::size_t>(number)].find(name);
    if (!tensor.defined()) return std::vector<double>(static_cast<std::size_t>(count));
    if (tensor.number_count() != count)
      throw Error(cat("two runs of the reference give ", name, " in different shapes"));
    return tensor.numbers();
  }

  /// The plain run's tensor of that name, with its bounds. `builds_on` names its values at earlier steps, whose errors
  /// it keeps. `slack` is added to the floor. The result refers to this object.
  [[nodiscard]] RightValues within_rounding(const std::string& name, Dtype dtype,
                                            const std::vector<std::string>& builds_on = {},
                                            const HostTensor& slack = {}) const {
    const HostTensor value = plain_.tensors.at(name);
    std::vector<double> floor = value.numbers();
    for (std::int64_t index = 0; double& number : floor) {
      number = std::isfinite(number) ? std::abs(number) * 4 * unit_roundoff(dtype) + smallest_subnormal(dtype) : 0;
      if (slack.defined()) number += slack.number(index++);
    }
    RightValues right{value, HostTensor::of_numbers(value.shape(), std::move(floor))};
    const auto bound_after = [this, name, builds_on, floor = right.bound](int runs) {
      std::vector<double> bound = spread_of(name, runs);
      for (const std::string& earlier : builds_on)
        std::ranges::transform(bound, spread_of(earlier, runs), bound.begin(),
                               [](double a, double b) { return std::max(a, b); });
      for (std::int64_t index = 0; double& number : bound) number += floor.number(index++);
      return HostTensor::of_numbers(floor.shape(), std::move(bound));
    };
    right.partial_bound = [bound_after] { return bound_after(first_few); };
    right.full_bound = [bound_after, runs = perturbed_count + extra_runs_] { return bound_after(runs); };
    return right;
  }

 private:
  [[nodiscard]] const std::vector<double>& spread_of(const std::string& name, int runs) const {
    if (const auto known = spreads_.find({name, runs}); known != spreads_.end()) return known->second;
    const std::vector<double> centre = plain_.tensors.at(name).numbers();
    std::vector<double> furthest(centre.size());
    for (int number = 0; number < runs; ++number) {
      const std::vector<double> other = perturbed_numbers(name, number);
      for (std::size_t i = 0; i < centre.size(); ++i) {
        const double distance = std::abs(other[i] - centre[i]);
        furthest[i] = std::isnan(distance) ? unbounded : std::max(furthest[i], distance);
      }
    }
    const double least = nudges_ == Nudges::typical ? lower_median(furthest) : 0;
    const double margin = nudges_ == Nudges::typical ? 8 : 4;
    for (double& distance : furthest) distance = std::max(distance, least) * margin;
    return spreads_[{name, runs}] = std::move(furthest);
  }

  static double lower_median(std::vector<double> numbers) {
    if (numbers.empty()) return 0;
    const auto middle = numbers.begin() + (std::ssize(numbers) - 1) / 2;
    std::nth_element(numbers.begin(), middle, numbers.end());
    return *middle;
  }

  HostObservation plain_;
  Perturb perturb_;
  Nudges nudges_;
  int extra_runs_;
  mutable std::vector<HostObservation> perturbed_;
  mutable std::map<std::pair<std::string, int>, std::vector<double>> spreads_;
};

}  // namespace stridecheck::detail
