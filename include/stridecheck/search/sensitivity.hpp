#pragma once

// Measures how small an error in one parameter's gradient a run would have shown.
//
// Invariants:
// - A parameter's figure is the best of any measured case, since one failing case is enough for a finding.
// - A figure counts only if the judge sees an error of four fifths of it, in either direction. A real fault rounds
//   once where a probe rounds twice, so one of just that size must not slip through.
// - Only some cases are measured, because each needs every perturbed run. So the run may see more than it says, and
//   never less.

#include <array>
#include <bit>
#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <stridecheck/search/result.hpp>
#include <stridecheck/search/verdict.hpp>
#include <stridecheck/support/clock.hpp>
#include <string>
#include <vector>

namespace stridecheck::detail {

/// A parameter in which a larger error than this would have passed is named as unseen.
inline constexpr double largest_seen_error = 0.02;

class SensitivityMeter {
 public:
  /// From now on it takes only a share of the time, though it still measures the first case of each dtype.
  void keep_to_share_of_time() { start_ = now(); }

  void measure(const Outcome& outcome, Sensitivity& sensitivity) {
    if (outcome.verdict != Verdict::match || !outcome.probes) return;
    const std::vector<GradientProbe> probes = outcome.probes();
    if (probes.empty() || (sensitivity.contains(probes.front().dtype) && !has_time_for(probes.front()))) return;
    const double start = now();
    measure_each(probes, sensitivity);
    seconds_ += now() - start;
  }

 private:
  static constexpr std::array errors{1.0, 0.5, 0.2, 0.1, 0.05, 0.03, 0.02, 0.015, 0.01, 0.005, 0.002, 1e-3, 1e-4, 1e-5};

  [[nodiscard]] bool has_time_for(const GradientProbe& probe) const {
    return !start_ || seconds_ <= (now() - *start_) * (probe.is_of_own_model ? 0.3 : 0.05);
  }

  void measure_each(const std::vector<GradientProbe>& probes, Sensitivity& sensitivity) {
    for (const GradientProbe& probe : probes) {
      constexpr double none = std::numeric_limits<double>::infinity();
      double& best = sensitivity[probe.dtype].try_emplace(probe.parameter, none).first->second;
      if (!probe.shows || !is_due(probe, best)) continue;
      for (const double error : errors) {
        if (error >= best) continue;
        if (!probe.shows(1 + error * 0.8) || !probe.shows(1 - error * 0.8)) break;
        best = error;
      }
    }
  }

  /// The cases of a kind that are measured are numbers 1, 16, 256 and so on. While the parameter is unseen so are 4, 64
  /// and so on, and for the user's own model also 2, 3, 8 and every other power of two.
  bool is_due(const GradientProbe& probe, double best) {
    const std::uint64_t number = ++counts_[{probe.dtype, probe.parameter, probe.kind_of_case}];
    const auto is_power_of_two_to = [number](int exponent) {
      return std::has_single_bit(number) && std::countr_zero(number) % exponent == 0;
    };
    if (best <= largest_seen_error) return is_power_of_two_to(4);
    return probe.is_of_own_model ? number == 3 || is_power_of_two_to(1) : is_power_of_two_to(2);
  }

  std::map<std::array<std::string, 3>, std::uint64_t> counts_;
  std::optional<double> start_;
  double seconds_ = 0;
};

/// What a run's figures for one dtype come to.
struct SensitivitySummary {
  double worst = 0;  ///< Among the parameters in which any error would have shown, or 0 if there is none.
  std::string worst_parameter{};
  std::vector<std::string> unseen{};
};

inline SensitivitySummary summary_of(const std::map<std::string, double>& by_parameter) {
  SensitivitySummary summary;
  for (const auto& [parameter, error] : by_parameter) {
    if (error > largest_seen_error) summary.unseen.push_back(parameter);
    if (error > 1 || error <= summary.worst) continue;
    summary.worst = error;
    summary.worst_parameter = parameter;
  }
  return summary;
}

}  // namespace stridecheck::detail
