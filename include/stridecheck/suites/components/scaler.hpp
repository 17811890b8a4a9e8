#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <stridecheck/suites/components/scaler_cases.hpp>
#include <stridecheck/suites/training/exactness.hpp>
#include <stridecheck/tensor/damage.hpp>
#include <stridecheck/tensor/expected.hpp>
#include <stridecheck/tensor/rank.hpp>
#include <stridecheck/tensor/reference_setup.hpp>
#include <string>
#include <vector>

namespace stridecheck {

/// `step` unscales this rank's gradients in place, clips them by the norm over all ranks unless `clip` is 0, and
/// updates the scale. It returns false if the step must be skipped.
template <class S>
concept Scaler = std::constructible_from<S, Rank&, const LossScaling&> &&
                 requires(S& scaler, std::vector<at::Tensor>& gradients, double clip, const std::string& saved) {
                   { scaler.scale() } -> std::convertible_to<double>;
                   { scaler.step(gradients, clip) } -> std::convertible_to<bool>;
                   { scaler.save() } -> std::convertible_to<std::string>;
                   scaler.load(saved);
                 };

namespace detail {

/// Runs the cases of a `Scaler`, and gives their reference.
struct ScalerProperty : ScalerCases {
  using Cases = ScalerCases;
  static constexpr std::string_view suite = "loss-scaling";

  template <class S>
  static constexpr bool is_component = Scaler<S>;

  template <Scaler S>
  static Observation run(Rank& rank, const Case& drawn) {
    std::optional<S> scaler(std::in_place, rank, drawn.scaling);
    Observation observation;
    for (std::size_t step = 0; step < drawn.steps.size(); ++step) {
      if (drawn.steps[step].restore) {
        const std::string saved = scaler->save();
        scaler.emplace(rank, drawn.scaling).load(saved);
      }
      std::vector<GuardedTensor> guarded;
      std::vector<at::Tensor> gradients;
      for (std::size_t i = 0; i < drawn.gradients.size(); ++i) {
        guarded.push_back(GuardedTensor::poisoned(drawn.gradients[i], drawn.dtype,
                                                  {drawn.seed, rank.index(), static_cast<int>(i)}, rank.device()));
        gradients.push_back(guarded[i].tensor().copy_(scaled_gradient(drawn, step, rank.index(), i, scaler->scale())));
      }
      const bool applied = scaler->step(gradients, drawn.clip);
      observation.tensors[named(step, "applied")] = at::scalar_tensor(applied, at::kBool);
      observation.tensors[named(step, "scale")] = at::scalar_tensor(scaler->scale(), at::kDouble);
      for (std::size_t i = 0; i < guarded.size(); ++i) {
        observation.tensors[named(step, numbered("gradient", i))] = guarded[i].tensor();
        note_damage(observation, named(step, numbered("gradient", i)), guarded[i], Access::write);
      }
    }
    return observation;
  }

  static std::vector<Expectation> reference(const Case& drawn, const ReferenceSetup& setup) {
    std::vector<Expectation> expected(static_cast<std::size_t>(setup.world));
    ScaleMachine machine(drawn.scaling);
    for (std::size_t step = 0; step < drawn.steps.size(); ++step) {
      std::vector<at::Tensor> unscaled;
      std::vector<at::Tensor> flat;
      for (int rank = 0; rank < setup.world; ++rank) {
        for (std::size_t i = 0; i < drawn.gradients.size(); ++i) {
          unscaled.push_back(scaled_gradient(drawn, step, rank, i, machine.scale()).to(setup.device, at::kDouble) /
                             machine.scale());
          flat.push_back(unscaled.back().flatten());
        }
      }
      const at::Tensor all = at::cat(flat);
      const auto norm = all.norm().item<double>();
      const bool exact = drawn.clip == 0 && is_power_of_two(machine.scale());
      const double clipping = drawn.clip > 0 ? std::min(1.0, drawn.clip / (norm + 1e-6)) : 1;
      // A sum of squares in float32, then a root, a quotient and two products.
      const double error =
          static_cast<double>(all.numel() + 8) * unit_roundoff(Dtype::float32) + 3 * unit_roundoff(drawn.dtype);
      machine.advance(!std::isfinite(norm));
      for (auto gradient = unscaled.begin(); Expectation& of_rank : expected) {
        of_rank[named(step, "applied")] = {at::scalar_tensor(std::isfinite(norm), at::kBool)};
        of_rank[named(step, "scale")] = {at::scalar_tensor(machine.scale(), at::kDouble)};
        for (std::size_t i = 0; i < drawn.gradients.size() && std::isfinite(norm); ++i) {
          const at::Tensor value = *gradient++ * clipping;
          of_rank[named(step, numbered("gradient", i))] =
              exact ? Expected{value.to(scalar_type(drawn.dtype))}
                    : Expected{value, value.abs() * error + smallest_subnormal(drawn.dtype)};
        }
      }
    }
    return expected;
  }

 private:
  static std::string named(std::size_t step, std::string_view what) {
    return cat(numbered("step", step + 1), ", ", what);
  }

  static at::Tensor scaled_gradient(const Case& drawn, std::size_t step, int rank, std::size_t index, double scale) {
    const ValueKey key{drawn.seed, rank, static_cast<int>(step * 64 + index)};
    const at::Tensor gradient =
        torch_tensor(value_tensor(drawn.gradients[index].shape, {Pattern::nonzero, probe_limit}, key)) * scale;
    const auto& spike = drawn.steps[step].spike;
    if (spike && spike->rank == rank && static_cast<std::size_t>(spike->tensor) == index && gradient.numel() > 0) {
      gradient.view({-1})[spike->element % gradient.numel()] = spike_value(spike->kind, drawn.dtype == Dtype::float16);
    }
    return gradient.to(scalar_type(drawn.dtype));
  }
};

}  // namespace detail
}  // namespace stridecheck
