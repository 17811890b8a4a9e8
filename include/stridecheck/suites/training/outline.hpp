#pragma once

#include <cstddef>
#include <optional>
#include <stridecheck/judge/bounds.hpp>
#include <stridecheck/judge/judge.hpp>
#include <stridecheck/suites/training/exactness.hpp>
#include <stridecheck/suites/training/starting_values.hpp>
#include <string>
#include <vector>

namespace stridecheck::detail {

struct ParameterOutline {
  std::string name;
  std::size_t owner;             ///< The first place that holds this parameter.
  std::optional<Dtype> dtype{};  ///< Default: the one that the reference has it in.
  bool frozen = false;
};

/// What the judge must know of a model, whether it is generated or the user's own.
struct ModelOutline {
  std::vector<ParameterOutline> parameters{};  ///< By place.
  std::vector<HostTensor> buffers{};           ///< Those that must keep these values.
  bool exact_gradients = false;
  bool exact_weights = false;
  Dtype loss_dtype = Dtype::float32;
};

inline ModelOutline outline_of_generated(const TrainingCase& drawn) {
  ModelOutline outline{.exact_gradients = has_exact_gradients(drawn), .exact_weights = has_exact_weights(drawn)};
  for (const Place& place : places_of(drawn))
    outline.parameters.push_back({place.name, place.owner, place.dtype, place.spec.frozen});
  for (const StartingTensor& tensor : starting_tensors(drawn, 0)) {
    if (tensor.is_buffer) outline.buffers.push_back(tensor.elements());
  }
  return outline;
}

/// The user's loss may be computed in the case's dtype, where a generated one is in float32.
inline ModelOutline outline_of_own(const TrainingCase& drawn, const std::vector<std::string>& parameter_names) {
  ModelOutline outline{.loss_dtype = drawn.dtype};
  for (const std::string& name : parameter_names) outline.parameters.push_back({name, outline.parameters.size()});
  return outline;
}

/// Whether the run skipped each step that it completed.
inline std::vector<bool> skips_in(const HostObservation& run) {
  const Json& snapshots = run.notes.at("steps");
  std::vector<bool> skips;
  for (std::size_t snapshot = 1; snapshot < snapshots.size(); ++snapshot)
    skips.push_back(snapshots[snapshot].at("skipped"));
  return skips;
}

/// What each quantity of a training run must be. The judge and the exported scripts both take their bounds from here.
class TrainingRequirements {
 public:
  TrainingRequirements(const TrainingCase& drawn, const ModelOutline& model, const ReferenceRuns& runs)
      : drawn_(drawn), model_(model), runs_(runs) {}

  /// The reference ends early where the right result depends on the order of a sum, or training has diverged.
  [[nodiscard]] std::size_t snapshots() const { return runs_.plain().notes.at("steps").size(); }

  /// Holds "skipped", "loss_scale" and "optimizer_steps".
  [[nodiscard]] const Json& report(std::size_t snapshot) const { return runs_.plain().notes.at("steps").at(snapshot); }

  [[nodiscard]] RightValues losses(std::size_t snapshot, std::size_t data_index) const {
    return runs_.within_rounding(observed_name(snapshot, "losses", data_index), model_.loss_dtype);
  }

  [[nodiscard]] RightValues gradient_norm(std::size_t snapshot) const {
    return runs_.within_rounding(cat(snapshot, "/norm"), drawn_.master_weights ? Dtype::float32 : Dtype::bfloat16);
  }

  [[nodiscard]] Requirement gradient(std::size_t snapshot, std::size_t place) const {
    const std::string name = observed_name(snapshot, "gradient", place);
    const HostTensor weight = plain_weight(snapshot, place);
    RightValues right{runs_.plain().find(name)};
    if (!right.value.defined()) {
      right.value = HostTensor::filled(weight.shape(), 0);
    } else if (!model_.exact_gradients) {
      right = runs_.within_rounding(name, weight.dtype());
    }
    return {.name = name, .right = std::move(right), .absent_is_zero = true, .in_real_numbers = true};
  }

  [[nodiscard]] Requirement weight(std::size_t snapshot, std::size_t place) const {
    const std::string name = observed_name(snapshot, "weight", place);
    const ParameterOutline& parameter = model_.parameters[place];
    const HostTensor value = plain_weight(snapshot, place);
    const bool is_exact = model_.exact_weights || snapshot == 0 || parameter.frozen;
    std::vector<std::string> earlier;
    for (std::size_t step = 1; step < snapshot; ++step) earlier.push_back(observed_name(step, "weight", place));
    return {.name = name,
            .right = is_exact ? RightValues{value} : runs_.within_rounding(name, value.dtype(), earlier),
            .dtypes = {parameter.dtype.value_or(value.dtype())},
            .replicas_agree = true,
            .in_real_numbers = true};
  }

  [[nodiscard]] Requirement buffer(std::size_t snapshot, std::size_t index) const {
    const HostTensor& value = model_.buffers[index];
    return {.name = observed_name(snapshot, "buffer", index), .right = {value}, .dtypes = {value.dtype()}};
  }

  [[nodiscard]] HostTensor plain_weight(std::size_t snapshot, std::size_t place) const {
    return runs_.plain().tensors.at(observed_name(snapshot, "weight", place));
  }

  /// By data index, the gradient of that share of the data alone, where the reference has given it.
  [[nodiscard]] std::vector<std::vector<double>> local_gradients(std::size_t snapshot, std::size_t place) const {
    std::vector<std::vector<double>> local;
    for (int share = 0; share < data_size_at(drawn_, static_cast<int>(snapshot) - 1); ++share)
      local.push_back(runs_.plain().find(observed_name(snapshot, cat("local/", share), place)).numbers());
    return local;
  }

 private:
  const TrainingCase& drawn_;
  const ModelOutline& model_;
  const ReferenceRuns& runs_;
};

}  // namespace stridecheck::detail
