#pragma once

#include <cmath>
#include <stridecheck/safe.hpp>
#include <stridecheck/suites/training/scaling.hpp>
#include <stridecheck/support/json.hpp>
#include <stridecheck/tensor/rank.hpp>
#include <string>

#include "flat.hpp"

namespace stridecheck::libtorch {

/// A loss scaler on the two ops that `torch.amp.GradScaler` uses, with hysteresis and a minimum around them.
class AmpScaler {
 public:
  /// `copies` is how many ranks hold each element of the gradient.
  AmpScaler(Rank& rank, const LossScaling& scaling, int copies = 1)
      : collectives_(rank.group()),
        scaling_(scaling),
        copies_(copies),
        hysteresis_(scaling.hysteresis),
        scale_(at::full({1}, scaling.initial, at::device(rank.device()).dtype(at::kFloat))),
        good_steps_(at::zeros({1}, scale_.options().dtype(at::kInt))) {}

  [[nodiscard]] double scale() const { return scale_.item<double>(); }

  /// Of the last step, unscaled and before clipping.
  [[nodiscard]] double norm() const { return norm_; }

  bool step(Tensors& gradients, double clip) {
    at::Tensor found_inf = at::zeros_like(scale_);
    at::Tensor squares = at::zeros_like(scale_, at::kDouble);
    for (const at::Tensor& gradient : gradients) {
      if (gradient.numel() == 0) continue;
      at::_amp_foreach_non_finite_check_and_unscale_(gradient, found_inf, scale_.reciprocal());
      squares += gradient.to(at::kDouble).square().sum();
    }
    const at::Tensor totals = at::cat({found_inf.to(at::kDouble), squares});
    collectives_.all_reduce(totals);
    const bool overflowed = totals[0].item<double>() > 0;
    norm_ = std::sqrt(totals[1].item<double>() / copies_);
    update_scale(overflowed);
    if (!overflowed && clip > 0 && norm_ + 1e-6 > clip) {
      for (const at::Tensor& gradient : gradients) gradient.copy_(gradient.to(at::kDouble) * (clip / (norm_ + 1e-6)));
    }
    return !overflowed;
  }

  [[nodiscard]] std::string save() const {
    return Json{{"scale", scale()}, {"good_steps", good_steps_.item<int>()}, {"hysteresis", hysteresis_}}.dump();
  }

  void load(const std::string& saved) {
    const Json state = Json::parse(saved);
    scale_.fill_(state["scale"].get<double>());
    good_steps_.fill_(state["good_steps"].get<int>());
    hysteresis_ = state["hysteresis"];
  }

 private:
  void update_scale(bool overflowed) {
    if (!scaling_.dynamic) return;
    const double before = scale();
    const bool tolerates = overflowed && hysteresis_ > 1;
    at::_amp_update_scale_(scale_, good_steps_, at::full_like(scale_, overflowed ? 1 : 0), 2, tolerates ? 1 : 0.5,
                           scaling_.growth_window);
    scale_.clamp_min_(scaling_.minimum);
    if (tolerates) --hysteresis_;
    if (scale() > before) hysteresis_ = scaling_.hysteresis;
  }

  SafeCollectives collectives_;
  LossScaling scaling_;
  int copies_;
  int hysteresis_;
  at::Tensor scale_;
  at::Tensor good_steps_;
  double norm_ = 0;
};

}  // namespace stridecheck::libtorch
