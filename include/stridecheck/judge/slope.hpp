#pragma once

// Finds an error that all of a tensor's elements share, though it is too small to show in any one of them.
//
// Invariants:
// - The change is the reference's tensor less its origin. The origin of a gradient is zero, and that of a weight is
//   its first value.
// - The slope of another result is the part of its error that lies along the change, as a share of the change. So a
//   gradient that is 2% too large has the slope 0.02, while roundings of either sign mostly cancel.
// - The limit joins a floor and a spread, as the two sides of a right triangle.
// - The floor is the slope of two roundings that all go the same way, as when a constant factor is itself rounded. Near
//   zero a dtype's numbers are evenly spaced, so a rounding there is larger than its share of the number.
// - The spread is six times the root mean square of the perturbed runs' slopes.
// - A limit above 100 shows nothing. The change is then itself only rounding, as a key's bias has in attention, so its
//   direction means nothing.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <iomanip>
#include <optional>
#include <stridecheck/judge/bounds.hpp>
#include <stridecheck/judge/numbers.hpp>
#include <string>
#include <utility>

namespace stridecheck::detail {

/// It is a `RightValues::check_whole`, and refers to the runs.
class SlopeCheck {
 public:
  /// `origin` is not defined for a gradient. `roundoff` is that of the narrowest dtype on the gradient's way.
  SlopeCheck(const ReferenceRuns& runs, std::string name, HostTensor origin, double roundoff)
      : runs_(&runs), name_(std::move(name)), origin_(std::move(origin)), roundoff_(roundoff) {}

  std::string operator()(const HostTensor& got) const {
    const double slope = slope_of(got.numbers());
    const double limit = limit_for(std::abs(slope));
    // A slope or a limit that is NaN, as where nothing changes, shows nothing.
    return std::abs(slope) > limit ? problem(slope, limit) : "";
  }

  /// Each run can only raise the limit, so no more are made once it has reached `size`.
  [[nodiscard]] double limit_for(double size) const {
    constexpr double margin = 6;
    constexpr double largest_telling_limit = 100;
    double rounded_together = 0;
    for (std::size_t i = 0; i < centre_.size(); ++i)
      rounded_together += largest_rounding(centre_[i], right_.dtype()) * std::abs(change_[i]);
    const double floor = 2 * std::max(roundoff_, rounded_together / squares_);
    double limit = floor;
    double mean_square = 0;
    for (int number = 0; number < ReferenceRuns::perturbed_count; ++number) {
      const bool needs_another_run = size > limit && limit <= largest_telling_limit;
      if (!needs_another_run) break;
      mean_square += std::pow(slope_of(runs_->perturbed_numbers(name_, number)), 2) / ReferenceRuns::perturbed_count;
      limit = std::hypot(floor, margin * std::sqrt(mean_square));
    }
    return limit <= largest_telling_limit ? limit : unbounded;
  }

 private:
  [[nodiscard]] double slope_of(const Numbers& other) const { return dot(minus(other, centre_), change_) / squares_; }

  static double largest_rounding(double number, Dtype dtype) {
    return std::max(std::abs(number) * unit_roundoff(dtype), smallest_subnormal(dtype) / 2);
  }

  [[nodiscard]] std::string problem(double slope, double limit) const {
    return cat(std::setprecision(2), "as a whole, ", origin_.defined() ? "its change" : "it", " is ",
               std::abs(slope) * 100, "% too ", slope > 0 ? "large" : "small", ", and rounding explains ", limit * 100,
               '%');
  }

  const ReferenceRuns* runs_;
  std::string name_;
  HostTensor origin_;
  double roundoff_;
  HostTensor right_ = runs_->plain().tensors.at(name_);
  Numbers centre_ = right_.numbers();
  Numbers change_ = origin_.defined() ? minus(centre_, origin_.numbers()) : centre_;
  double squares_ = dot(change_, change_);
};

/// The largest slope that rounding explains. It is empty if the slope is not checked, or can show nothing.
inline std::optional<double> slope_limit_of(const RightValues& right) {
  const auto* check = right.check_whole.target<SlopeCheck>();
  const double limit = check != nullptr ? check->limit_for(unbounded) : unbounded;
  return std::isfinite(limit) ? std::optional(limit) : std::nullopt;
}

}  // namespace stridecheck::detail
