#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <optional>
#include <stridecheck/loss_scaling/case.hpp>
#include <stridecheck/training/part.hpp>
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

struct ScalerPart : ComponentPart<ScalerCase> {
  static constexpr std::string_view suite = "loss-scaling";
  static constexpr std::array<std::string_view, 1> operation_names{"scaler"};

  template <class S>
  static constexpr bool is_component = Scaler<S>;

  static Case draw(Dice& dice, const DrawRequest& request) {
    Case drawn{request.world, dice.word(), dice.pick({Dtype::float32, Dtype::float16}), draw_scaling(dice)};
    if (dice.percent(15)) drawn.scaling.initial = 0x1p16;
    if (dice.percent(35)) drawn.clip = dice.pick({0.5, 1.0, 8.0, 1000.0});
    drawn.gradients.resize(dice.between<std::size_t>(1, 3));
    for (Layout& layout : drawn.gradients) layout = draw_eager_layout(dice, draw_parameter_shape(dice), 30);
    drawn.steps.resize(dice.between<std::size_t>(1, 14));
    const int spike_percent = dice.pick({10, 30, 70});
    for (ScalerStep& step : drawn.steps) {
      step.restore = dice.percent(12);
      if (!dice.percent(spike_percent)) continue;
      step.spike = {dice.pick({SpikeKind::inf, SpikeKind::negative_inf, SpikeKind::nan, SpikeKind::huge}),
                    dice.between(0, request.world - 1), dice.between(0, 2), dice.between(0, 70)};
    }
    conform(drawn);
    return drawn;
  }

  static std::vector<Case> shrink(const Case& drawn) {
    ShrinkList<Case> shrinks(drawn);
    shrinks.offer_removals(&Case::steps);
    shrinks.offer_removals(&Case::gradients);
    shrinks.offer_lower(&Case::world, 2);
    offer_plainer_scaling(shrinks, drawn.scaling);
    for (std::size_t i = 0; i < drawn.steps.size(); ++i) {
      shrinks.offer([&](Case& c) { c.steps[i].restore = false; });
      shrinks.offer([&](Case& c) { c.steps[i].spike.reset(); });
    }
    // A shorter window needs fewer steps, and neither shrinks without the other.
    if (drawn.scaling.growth_window > 2 && drawn.steps.size() > 1) {
      for (std::ptrdiff_t i = 0; i < std::ssize(drawn.steps); ++i) {
        shrinks.offer([&](Case& c) {
          c.scaling.growth_window = std::min(c.scaling.growth_window - 1, 3);
          c.steps.erase(c.steps.begin() + i);
        });
      }
    }
    offer_simpler_layouts(shrinks, drawn);
    shrinks.offer([](Case& c) { c.seed = 0; });
    return shrinks.take();
  }

  static std::vector<Feature<Case>> features(const Case& drawn) {
    FeatureList<Case> features;
    add_layout_features(features, drawn);
    add_scaling_features(features, drawn.scaling);
    features.add(drawn.dtype == Dtype::float16, "float16", [](Case& c) { c.dtype = Dtype::float32; });
    features.add(drawn.clip > 0, "clipping", [](Case& c) { c.clip = 0; });
    const auto add_for_steps = [&](std::string_view name, auto is_so, auto edit) {
      features.add(std::ranges::any_of(drawn.steps, is_so), name, [=](Case& c) {
        for (ScalerStep& step : c.steps) {
          if (is_so(step)) edit(step);
        }
      });
    };
    const auto no_spike = [](ScalerStep& step) { step.spike.reset(); };
    add_for_steps(
        "restore", [](const ScalerStep& step) { return step.restore; }, [](ScalerStep& step) { step.restore = false; });
    add_for_steps(
        "overflow", [](const ScalerStep& step) { return step.spike && step.spike->kind != SpikeKind::huge; }, no_spike);
    add_for_steps(
        "huge_gradient", [](const ScalerStep& step) { return step.spike && step.spike->kind == SpikeKind::huge; },
        no_spike);
    for (const SpikeKind kind : {SpikeKind::nan, SpikeKind::negative_inf}) {
      add_for_steps(
          name_in_list(kind), [kind](const ScalerStep& step) { return step.spike && step.spike->kind == kind; },
          [](ScalerStep& step) { step.spike->kind = SpikeKind::inf; });
    }
    return features.take();
  }

  static std::vector<std::string> describe(const Case& drawn) {
    std::vector<std::string> lines{cat(counted(drawn.steps.size(), "step"), " on ",
                                       heading(drawn, {"world", "seed", "dtype", "gradients", "steps"}))};
    list_layouts(lines, "gradient", drawn.gradients);
    for (std::size_t i = 0; i < drawn.steps.size(); ++i) {
      if (drawn.steps[i] != ScalerStep{})
        lines.push_back(cat(numbered("step", i + 1), "  ", settings_text(drawn.steps[i])));
    }
    return lines;
  }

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
        value_tensor(drawn.gradients[index].shape, {Pattern::nonzero, probe_limit}, key) * scale;
    const auto& spike = drawn.steps[step].spike;
    if (spike && spike->rank == rank && static_cast<std::size_t>(spike->tensor) == index && gradient.numel() > 0) {
      gradient.view({-1})[spike->element % gradient.numel()] = spike_value(spike->kind, drawn.dtype == Dtype::float16);
    }
    return gradient.to(scalar_type(drawn.dtype));
  }
};

}  // namespace detail
}  // namespace stridecheck
