#pragma once

// The dimensions of the optimizer.

#include <array>
#include <stridecheck/suites/training/dimensions/dimension.hpp>

namespace stridecheck::detail {

inline constexpr Dimension groups_dimension{
    .name = "groups",
    .draw = [](TrainingDraw& draw) { draw.drawn.groups = draw.choices.pick({1, 1, 1, 2, 3}); },
    .features =
        [](TrainingFeatures& features, const TrainingCase& drawn) {
          features.add(drawn.groups > 1, "groups", [](TrainingCase& c) { c.groups = 1; });
        },
    .shrink = [](TrainingShrinks& shrinks,
                 const TrainingCase& /*drawn*/) { shrinks.offer_lower(&TrainingCase::groups, 1); },
};

inline constexpr Dimension optimizer_dimension{
    .name = "optimizer",
    .draw =
        [](TrainingDraw& draw) {
          Choices& choices = draw.choices;
          draw.drawn.optimizer = draw.aims_at_exact ? Optimizer::sgd : choices.pick(draw.spec.optimizers);
          draw.drawn.learning_rate =
              draw.aims_at_exact ? choices.pick({1.0, 1.0, 0.5, 0.25}) : choices.pick({0.125, 0.03, 0.01});
          // With a small epsilon Adam hides a constant factor in the gradients.
          draw.drawn.epsilon = choices.pick({1e-8, 1.0});
        },
    .normalise =
        [](TrainingCase& c) {
          if (c.optimizer == Optimizer::sgd) c.epsilon = TrainingCase{}.epsilon;
        },
    .features =
        [](TrainingFeatures& features, const TrainingCase& drawn) {
          using enum Optimizer;
          features.add(drawn.optimizer != sgd, "adaptive", [](TrainingCase& c) { c.optimizer = sgd; });
          features.add(drawn.optimizer == adam, "adam", [](TrainingCase& c) { c.optimizer = adamw; });
          features.add(drawn.optimizer == adamw, "adamw", [](TrainingCase& c) { c.optimizer = adam; });
        },
    // A rate of 1 keeps a generated model exact, and a real model diverges at it.
    .shrink =
        [](TrainingShrinks& shrinks, const TrainingCase& drawn) {
          if (!trains_own_model(drawn)) shrinks.offer([](TrainingCase& c) { c.learning_rate = 1; });
        },
    .lacks =
        [](const EngineSpec& spec, Conditions& lacked) {
          const bool has_adam = contains(spec.optimizers, Optimizer::adam);
          const bool has_adamw = contains(spec.optimizers, Optimizer::adamw);
          if (!has_adam && !has_adamw) lacked.push_back({"adaptive"});
          if (!has_adam) lacked.push_back({"adam"});
          if (!has_adamw) lacked.push_back({"adamw"});
        },
};

inline constexpr Dimension rate_schedule_dimension{
    .name = "rate_schedule",
    .draw =
        [](TrainingDraw& draw) {
          using enum RateSchedule;
          if (!draw.leaning("checkpoint", 40, 20)) return;
          draw.drawn.rate_schedule = draw.aims_at_exact ? halving : draw.choices.pick({warm_up, halving, cosine});
        },
    .features =
        [](TrainingFeatures& features, const TrainingCase& drawn) {
          features.add(drawn.rate_schedule != RateSchedule::constant, "rate_schedule",
                       [](TrainingCase& c) { c.rate_schedule = RateSchedule::constant; });
        },
    // Halving keeps a case exact.
    .shrink =
        [](TrainingShrinks& shrinks, const TrainingCase& drawn) {
          if (drawn.rate_schedule != RateSchedule::constant)
            shrinks.offer([](TrainingCase& c) { c.rate_schedule = RateSchedule::halving; });
        },
    .is_optional = true,
};

inline constexpr Dimension momentum_and_decay_dimension{
    .name = "momentum and decay",
    .draw =
        [](TrainingDraw& draw) {
          if (!draw.spec.momentum_and_decay) return;
          if (draw.leaning("checkpoint", 65, 35)) draw.drawn.momentum = draw.aims_at_exact ? 0.5 : 0.9;
          if (draw.choices.percent(draw.aims_at_exact ? 12 : 40))
            draw.drawn.weight_decay = draw.aims_at_exact ? 0.5 : 0.1;
        },
    .normalise =
        [](TrainingCase& c) {
          if (c.optimizer != Optimizer::sgd) c.momentum = 0;
        },
    .features =
        [](TrainingFeatures& features, const TrainingCase& drawn) {
          features.add(drawn.momentum > 0, "momentum", [](TrainingCase& c) { c.momentum = 0; });
          features.add(drawn.weight_decay > 0, "weight_decay", [](TrainingCase& c) { c.weight_decay = 0; });
        },
    // A half keeps a case exact.
    .shrink =
        [](TrainingShrinks& shrinks, const TrainingCase& drawn) {
          if (drawn.momentum > 0) shrinks.offer([](TrainingCase& c) { c.momentum = 0.5; });
          if (drawn.weight_decay > 0) shrinks.offer([](TrainingCase& c) { c.weight_decay = 0.5; });
        },
    .lacks =
        [](const EngineSpec& spec, Conditions& lacked) {
          if (!spec.momentum_and_decay) lacked.push_back({"momentum|weight_decay"});
        },
};

inline constexpr Dimension clipping_dimension{
    .name = "clipping",
    .draw =
        [](TrainingDraw& draw) {
          if (draw.spec.clips && !draw.aims_at_exact && draw.leaning("loss-scaling", 60, 35))
            draw.drawn.clip = draw.choices.pick({0.5, 1.0, 8.0, 1000.0});
        },
    .features =
        [](TrainingFeatures& features, const TrainingCase& drawn) {
          features.add(drawn.clip > 0, "clipping", [](TrainingCase& c) { c.clip = 0; });
        },
    .lacks =
        [](const EngineSpec& spec, Conditions& lacked) {
          if (!spec.clips) lacked.push_back({"clipping"});
        },
};

inline constexpr std::array optimizer_dimensions{optimizer_dimension, rate_schedule_dimension,
                                                 momentum_and_decay_dimension, clipping_dimension};

}  // namespace stridecheck::detail
