#pragma once

// What one device makes of a user's function, with the bounds. It serves C++ and Python.
//
// The gradient that goes back from an output is placed as the chain rule has it: sharded where the output is, and whole
// on each rank where the output is replicated or a pending sum. A pending average gets a share of it.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <stridecheck/judge/judge.hpp>
#include <stridecheck/suites/operators/function_cases.hpp>
#include <stridecheck/suites/operators/placed_plan.hpp>
#include <string>
#include <utility>
#include <vector>

namespace stridecheck::detail {

/// It is null for an output that has no gradient: one of integers, or a pending maximum or minimum.
inline Json output_gradient_plan(const HostTensor& output, const Placements& placements, const MeshShape& mesh,
                                 std::size_t number) {
  constexpr std::array<double, 7> cycle{1, 2, -1, 3, -2, 4, -3};
  double sharers = 1;
  for (const auto& [axis, placement] : placements) {
    if (placement.kind == Placement::pending_max || placement.kind == Placement::pending_min) return {};
    if (placement.kind == Placement::pending_average) sharers *= mesh.at(axis);
  }
  PlacedTensor gradient{Layout::contiguous(output.shape()), output.dtype(), only_sharded(placements)};
  if (!gets_gradient(gradient)) return {};
  while (std::ssize(gradient.values) < output.elements())
    gradient.values.push_back(cycle[(number + gradient.values.size()) % cycle.size()]);
  Json plan = placed_plan(gradient, mesh, /*needs_gradient=*/false);
  // The whole grows, since a share of a whole number need not be exact.
  for (Json& value : plan["whole"]["values"]) value = value.get<double>() * sharers;
  return plan;
}

/// Adds what another algorithm may lose where one device loses nothing, as an online softmax does in rounding its
/// running log-sum. No run of one device shows that, so it follows from the size of the inputs.
inline HostTensor with_hidden_roundings(const HostTensor& bound, const HostTensor& value, const FunctionCase& drawn,
                                        double roundoff, bool is_gradient) {
  if (!is_floating(value.dtype())) return bound;
  double largest_product = 1;
  double most_terms = 1;
  for (const PlacedTensor& input : drawn.inputs) {
    if (holds_indices(input)) continue;
    for (const double number : input.values) largest_product = std::max(largest_product, number * number);
    for (const std::int64_t size : input.layout.shape) most_terms = std::max(most_terms, static_cast<double>(size));
  }
  // A sum of products is rounded, in float32 at least. As an exponent its error becomes a relative one.
  const double relative_error = most_terms * largest_product * std::min(roundoff, unit_roundoff(Dtype::float32));
  // The terms of a gradient are such products too, and may cancel.
  const double scale = std::max(scale_of(value), is_gradient ? largest_product : 1);
  std::vector<double> widened = bound.numbers();
  for (double& number : widened) number += relative_error * scale;
  return HostTensor::of_numbers(bound.shape(), std::move(widened));
}

/// It refers to the case.
class FunctionReference {
 public:
  FunctionReference(AskReference ask, const FunctionCase& drawn, Device device)
      : ask_(std::move(ask)), drawn_(drawn), request_({{"kind", "function"}, {"plan", forward_plan(drawn, device)}}) {
    plain_ = ask_(request_);
    for (std::size_t number = 0; const ShardedSignature::Output& output : drawn.signature->outputs) {
      const HostTensor value = plain_.tensors.at(output.name);
      Placements placements = output.placements;
      count_dims_from_start(placements, value.shape().size(), "the output " + output.name);
      if (drawn.gradient)
        request_["plan"]["output_gradients"].push_back(output_gradient_plan(value, placements, drawn.mesh, ++number));
    }
    if (drawn.gradient) plain_ = ask_(request_);
  }

  /// It serves the ranks too.
  [[nodiscard]] const Json& request() const { return request_; }
  [[nodiscard]] bool has_needed_noise() const { return noisy_.has_value(); }

  /// They refer to this object.
  [[nodiscard]] std::vector<Requirement> requirements() const {
    std::vector<Requirement> all;
    for (const auto& [what, placements] : placed_names(*drawn_.signature)) {
      const HostTensor value = plain_.find(what);
      if (!value.defined()) continue;
      const RightValues right{.value = value, .full_bound = [this, name = what] { return bound_of(name); }};
      all.push_back({.name = what, .right = right, .dtypes = {value.dtype()}, .placements = placements});
    }
    return all;
  }

 private:
  static Json forward_plan(const FunctionCase& drawn, Device device) {
    Json plan{{"device", name(device)}, {"mesh", mesh_plan(drawn.mesh)}, {"output_gradients", Json::array()}};
    for (std::size_t number = 0; const PlacedTensor& input : drawn.inputs) {
      plan["inputs"].push_back(placed_plan(input, drawn.mesh, drawn.gradient && gets_gradient(input)));
      plan["inputs"].back()["name"] = drawn.signature->inputs[number++].name;
    }
    for (const ShardedSignature::Output& output : drawn.signature->outputs) plan["outputs"].push_back(output.name);
    return plan;
  }

  /// Outputs come first, then the inputs afterwards, and then the gradients.
  static std::vector<std::pair<std::string, Placements>> placed_names(const ShardedSignature& signature) {
    std::vector<std::pair<std::string, Placements>> names;
    for (const ShardedSignature::Output& output : signature.outputs) names.emplace_back(output.name, output.placements);
    for (const ShardedSignature::Input& input : signature.inputs)
      names.emplace_back(input.name + " afterwards", input.placements);
    for (const ShardedSignature::Input& input : signature.inputs)
      names.emplace_back("the gradient of " + input.name, *input.gradient);
    return names;
  }

  [[nodiscard]] HostTensor bound_of(const std::string& name) const {
    const double roundoff = coarsest_roundoff(plain_);
    const HostTensor value = plain_.tensors.at(name);
    if (!noisy_) noisy_ = runs_with_noisy_inputs(ask_, request_, drawn_.inputs, roundoff);
    return with_hidden_roundings(bound_from_spread(name, value, *noisy_, roundoff), value, drawn_, roundoff,
                                 name.starts_with("the gradient of "));
  }

  AskReference ask_;
  const FunctionCase& drawn_;
  Json request_;
  HostObservation plain_;
  mutable std::optional<NoisyRuns> noisy_;
};

}  // namespace stridecheck::detail
