#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <stridecheck/judge/bounds.hpp>
#include <stridecheck/judge/judge.hpp>
#include <stridecheck/judge/pattern.hpp>
#include <stridecheck/judge/slope.hpp>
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
  int group = 0;
  std::string family = name;  ///< Its name in a run's sensitivity, which must mean the same in every case.
  std::shared_ptr<const Excerpt> excerpt{};  ///< In a large model, the elements of it that the judge gets.
};

/// What the judge must know of a model, whether it is generated or the user's own.
struct ModelOutline {
  std::vector<ParameterOutline> parameters{};  ///< By place.
  std::vector<HostTensor> buffers{};           ///< Those that must keep these values.
  bool exact_gradients = false;
  bool exact_weights = false;
  Dtype loss_dtype = Dtype::float32;
  bool is_joined = false;  ///< The reference takes all ranks' data as one batch, and so has one share of it.
  /// Runs the reference again, to give each batch's gradient of one place. Without it the plain run has them.
  std::function<HostObservation(std::size_t place)> run_for_terms{};
};

inline ModelOutline outline_of_generated(const TrainingCase& drawn) {
  ModelOutline outline{.exact_gradients = has_exact_gradients(drawn), .exact_weights = has_exact_weights(drawn)};
  for (const Place& place : places_of(drawn)) {
    const std::string family =
        cat(name_in_list(drawn.layers[place.layer].kind), place.name.substr(place.name.find('.')));
    outline.parameters.push_back({place.name, place.owner, place.dtype, place.spec.frozen, place.spec.group, family});
  }
  for (const StartingTensor& tensor : starting_tensors(drawn, 0)) {
    if (tensor.is_buffer) outline.buffers.push_back(tensor.elements());
  }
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
      add_slope_check(right, name, {});
    }
    right.excerpt = model_.parameters[place].excerpt;
    return {.name = name, .right = std::move(right), .absent_is_zero = true, .in_real_numbers = true};
  }

  [[nodiscard]] Requirement weight(std::size_t snapshot, std::size_t place) const {
    const std::string name = observed_name(snapshot, "weight", place);
    const ParameterOutline& parameter = model_.parameters[place];
    const HostTensor value = plain_weight(snapshot, place);
    const bool is_exact = model_.exact_weights || snapshot == 0 || parameter.frozen;
    std::vector<std::string> earlier;
    for (std::size_t step = 1; step < snapshot; ++step) earlier.push_back(observed_name(step, "weight", place));
    RightValues right = is_exact ? RightValues{value} : runs_.within_rounding(name, value.dtype(), earlier);
    if (!is_exact) add_slope_check(right, name, plain_weight(0, place));
    right.excerpt = parameter.excerpt;
    return {.name = name,
            .right = std::move(right),
            .dtypes = {parameter.dtype.value_or(value.dtype())},
            .replicas_agree = true,
            .in_real_numbers = true};
  }

  [[nodiscard]] Requirement buffer(std::size_t snapshot, std::size_t index) const {
    const HostTensor& value = model_.buffers[index];
    return {.name = observed_name(snapshot, "buffer", index), .right = {value}, .dtypes = {value.dtype()}};
  }

  /// The buffers of the user's own model, which may change as it trains.
  [[nodiscard]] std::vector<std::string> own_buffer_names(std::size_t snapshot) const {
    const Json& notes = runs_.plain().notes;
    return notes.contains("buffers") ? notes["buffers"].at(snapshot).get<std::vector<std::string>>()
                                     : std::vector<std::string>();
  }

  /// Each share of the data moves a buffer in its own way, and an engine may copy one rank's buffer to the others. So
  /// the reference also says how far the shares have been apart.
  [[nodiscard]] Requirement own_buffer(std::size_t snapshot, std::size_t data_index, std::size_t index) const {
    const std::string name = observed_name(snapshot, cat("buffer/", model_.is_joined ? 0 : data_index), index);
    const HostTensor slack = runs_.plain().find(observed_name(snapshot, "buffer slack", index));
    RightValues right{runs_.plain().tensors.at(name)};
    if (is_floating(right.value.dtype())) right = runs_.within_rounding(name, right.value.dtype(), {}, slack);
    return {.name = observed_name(snapshot, "buffer", index), .right = std::move(right), .in_real_numbers = true};
  }

  /// It is not defined if the step has no gradient for the place.
  [[nodiscard]] HostTensor plain_gradient(std::size_t snapshot, std::size_t place) const {
    return runs_.plain().find(observed_name(snapshot, "gradient", place));
  }

  [[nodiscard]] double plain_norm(std::size_t snapshot) const {
    return runs_.plain().tensors.at(cat(snapshot, "/norm")).number(0);
  }

  [[nodiscard]] HostTensor plain_weight(std::size_t snapshot, std::size_t place) const {
    return runs_.plain().tensors.at(observed_name(snapshot, "weight", place));
  }

  [[nodiscard]] GradientTerms terms(std::size_t snapshot, std::size_t place) const {
    const int step = static_cast<int>(snapshot) - 1;
    const HostObservation run = model_.run_for_terms ? model_.run_for_terms(place) : runs_.plain();
    const auto count = static_cast<std::size_t>(plain_weight(0, place).number_count());
    GradientTerms by_share(static_cast<std::size_t>(model_.is_joined ? 1 : data_size_at(drawn_, step)));
    for (int batch = 0; std::vector<Numbers>& of_share : by_share) {
      for (int micro_batch = 0; micro_batch < window_at(drawn_, step); ++micro_batch) {
        const HostTensor term = run.find(observed_name(snapshot, cat("term/", batch++), place));
        of_share.push_back(term.defined() ? term.numbers() : Numbers(count));
      }
    }
    return by_share;
  }

  /// That of the narrowest dtype on the way of a gradient of this place.
  [[nodiscard]] double gradient_roundoff(std::size_t place) const {
    double roundoff = 0;
    for (const Dtype dtype : gradient_dtypes(drawn_, model_.parameters[place].dtype.value_or(drawn_.dtype)))
      roundoff = std::max(roundoff, unit_roundoff(dtype));
    return roundoff;
  }

 private:
  /// The bounds of single elements are tight enough in float32, and a generated model has cases that are exact.
  void add_slope_check(RightValues& right, const std::string& name, const HostTensor& origin) const {
    if (!trains_own_model(drawn_) || gradient_roundoff(0) <= unit_roundoff(Dtype::float32)) return;
    right.check_whole = SlopeCheck(runs_, name, origin, gradient_roundoff(0));
  }

  const TrainingCase& drawn_;
  const ModelOutline& model_;
  const ReferenceRuns& runs_;
};

}  // namespace stridecheck::detail
