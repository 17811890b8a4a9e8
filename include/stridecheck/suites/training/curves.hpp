#pragma once

#include <cstddef>
#include <stridecheck/judge/numbers.hpp>
#include <stridecheck/search/verdict.hpp>
#include <stridecheck/suites/training/outline.hpp>
#include <string>
#include <vector>

namespace stridecheck::detail {

/// It covers the weights that the rank has whole.
inline double largest_weight_error(const TrainingRequirements& right, std::size_t places, const HostObservation& seen,
                                   std::size_t snapshot) {
  Numbers errors;
  for (std::size_t place = 0; place < places; ++place) {
    const HostTensor got = seen.find(observed_name(snapshot, "weight", place)).real_view();
    const HostTensor expected = right.plain_weight(snapshot, place);
    if (got.defined() && got.shape() == expected.shape())
      errors.push_back(largest_magnitude(minus(got.numbers(), expected.numbers())));
  }
  return largest_magnitude(errors);
}

/// Shows in a report how a failing rank drifts from one device, up to the last step that it took part in.
inline std::vector<Curve> training_curves(const TrainingCase& drawn, const TrainingRequirements& right,
                                          std::size_t places, const HostObservation& seen) {
  Curve error{"largest error of a weight"};
  Curve scale{"loss scale", {right.report(0).at("loss_scale").get<double>()}};
  const Json steps = seen.notes.contains("steps") ? seen.notes["steps"] : Json::object();
  for (std::size_t snapshot = 0; snapshot < right.snapshots(); ++snapshot) {
    const std::string step = std::to_string(snapshot);
    if (snapshot > 0 && !steps.contains(step)) break;
    error.got.push_back(largest_weight_error(right, places, seen, snapshot));
    error.expected.push_back(0);
    scale.expected.push_back(right.report(snapshot).at("loss_scale").get<double>());
    if (snapshot > 0 && steps[step].contains("loss_scale") && steps[step]["loss_scale"].is_number())
      scale.got.push_back(steps[step]["loss_scale"].get<double>());
  }
  if (!drawn.scaling || scale.got.size() != scale.expected.size()) return {error};
  return {error, scale};
}

}  // namespace stridecheck::detail
