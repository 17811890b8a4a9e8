#pragma once

// Asks the judge whether it would have seen an error in one parameter's gradient, in a case that matched.
//
// The error is put into what the engine really reported, which is then rounded to its dtype again. So the answer
// includes the engine's own rounding, and covers only what that engine shows.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <memory>
#include <stridecheck/search/verdict.hpp>
#include <stridecheck/suites/training/engine_results.hpp>
#include <stridecheck/suites/training/weight_response.hpp>
#include <string>
#include <utility>
#include <vector>

namespace stridecheck::detail {

/// Both sides of one training case. It refers to the case, and holds the rest.
struct ComparedTraining {
  ComparedTraining(const TrainingCase& of_case, ModelOutline of_model,
                   std::shared_ptr<const ReferenceRuns> of_reference, HostObservations of_ranks)
      : drawn(of_case), model(std::move(of_model)), runs(std::move(of_reference)), observations(std::move(of_ranks)) {}
  ComparedTraining(const ComparedTraining&) = delete;
  ComparedTraining& operator=(const ComparedTraining&) = delete;
  ~ComparedTraining() = default;

  const TrainingCase& drawn;
  ModelOutline model;
  std::shared_ptr<const ReferenceRuns> runs;
  HostObservations observations;
  TrainingRequirements right{drawn, model, *runs};
  EngineResults results{drawn, model, observations};
};

/// The nearest numbers that the dtype has. They stay in float64.
inline HostTensor rounded_like(const HostTensor& like, Numbers numbers) {
  const Dtype dtype = like.dtype();
  for (double& number : numbers) {
    if (number == 0 || !std::isfinite(number)) continue;
    const double spacing =
        std::max(std::ldexp(2 * unit_roundoff(dtype), std::ilogb(number)), smallest_subnormal(dtype));
    number = std::nearbyint(number / spacing) * spacing;
  }
  return HostTensor::of_numbers(like.shape(), std::move(numbers));
}

/// Whether the judge fails the case once the place's gradient is multiplied by `factor` in every step.
inline bool judge_sees(const ComparedTraining& compared, std::size_t place, double factor) {
  const TrainingRequirements& right = compared.right;
  const EngineResults& results = compared.results;
  const int group = compared.model.parameters[place].group;
  const std::vector<Numbers> with_error = weights_under(compared.drawn, right, place, group, factor);
  const std::vector<Numbers> without_error = weights_under(compared.drawn, right, place, group, 1);
  for (std::size_t snapshot = right.snapshots() - 1; snapshot > 0; --snapshot) {
    const HostObservations with_gradients = results.with_gradients(snapshot);
    Judge judge(results.mesh_of(snapshot), with_gradients);
    const auto is_wrong = [&](const HostTensor& got, Numbers numbers, const Requirement& required) {
      return judge.check_value(0, rounded_like(got, std::move(numbers)), required.right).has_value();
    };
    const HostTensor weight = results.whole_weight(snapshot, place, right.plain_weight(0, place)).tensor;
    const Numbers response = minus(with_error[snapshot], without_error[snapshot]);
    if (weight.defined() && is_wrong(weight, minus(weight.numbers(), response, -1), right.weight(snapshot, place)))
      return true;
    if (!right.plain_gradient(snapshot, place).defined()) continue;
    const Requirement required = results.placed(right.gradient(snapshot, place), snapshot, place);
    const HostTensor gradient = EngineResults::first_copy(judge.copies_of(required)).tensor;
    if (gradient.defined() && is_wrong(gradient, times(gradient.numbers(), factor), required)) return true;
  }
  return false;
}

/// Cases of one kind see about equally well, so only a few of each kind need be measured.
inline std::string kind_of_case(const ComparedTraining& compared) {
  const TrainingCase& drawn = compared.drawn;
  if (compared.model.exact_weights) return "exact";
  const auto has_gradients = [&](int rank) { return compared.results.report_of(rank, 1).at("has_gradients") == true; };
  const bool shows_gradients = std::ranges::any_of(compared.results.returned(1), has_gradients);
  const bool is_magnified = trains_own_model(drawn) && drawn.optimizer == Optimizer::sgd && drawn.learning_rate > 1;
  return cat(shows_gradients ? "gradients" : "weights", is_magnified ? ", magnified" : "");
}

/// There is a probe for each parameter that trains.
inline std::vector<GradientProbe> gradient_probes(const std::shared_ptr<const ComparedTraining>& compared) {
  std::vector<GradientProbe> probes;
  const std::string kind = kind_of_case(*compared);
  for (std::size_t place = 0; place < compared->model.parameters.size(); ++place) {
    const ParameterOutline& parameter = compared->model.parameters[place];
    if (parameter.frozen || parameter.owner != place) continue;
    const Dtype dtype = part_dtype(parameter.dtype.value_or(compared->drawn.dtype));
    GradientProbe probe{std::string(name(dtype)), parameter.family, kind};
    probe.is_of_own_model = trains_own_model(compared->drawn);
    for (std::size_t snapshot = 1; snapshot < compared->right.snapshots() && !probe.shows; ++snapshot) {
      if (largest_magnitude(compared->right.plain_gradient(snapshot, place).numbers()) > 0)
        probe.shows = [compared, place](double factor) { return judge_sees(*compared, place, factor); };
    }
    // Another generated model will have this parameter too, but the user's own is the only one.
    if (probe.shows || probe.is_of_own_model) probes.push_back(std::move(probe));
  }
  return probes;
}

}  // namespace stridecheck::detail
