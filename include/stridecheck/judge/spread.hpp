#pragma once

// Derives a bound for any computation from how far its results spread under noise the size of a rounding error.
//
// Invariants:
// - Noise in the inputs stands for another order of the sums inside an operator. The inputs themselves are exact, so a
//   jump that such noise causes, as in floor(2), is no rounding. Its share of the bound is therefore capped.
// - The terms of a pending sum are scaled and rounded one by one, so a steep slope magnifies their roundings. Where
//   there are such terms, the part of the spread that grows with the noise is a slope and no jump, and counts whole.
// - Noise in a step's result stands for that step's own rounding. A jump that it causes later is real, and
//   counts whole.
// - An integer is compared exactly, unless a real jump reaches it. It is then not compared at all.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <stridecheck/judge/elements.hpp>
#include <stridecheck/judge/observation.hpp>
#include <stridecheck/layout/encoding.hpp>
#include <string>
#include <vector>

namespace stridecheck::detail {

/// How many runs of each kind a bound is derived from.
inline constexpr int noisy_run_count = 6;

/// How much larger the noise is in the runs that tell a slope from a jump.
inline constexpr double noise_magnification = 16;

/// Runs of one device under noise.
struct NoisyRuns {
  std::vector<HostObservation> in_inputs{};
  std::vector<HostObservation> in_results{};
  std::vector<HostObservation> magnified_in_inputs{};  ///< It is empty where slopes do not count.
};

/// The unit roundoff of the coarsest floating tensor, or `finest` if that is coarser.
inline double coarsest_roundoff(const HostObservation& run, double finest = unit_roundoff(Dtype::float64)) {
  for (const auto& [name, tensor] : run.tensors) {
    if (is_floating(tensor.dtype())) finest = std::max(finest, unit_roundoff(part_dtype(tensor.dtype())));
  }
  return finest;
}

/// For each number, the furthest that any run's is from it. A run that one device rejected has no such tensor.
inline std::vector<double> spread_of(const std::string& name, const HostTensor& value,
                                     const std::vector<HostObservation>& runs) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  std::vector<double> spread(static_cast<std::size_t>(value.number_count()));
  for (const HostObservation& run : runs) {
    const HostTensor other = run.find(name);
    if (!other.defined()) continue;
    if (other.shape() != value.shape()) return std::vector(spread.size(), infinity);
    for (std::int64_t index = 0; double& furthest : spread) {
      const double distance = std::abs(other.number(index) - value.number(index));
      if (!is_within(other.number(index), value.number(index), furthest))
        furthest = std::isfinite(distance) ? distance : infinity;
      ++index;
    }
  }
  return spread;
}

/// The largest finite magnitude, or 1 if that is more.
inline double scale_of(const HostTensor& value) {
  double scale = 1;
  for (const double number : value.numbers()) scale = std::isfinite(number) ? std::max(scale, std::abs(number)) : scale;
  return scale;
}

/// The part of a spread that grows with the noise. A jump is as high under magnified noise, so it has none.
inline double share_of_slope(double spread, double magnified_spread) {
  if (!std::isfinite(spread) || !std::isfinite(magnified_spread)) return 0;
  return std::clamp((magnified_spread - spread) / (noise_magnification - 1), 0.0, spread);
}

inline HostTensor bound_from_spread(const std::string& name, const HostTensor& value, const NoisyRuns& runs,
                                    double roundoff) {
  // A few runs see only a part of the spread that all orders of rounding have.
  constexpr double margin = 4;
  const double scale = scale_of(value);
  const double last_roundings = 8 * roundoff * scale;
  const double cap = std::max(std::sqrt(roundoff) * scale, 256 * roundoff);
  const std::vector<double> by_inputs = spread_of(name, value, runs.in_inputs);
  const std::vector<double> magnified = spread_of(name, value, runs.magnified_in_inputs);
  std::vector<double> bound = spread_of(name, value, runs.in_results);
  for (std::size_t index = 0; index < bound.size(); ++index) {
    if (is_floating(value.dtype())) {
      const double capped = std::min(margin * by_inputs[index], cap);
      const double of_slope = margin * share_of_slope(by_inputs[index], magnified[index]);
      bound[index] = margin * bound[index] + std::max(capped, of_slope) + last_roundings;
    } else if (bound[index] > 0) {
      bound[index] = std::numeric_limits<double>::infinity();
    }
  }
  return HostTensor::of_numbers(value.real_view().shape(), std::move(bound));
}

}  // namespace stridecheck::detail
