#pragma once

// The dimensions of dtypes and loss scaling.

#include <algorithm>
#include <cmath>
#include <stridecheck/suites/training/dimensions/dimension.hpp>
#include <stridecheck/suites/training/exactness.hpp>
#include <stridecheck/suites/training/scaling.hpp>
#include <vector>

namespace stridecheck::detail {

inline double power_of_two_below(double value) {
  return std::exp2(std::floor(std::log2(std::clamp(value, 0x1p-40, 0x1p40))));
}

/// The most that the user's own loss can be multiplied by in float16. A scale that is meant to overflow still does.
inline double largest_loss_factor(const TrainingCase& drawn) {
  const double scale = drawn.scaling ? drawn.scaling->initial : 1;
  return power_of_two_below(std::max(1.0, drawn.subject.own_model.value().largest_loss_factor / scale));
}

/// An overflow would end the comparison, and then look like a cure.
inline void change_to_float16(TrainingCase& drawn) {
  drawn.dtype = Dtype::float16;
  if (!drawn.subject.own_model) return;
  for (Step& step : drawn.steps) step.loss_factor = std::min(step.loss_factor, largest_loss_factor(drawn));
}

inline bool tries_float16(const TrainingCase& drawn) {
  return !drawn.subject.own_model || drawn.subject.own_model->tries_float16;
}

inline constexpr Dimension compute_dtype_dimension{
    .name = "dtype",
    .draw =
        [](TrainingDraw& draw) {
          // Few cases are run of the user's own model, and nearly everyone trains in 16 bits.
          const bool has_16_bits =
              draw.drawn.subject.own_model ? draw.choices.percent(75) : draw.leaning("loss-scaling", 70, 50);
          std::vector<Dtype> dtypes = draw.spec.compute_dtypes;
          if (!tries_float16(draw.drawn)) std::erase(dtypes, Dtype::float16);
          draw.drawn.dtype = draw.maybe_one_of(dtypes, has_16_bits).value_or(Dtype::float32);
        },
    .normalise =
        [](TrainingCase& c) {
          if (!contains(compute_dtypes, c.dtype)) c.dtype = Dtype::float32;
        },
    // A dtype has its family's feature and its own, so that a fault of the whole family is one finding.
    .features =
        [](TrainingFeatures& features, const TrainingCase& drawn) {
          features.add(drawn.dtype != Dtype::float32, "half_precision",
                       [](TrainingCase& c) { c.dtype = Dtype::float32; });
          features.add(drawn.dtype == Dtype::float16, "float16", [](TrainingCase& c) { c.dtype = Dtype::bfloat16; });
          features.add(drawn.dtype == Dtype::bfloat16 && tries_float16(drawn), "bfloat16", change_to_float16);
        },
    .lacks =
        [](const EngineSpec& spec, Conditions& lacked) {
          const bool has_float16 = contains(spec.compute_dtypes, Dtype::float16);
          const bool has_bfloat16 = contains(spec.compute_dtypes, Dtype::bfloat16);
          if (!has_float16 && !has_bfloat16) lacked.push_back({"half_precision"});
          if (!has_float16) lacked.push_back({"float16"});
          if (!has_bfloat16) lacked.push_back({"bfloat16"});
        },
};

inline constexpr Dimension autocast_dimension{
    .name = "autocast",
    .draw =
        [](TrainingDraw& draw) {
          const auto& survey = draw.drawn.subject.own_model;
          draw.drawn.autocast = survey && survey->runs_under_autocast && draw.choices.percent(50);
        },
    .normalise = [](TrainingCase& c) { c.autocast = c.autocast && trains_own_model(c) && c.dtype != Dtype::float32; },
    .features =
        [](TrainingFeatures& features, const TrainingCase& drawn) {
          features.add(drawn.autocast, "autocast", [](TrainingCase& c) { c.autocast = false; });
        },
    .is_optional = true,
};

/// What stays in float32 inside a 16-bit model. A generated model has `mixed_dtypes` for its parameters.
inline constexpr Dimension float32_parts_dimension{
    .name = "float32 parts",
    .draw =
        [](TrainingDraw& draw) {
          const auto& survey = draw.drawn.subject.own_model;
          draw.drawn.float32_buffers =
              survey ? survey->runs_with_float32_buffers && draw.choices.percent(50) : draw.choices.percent(25);
          // The survey has tried each of the two alone.
          draw.drawn.float32_norms = survey && survey->runs_with_float32_norms && draw.spec.mixed_dtypes &&
                                     !draw.drawn.float32_buffers && draw.choices.percent(30);
        },
    .normalise =
        [](TrainingCase& c) {
          if (c.dtype == Dtype::float32 || c.autocast) c.float32_buffers = c.float32_norms = false;
          if (!trains_own_model(c)) c.float32_norms = false;
        },
    .features =
        [](TrainingFeatures& features, const TrainingCase& drawn) {
          features.add(drawn.float32_buffers, "float32_buffers", [](TrainingCase& c) { c.float32_buffers = false; });
          features.add(drawn.float32_norms, "float32_norms", [](TrainingCase& c) { c.float32_norms = false; });
        },
    .lacks =
        [](const EngineSpec& spec, Conditions& lacked) {
          if (!spec.mixed_dtypes) lacked.push_back({"float32_norms"});
        },
};

inline constexpr Dimension gradient_dtypes_dimension{
    .name = "gradient dtypes",
    .draw =
        [](TrainingDraw& draw) {
          draw.drawn.accumulation_dtype = draw.maybe_one_of(draw.spec.accumulation_dtypes, draw.choices.percent(25));
          draw.drawn.communication_dtype = draw.maybe_one_of(draw.spec.communication_dtypes, draw.choices.percent(25));
        },
    .normalise =
        [](TrainingCase& c) {
          for (auto* dtype : {&c.accumulation_dtype, &c.communication_dtype}) {
            if (*dtype && !contains(compute_dtypes, **dtype)) dtype->reset();
          }
        },
    .features =
        [](TrainingFeatures& features, const TrainingCase& drawn) {
          features.add(drawn.accumulation_dtype.has_value(), "accumulation_dtype",
                       [](TrainingCase& c) { c.accumulation_dtype.reset(); });
          features.add(drawn.communication_dtype.has_value(), "communication_dtype",
                       [](TrainingCase& c) { c.communication_dtype.reset(); });
        },
    .lacks =
        [](const EngineSpec& spec, Conditions& lacked) {
          if (spec.accumulation_dtypes.empty()) lacked.push_back({"accumulation_dtype"});
          if (spec.communication_dtypes.empty()) lacked.push_back({"communication_dtype"});
        },
};

inline bool has_16_bit_parameters(const TrainingCase& drawn) {
  if (trains_own_model(drawn)) return item_size(drawn.dtype) == 2 && !drawn.autocast;
  return std::ranges::any_of(drawn.layers, [&](const Layer& layer) { return item_size(dtype_in(drawn, layer)) == 2; });
}

inline constexpr Dimension master_weights_dimension{
    .name = "master weights",
    .draw =
        [](TrainingDraw& draw) {
          draw.drawn.master_weights = !(draw.spec.without_master_weights && draw.choices.percent(15));
        },
    // Adam's moments underflow in 16 bits, and what happens then is each implementation's own affair.
    .normalise =
        [](TrainingCase& c) {
          if (!has_16_bit_parameters(c) || c.optimizer != Optimizer::sgd) c.master_weights = true;
        },
    .features =
        [](TrainingFeatures& features, const TrainingCase& drawn) {
          features.add(!drawn.master_weights, "no_master_weights", [](TrainingCase& c) { c.master_weights = true; });
        },
    .lacks =
        [](const EngineSpec& spec, Conditions& lacked) {
          if (!spec.without_master_weights) lacked.push_back({"no_master_weights"});
        },
};

inline constexpr Dimension loss_scaling_dimension{
    .name = "loss scaling",
    .draw =
        [](TrainingDraw& draw) {
          const int percent_elsewhere = draw.drawn.dtype == Dtype::float16 ? 60 : 15;
          if (!draw.spec.scales_loss || !draw.leaning("loss-scaling", 100, percent_elsewhere)) return;
          draw.drawn.scaling = draw_scaling(draw.choices);
          if (draw.choices.percent(6)) draw.drawn.scaling->initial = draw.choices.pick({0x1p16, 0x1p24});
        },
    .normalise =
        [](TrainingCase& c) {
          if (c.scaling) normalise_scaling(*c.scaling);
        },
    .features =
        [](TrainingFeatures& features, const TrainingCase& drawn) {
          const LossScaling scaling = drawn.scaling.value_or(LossScaling{});
          features.add(drawn.scaling.has_value(), "loss_scaling", [](TrainingCase& c) { c.scaling.reset(); });
          add_scaling_features(features, scaling);
          features.add(!is_power_of_two(scaling.initial) || !is_power_of_two(scaling.minimum), "odd_scale",
                       [](TrainingCase& c) {
                         for (double* scale : {&c.scaling->initial, &c.scaling->minimum})
                           *scale = std::exp2(std::floor(std::log2(*scale)));
                       });
        },
    .shrink =
        [](TrainingShrinks& shrinks, const TrainingCase& drawn) {
          if (drawn.scaling) offer_plainer_scaling(shrinks, *drawn.scaling);
        },
    .lacks =
        [](const EngineSpec& spec, Conditions& lacked) {
          if (!spec.scales_loss) lacked.push_back({"loss_scaling"});
        },
};

}  // namespace stridecheck::detail
