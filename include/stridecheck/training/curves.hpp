#pragma once

#include <cmath>
#include <cstddef>
#include <stridecheck/search/verdict.hpp>
#include <stridecheck/training/engine_run.hpp>
#include <stridecheck/training/one_device.hpp>
#include <string>
#include <vector>

namespace stridecheck::detail {

/// Over the weights that the rank has in the right shape.
inline double largest_weight_error(const Snapshot& right, const Observation& seen, std::size_t snapshot) {
  double largest = 0;
  for (std::size_t place = 0; place < right.weights.size(); ++place) {
    const auto found = seen.tensors.find(observed_name(snapshot, "weight", place));
    if (found == seen.tensors.end()) continue;
    const at::Tensor got = real_view(found->second).to(at::kDouble);
    if (got.numel() == 0 || got.sizes() != right.weights[place].sizes()) continue;
    const auto error = (got - right.weights[place].to(at::kCPU, at::kDouble)).abs().max().item<double>();
    if (error > largest || std::isnan(error)) largest = error;
  }
  return largest;
}

/// For a report: how a failing rank drifts from one device, up to the last step that it took part in.
inline std::vector<Curve> training_curves(const TrainingCase& plan, const Trace& trace, const Observation& seen) {
  Curve error{"largest error of a weight"};
  Curve scale{"loss scale", {trace.front().scale}};
  const Json steps = seen.notes.contains("steps") ? seen.notes["steps"] : Json::object();
  for (std::size_t snapshot = 0; snapshot < trace.size(); ++snapshot) {
    const std::string step = std::to_string(snapshot);
    if (snapshot > 0 && !steps.contains(step)) break;
    error.got.push_back(largest_weight_error(trace[snapshot], seen, snapshot));
    error.expected.push_back(0);
    scale.expected.push_back(trace[snapshot].scale);
    if (snapshot > 0 && steps[step].contains("loss_scale") && steps[step]["loss_scale"].is_number())
      scale.got.push_back(steps[step]["loss_scale"].get<double>());
  }
  if (!plan.scaling || scale.got.size() != scale.expected.size()) return {error};
  return {error, scale};
}

}  // namespace stridecheck::detail
