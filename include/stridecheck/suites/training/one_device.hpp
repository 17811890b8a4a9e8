#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <stridecheck/suites/training/model.hpp>
#include <stridecheck/suites/training/plain_optimizer.hpp>
#include <string>
#include <vector>

namespace stridecheck::detail {

/// The state of a run after one step, or at its start.
struct Snapshot {
  std::vector<at::Tensor> weights{};             ///< By place, as real numbers.
  std::vector<at::Tensor> gradients{};           ///< By place. Undefined if absent.
  std::vector<std::vector<at::Tensor>> terms{};  ///< Each batch's gradients, still scaled, by batch and place.
  std::vector<at::Tensor> losses{};              ///< By data index.
  at::Tensor norm{};
  bool skipped = false;
  double scale = 1;
  std::int64_t optimizer_steps = 0;
};

/// Snapshot 0 is the start. It ends early where the outcome depends on the order of a sum, or training has diverged.
using Snapshots = std::vector<Snapshot>;

/// Trains on every share of the data in turn, on one device. The Python worker's reference/ mirrors it.
///
/// A perturbed run shows how far rounding can move the result. It works in float64, skips the steps that the plain run
/// skipped and, unless it is number 0, nudges each value at random by as much as the case's dtypes may round it.
class OneDeviceRun {
 public:
  struct Perturbation {
    std::vector<bool> skips;  ///< For each step that the plain run completed.
    int number;
  };

  OneDeviceRun(const TrainingCase& drawn, at::Device device, const std::optional<Perturbation>& perturbation = {})
      : drawn_(drawn),
        places_(places_of(drawn)),
        perturbation_(perturbation),
        scale_(drawn.scaling.value_or(LossScaling{}), spec_of(drawn).scale_grows_late),
        optimizers_(places_.size()) {
    const Model model(drawn, 0, device);
    for (const at::Tensor& buffer : model.buffers) buffers_.push_back(perturbation ? buffer.to(at::kDouble) : buffer);
    for (std::size_t i = 0; i < places_.size(); ++i) {
      const Dtype master = perturbation ? Dtype::float64 : master_dtype(drawn, places_[i].dtype);
      masters_.push_back(real_view(model.parameters[i].detach()).to(scalar_type(master)).contiguous());
    }
  }

  Snapshots run() {
    const at::NoTF32Guard no_tf32;
    Snapshots snapshots{{.weights = visible_weights(), .scale = scale_.scale()}};
    const std::size_t steps = perturbation_ ? perturbation_->skips.size() : drawn_.steps.size();
    for (int step = 0; snapshots.size() <= steps; ++step) {
      Sums sums = sum_gradients(step, scale_.scale());
      const std::optional<bool> skips =
          perturbation_ ? std::optional<bool>(perturbation_->skips[snapshots.size() - 1]) : must_skip(step, sums);
      if (!skips) break;
      Snapshot snapshot{.losses = sums.losses, .skipped = *skips};
      if (!*skips) update(step, sums, snapshot);
      scale_.advance(*skips);
      snapshot.weights = visible_weights();
      snapshot.scale = scale_.scale();
      if (!*skips) ++updates_;
      snapshot.optimizer_steps = updates_;
      if (!perturbation_ && !all_finite(snapshot.weights)) break;
      snapshots.push_back(std::move(snapshot));
      if (!perturbation_ && has_diverged()) break;
    }
    return snapshots;
  }

 private:
  struct Sums {
    std::vector<std::vector<at::Tensor>> by_batch;  // Still scaled.
    std::vector<at::Tensor> magnitudes;             // Of the terms, over all ranks.
    std::vector<at::Tensor> losses;
    std::vector<at::Tensor> fused_scores{};
  };

  static bool all_finite(const std::vector<at::Tensor>& tensors) {
    return std::ranges::all_of(
        tensors, [](const at::Tensor& tensor) { return !tensor.defined() || tensor.isfinite().all().item<bool>(); });
  }

  /// Weights start within 1. Far beyond that a softmax is a step function, and no sample of roundings bounds the next
  /// step.
  [[nodiscard]] bool has_diverged() const {
    constexpr double far = 4;
    return gradients_depend_on_weights(drawn_) && std::ranges::any_of(masters_, [](const at::Tensor& master) {
             return (master.abs() > far).any().item<bool>();
           });
  }

  /// A fused kernel's backward pass takes the exponential of a score's rounding error, which is then near 1 or more.
  static bool has_scores_beyond_float32(const Sums& sums) {
    constexpr double limit = 1 << 20;
    return std::ranges::any_of(sums.fused_scores, [](const at::Tensor& scores) {
      return (scores.abs().to(at::kDouble) > limit).any().item<bool>();
    });
  }

  static void add_to(at::Tensor& sum, const at::Tensor& term) {
    if (term.defined()) sum = sum.defined() ? sum + term : term;
  }

  [[nodiscard]] std::vector<at::Tensor> visible_weights() const {
    std::vector<at::Tensor> weights;
    for (const Place& place : places_) {
      const at::Tensor& master = masters_[place.owner];
      weights.push_back(perturbation_ ? master : master.to(scalar_type(part_dtype(place.dtype))));
    }
    return weights;
  }

  [[nodiscard]] bool is_nudged() const { return perturbation_ && perturbation_->number > 0; }

  at::Tensor next_signs(const at::Tensor& like) {
    const ValueKey key{0, perturbation_.value().number, nudges_++};
    return torch_tensor(value_tensor(like.sizes().vec(), {Pattern::nonzero, 1}, key)).to(like.device()).clone();
  }

  at::Tensor nudged(const at::Tensor& value, const at::Tensor& distance) {
    return is_nudged() ? value + distance * next_signs(value) : value;
  }

  static double rounding(Dtype dtype) {
    return 2 * std::max(unit_roundoff(part_dtype(dtype)), unit_roundoff(Dtype::float32));
  }

  Forward::Rounding intermediate_rounding() {
    if (!is_nudged() || !gradients_depend_on_weights(drawn_)) return {};
    return [this](const at::Tensor& exact, Dtype dtype) {
      at::Tensor result = nudged(exact, exact.detach().abs() * rounding(dtype));
      // The gradient's signs are drawn now, because the order of the backward pass is not the same in Python.
      const at::Tensor factors = 1 + next_signs(exact) * rounding(dtype);
      if (result.requires_grad())
        result.register_hook([factors](const at::Tensor& gradient) { return gradient * factors; });
      return result;
    };
  }

  Sums sum_gradients(int step, double scale) {
    const auto shares = static_cast<std::size_t>(data_size_at(drawn_, step));
    Sums sums{{}, std::vector<at::Tensor>(places_.size()), std::vector<at::Tensor>(shares)};
    for (const Batch& batch : batches_at(drawn_, step)) {
      std::vector<at::Tensor> leaves = visible_weights();
      std::vector<at::Tensor> weights;
      for (std::size_t i = 0; i < places_.size(); ++i) {
        if (perturbation_) leaves[i] = nudged(leaves[i], leaves[i].abs() * rounding(places_[i].dtype));
        leaves[i] = leaves[i].detach().requires_grad_(!places_[i].spec.frozen);
        const at::Tensor& leaf = leaves[places_[i].owner];
        weights.push_back(is_complex(places_[i].dtype) ? at::view_as_complex(leaf) : leaf);
      }
      Forward forward(drawn_, batch, intermediate_rounding());
      const at::Tensor loss = forward.loss(weights, buffers_);
      sums.fused_scores.insert(sums.fused_scores.end(), forward.fused_scores().begin(), forward.fused_scores().end());
      (loss * (scale / drawn_.accumulation)).backward();
      const auto rank = static_cast<std::size_t>(batch.rank);
      const at::Tensor seen = loss.detach().to(at::kDouble).view({1});
      sums.losses[rank] = sums.losses[rank].defined() ? at::cat({sums.losses[rank], seen}) : seen;
      std::vector<at::Tensor>& terms = sums.by_batch.emplace_back(places_.size());
      for (std::size_t i = 0; i < places_.size(); ++i) {
        if (!leaves[i].grad().defined()) continue;
        terms[i] = leaves[i].grad().to_dense().to(at::kDouble);
        add_to(sums.magnitudes[i], terms[i].abs());
      }
    }
    return sums;
  }

  /// Empty if the answer depends on the order of a sum, or on how a pass rounds.
  std::optional<bool> must_skip(int step, const Sums& sums) {
    if (has_scores_beyond_float32(sums)) return std::nullopt;
    const bool overflows = !all_finite(sums.magnitudes);
    if (overflows && !drawn_.scaling) return std::nullopt;
    const bool computes_in_float16 = std::ranges::count(places_, Dtype::float16, &Place::dtype) > 0;
    if (computes_in_float16 && gradients_depend_on_weights(drawn_)) {
      // The forward pass may overflow here and not in the ranks, whose fused kernels keep their intermediate results in
      // float32.
      if (overflows && !all_finite(sums.losses)) return std::nullopt;
      if (all_finite(sum_gradients(step, scale_.scale() * (overflows ? 0.5 : 2)).magnitudes) == overflows)
        return std::nullopt;
    }
    if (overflows) return true;
    for (std::size_t i = 0; i < places_.size(); ++i) {
      if (!sums.magnitudes[i].defined()) continue;
      for (const Dtype dtype : gradient_dtypes(drawn_, places_[i].dtype)) {
        if ((sums.magnitudes[i] > largest_finite(dtype) * 0.9).any().item<bool>()) return std::nullopt;
      }
    }
    return false;
  }

  // Each addition of a term may round in the narrowest dtype on the gradient's way. Where an element comes out of
  // cancellation, its error is set by the size of the same parameter's other elements rather than by its own.
  [[nodiscard]] at::Tensor gradient_error(int step, const Sums& sums, std::size_t place) const {
    double relative = 0;
    double absolute = 0;
    for (const Dtype dtype : gradient_dtypes(drawn_, places_[place].dtype)) {
      relative = std::max(relative, rounding(dtype));
      absolute = std::max(absolute, smallest_subnormal(dtype));
    }
    const auto terms = static_cast<double>(window_at(drawn_, step) + data_size_at(drawn_, step));
    const at::Tensor& magnitudes = sums.magnitudes[place];
    if (gradients_depend_on_weights(drawn_) && magnitudes.numel() > 0)
      absolute = std::max(absolute, magnitudes.max().item<double>() * rounding(places_[place].dtype) / terms);
    return (magnitudes * (relative / 2) + absolute) * terms;
  }

  /// Without masters a gradient's norm is rounded to 16 bits, and clipping passes that error on to every parameter.
  [[nodiscard]] double factor_on_norm_for_clipping() const {
    if (!perturbation_ || perturbation_->number == 0) return 1;
    double narrowest = 0;
    for (const Place& place : places_) {
      const double own = rounding(master_dtype(drawn_, place.dtype));
      if (own > rounding(Dtype::float32)) narrowest = std::max(narrowest, own);
    }
    return perturbation_->number % 2 == 1 ? 1 + narrowest : 1 - narrowest;
  }

  void update(int step, const Sums& sums, Snapshot& snapshot) {
    const double scale = scale_.scale();
    std::vector<at::Tensor> gradients(places_.size());
    at::Tensor squares = at::zeros({}, masters_.front().options().dtype(at::kDouble));
    for (std::size_t i = 0; i < places_.size(); ++i) {
      if (places_[i].owner != i || places_[i].spec.frozen) continue;
      for (const auto& of_batch : sums.by_batch) add_to(gradients[i], of_batch[i]);
      if (gradients[i].defined() && perturbation_ && !has_exact_gradients(drawn_))
        gradients[i] = nudged(gradients[i], gradient_error(step, sums, i));
      if (!gradients[i].defined() && spec_of(drawn_).unused_gradient_is_zero)
        gradients[i] = at::zeros_like(masters_[i], at::kDouble);
      if (!gradients[i].defined()) continue;
      gradients[i] = gradients[i] / (scale * data_size_at(drawn_, step));
      squares = squares + gradients[i].square().sum();
    }
    snapshot.norm = squares.sqrt();
    const at::Tensor norm = snapshot.norm * factor_on_norm_for_clipping();
    const at::Tensor clipping = drawn_.clip > 0 ? (drawn_.clip / (norm + 1e-6)).clamp_max(1) : at::ones_like(norm);
    for (std::size_t i = 0; i < places_.size(); ++i) {
      if (gradients[i].defined()) apply(i, gradients[i] * clipping);
    }
    for (const Place& place : places_) snapshot.gradients.push_back(gradients[place.owner]);
    if (perturbation_) return;
    for (const auto& of_batch : sums.by_batch) {
      std::vector<at::Tensor>& terms = snapshot.terms.emplace_back();
      for (const Place& place : places_) terms.push_back(of_batch[place.owner]);
    }
  }

  void apply(std::size_t place, at::Tensor gradient) {
    constexpr double roundings_in_an_update = 4;
    const double ulp = rounding(master_dtype(drawn_, places_[place].dtype));
    const at::Tensor before = masters_[place];
    if (perturbation_)
      gradient =
          nudged(gradient, (gradient.abs() + before.abs() * drawn_.weight_decay) * (ulp * roundings_in_an_update));
    const double rate = drawn_.learning_rate_of(places_[place].spec.group) * drawn_.rate_factor(updates_);
    const at::Tensor after = optimizers_[place].updated(drawn_, rate, before, gradient.to(before.scalar_type()));
    masters_[place] =
        perturbation_ ? nudged(after, (before.abs() + (after - before).abs() * roundings_in_an_update) * ulp) : after;
  }

  const TrainingCase& drawn_;
  std::vector<Place> places_;
  std::optional<Perturbation> perturbation_;
  ScaleMachine scale_;
  std::vector<PlainOptimizer> optimizers_;
  std::vector<at::Tensor> masters_;
  std::vector<at::Tensor> buffers_;
  int nudges_ = 0;
  std::int64_t updates_ = 0;
};

}  // namespace stridecheck::detail
