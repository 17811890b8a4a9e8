#pragma once

// The dimensions of what happens at each step.

#include <algorithm>
#include <cstddef>
#include <optional>
#include <stridecheck/suites/training/dimensions/dimension.hpp>
#include <string_view>
#include <vector>

namespace stridecheck::detail {

/// Two steps of two micro-batches show what is carried over between either.
inline constexpr int most_repeats_of_large_model = 2;

inline bool trains_large_model(const TrainingCase& drawn) {
  return drawn.subject.own_model && drawn.subject.own_model->is_large;
}

inline int longest_window(const TrainingCase& drawn) {
  return trains_large_model(drawn) ? most_repeats_of_large_model : 4;
}

inline constexpr Dimension accumulation_dimension{
    .name = "accumulation",
    .draw =
        [](TrainingDraw& draw) {
          const int longest = longest_window(draw.drawn);
          draw.drawn.accumulation =
              draw.aims_at_exact ? draw.choices.pick({1, 1, 2, 2, longest}) : draw.choices.between(1, longest);
        },
    .features =
        [](TrainingFeatures& features, const TrainingCase& drawn) {
          const auto has_long_window = [](const Step& step) { return step.micro_batches > 1; };
          features.add(drawn.accumulation > 1 || std::ranges::any_of(drawn.steps, has_long_window), "accumulation",
                       [](TrainingCase& c) {
                         c.accumulation = 1;
                         for (Step& step : c.steps) {
                           step.micro_batches.reset();
                           std::erase_if(step.unused, [](const Unused& unused) { return unused.micro_batch > 0; });
                         }
                       });
        },
    .shrink = [](TrainingShrinks& shrinks,
                 const TrainingCase& /*drawn*/) { shrinks.offer_lower(&TrainingCase::accumulation, 1); },
};

inline int draw_layer_index(TrainingDraw& draw) {
  return draw.choices.between(0, static_cast<int>(draw.drawn.layers.size()) - 1);
}

inline std::vector<Unused> draw_unused(TrainingDraw& draw, int window) {
  Choices& choices = draw.choices;
  const int shares = data_size_at(draw.drawn, 0);
  std::vector<Unused> all;
  for (int count = choices.between(0, 2); count > 0; --count) {
    Unused& unused = all.emplace_back(Unused{draw_layer_index(draw)});
    if (choices.percent(45)) unused.rank = choices.between(0, shares - 1);
    if (choices.percent(45)) unused.micro_batch = choices.between(0, window - 1);
  }
  if (!choices.percent(20)) return all;
  // Each rank leaves out another layer, as when a router sends their data to different experts.
  all.clear();
  const int first = draw_layer_index(draw);
  for (int rank = 0; rank < shares; ++rank)
    all.push_back({(first + rank) % static_cast<int>(draw.drawn.layers.size()), rank});
  return all;
}

inline std::optional<Spike> draw_spike(TrainingDraw& draw, int window) {
  Choices& choices = draw.choices;
  const bool is_huge = !draw.aims_at_exact && choices.percent(4);
  if (!is_huge && !(draw.drawn.scaling && choices.percent(30))) return std::nullopt;
  return Spike{
      .kind = is_huge ? SpikeKind::huge : choices.pick({SpikeKind::inf, SpikeKind::negative_inf, SpikeKind::nan}),
      .rank = choices.between(0, data_size_at(draw.drawn, 0) - 1),
      .tensor = draw_layer_index(draw),
      .element = choices.between(0, 70),
      .micro_batch = choices.between(0, window - 1)};
}

inline void draw_schedule(TrainingDraw& draw) {
  Choices& choices = draw.choices;
  TrainingCase& drawn = draw.drawn;
  const bool resumes = !contains(draw.spec.lacks, Condition{"resume"}) && draw.leaning("checkpoint", 100, 10);
  const bool leaves_out = drawn.layers.size() > 1 && choices.percent(45);
  // A trainer has a short window only at the end of an epoch, which few of the drawn ones can be.
  const bool sets_windows = choices.percent(draw.drawn.subject.strategy.empty() ? 20 : 70);
  // Each step of the user's own model is costly, and a loss scale needs more steps to move.
  std::size_t most_steps = trains_own_model(drawn) ? 3 : drawn.scaling ? 6 : 4;
  if (trains_large_model(drawn)) most_steps = most_repeats_of_large_model;
  drawn.steps.resize(choices.between<std::size_t>(resumes ? 2 : 1, most_steps));
  for (Step& step : drawn.steps) {
    if (sets_windows && choices.percent(50)) step.micro_batches = choices.between(1, longest_window(drawn));
    const int window = step.micro_batches.value_or(drawn.accumulation);
    if (leaves_out) step.unused = draw_unused(draw, window);
    if (!trains_own_model(drawn)) step.spike = draw_spike(draw, window);
  }
  if (!resumes) return;
  drawn.resume = {choices.between(1, static_cast<int>(drawn.steps.size()) - 1)};
  if (draw.spec.resumes_at_another_world && !trains_own_model(drawn) && drawn.world > 1 && choices.percent(40)) {
    const int fewer = choices.between(1, drawn.world - 1);
    (choices.percent(50) ? drawn.resume->world_before : drawn.resume->world_after) = fewer;
  }
}

inline void normalise_schedule(TrainingCase& drawn) {
  if (drawn.steps.empty()) drawn.steps.emplace_back();
  if (drawn.resume && (drawn.resume->after_steps < 1 || drawn.resume->after_steps >= std::ssize(drawn.steps)))
    drawn.resume.reset();
  if (drawn.resume) {
    // A mesh fixes the world size.
    if (drawn.mesh) drawn.resume = {drawn.resume->after_steps};
    if (drawn.resume->world_before >= drawn.world) drawn.resume->world_before.reset();
    if (drawn.resume->world_after >= drawn.world || drawn.resume->world_before) drawn.resume->world_after.reset();
  }
  for (int index = 0; Step& step : drawn.steps) {
    if (step.micro_batches == drawn.accumulation) step.micro_batches.reset();
    if (!trains_own_model(drawn)) step.loss_factor = 1;
    const int shares = data_size_at(drawn, index);
    const int window = window_at(drawn, index++);
    std::erase_if(step.unused, [&](const Unused& unused) {
      return unused.layer >= std::ssize(drawn.layers) || unused.rank >= shares || unused.micro_batch >= window;
    });
    if (!step.spike) continue;
    step.spike->rank = std::min(step.spike->rank, shares - 1);
    step.spike->micro_batch = std::min(step.spike->micro_batch, window - 1);
    // Only a loss scaler promises anything about a non-finite gradient.
    if (step.spike->tensor >= std::ssize(drawn.layers) || (!drawn.scaling && step.spike->kind != SpikeKind::huge))
      step.spike.reset();
  }
}

/// Every rank leaves out something of its own, as when ranks route their data to different experts.
inline bool is_routed(const TrainingCase& drawn, const Step& step) {
  const int shares = drawn.mesh ? drawn.mesh->data_size() : drawn.world;
  for (int rank = 0; rank < shares; ++rank) {
    if (std::ranges::count(step.unused, rank, &Unused::rank) == 0) return false;
  }
  return true;
}

/// Adds a feature that any step may have.
inline void add_step_feature(TrainingFeatures& features, const TrainingCase& drawn, std::string_view name,
                             bool (*has)(const TrainingCase&, const Step&), void (*edit)(Step&)) {
  add_for_each(features, drawn, &TrainingCase::steps, name, has,
               [edit](TrainingCase& /*c*/, Step& step) { edit(step); });
}

/// The windows that a data loader gives, where the first short one ends an epoch and every epoch is alike.
inline std::vector<Step> in_epochs(const TrainingCase& drawn) {
  std::vector<Step> steps = drawn.steps;
  for (Step& step : steps) {
    if (step.micro_batches >= drawn.accumulation) step.micro_batches.reset();
  }
  const auto first_short = std::ranges::find_if(steps, [](const Step& step) { return step.micro_batches.has_value(); });
  const auto steps_in_epoch = static_cast<std::size_t>(first_short - steps.begin()) + 1;
  for (std::size_t index = steps_in_epoch; index < steps.size(); ++index)
    steps[index].micro_batches = steps[index - steps_in_epoch].micro_batches;
  return steps;
}

inline void add_window_features(TrainingFeatures& features, const TrainingCase& drawn) {
  const auto is_short = [](const TrainingCase& c, const Step& step) {
    return step.micro_batches.value_or(c.accumulation) < c.accumulation;
  };
  const auto is_long = [](const TrainingCase& c, const Step& step) { return step.micro_batches > c.accumulation; };
  const auto use_plain_window = [](Step& step) { step.micro_batches.reset(); };
  add_step_feature(features, drawn, "short_window", is_short, use_plain_window);
  add_step_feature(features, drawn, "long_window", is_long, use_plain_window);
  // To an engine that takes any window this would only be a second name for the two above.
  const bool needs_epochs = contains(spec_of(drawn).lacks, Condition{"irregular_windows"});
  features.add(needs_epochs && in_epochs(drawn) != drawn.steps, "irregular_windows",
               [](TrainingCase& c) { c.steps = in_epochs(c); });
}

inline void add_spike_features(TrainingFeatures& features, const TrainingCase& drawn) {
  const auto overflows = [](const TrainingCase& /*c*/, const Step& step) {
    return step.spike && step.spike->kind != SpikeKind::huge;
  };
  const auto is_huge = [](const TrainingCase& /*c*/, const Step& step) {
    return step.spike && step.spike->kind == SpikeKind::huge;
  };
  const auto remove_spike = [](Step& step) { step.spike.reset(); };
  add_step_feature(features, drawn, "overflow", overflows, remove_spike);
  add_step_feature(features, drawn, "huge_gradient", is_huge, remove_spike);
}

inline void add_unused_features(TrainingFeatures& features, const TrainingCase& drawn) {
  const auto leaves_out = [](const TrainingCase& /*c*/, const Step& step) { return !step.unused.empty(); };
  add_step_feature(features, drawn, "unused", leaves_out, [](Step& step) { step.unused.clear(); });

  const auto differs_by_micro_batch = [](const TrainingCase& /*c*/, const Step& step) {
    return std::ranges::any_of(step.unused, [](const Unused& unused) { return unused.micro_batch.has_value(); });
  };
  add_step_feature(features, drawn, "unused_by_micro_batch", differs_by_micro_batch, [](Step& step) {
    for (Unused& unused : step.unused) unused.micro_batch.reset();
  });

  // These are two features, since ranks that do as much as each other fail in other ways than ranks that do not.
  const auto differs_by_rank = [](const TrainingCase& c, const Step& step) {
    return !is_routed(c, step) &&
           std::ranges::any_of(step.unused, [](const Unused& unused) { return unused.rank.has_value(); });
  };
  add_step_feature(features, drawn, "unused_by_rank", differs_by_rank, [](Step& step) {
    for (Unused& unused : step.unused) unused.rank.reset();
  });
  add_step_feature(features, drawn, "routed", is_routed, [](Step& step) {
    std::erase_if(step.unused, [](const Unused& unused) { return unused.rank > 0; });
    for (Unused& unused : step.unused) unused.rank.reset();
  });
}

inline void add_schedule_features(TrainingFeatures& features, const TrainingCase& drawn) {
  features.add(drawn.steps.size() > 1, "several_steps", [](TrainingCase& c) {
    // The last factor is kept, because a fault may show only under it.
    c.steps.front().loss_factor = c.steps.back().loss_factor;
    c.steps.resize(1);
  });
  add_window_features(features, drawn);
  add_spike_features(features, drawn);
  add_unused_features(features, drawn);
  features.add(drawn.resume.has_value(), "resume", [](TrainingCase& c) { c.resume.reset(); });
  const bool changes_world = drawn.resume && (drawn.resume->world_before || drawn.resume->world_after);
  features.add(changes_world, "another_world", [](TrainingCase& c) { c.resume = {c.resume->after_steps}; });
}

inline void offer_shorter_schedules(TrainingShrinks& shrinks, const TrainingCase& drawn) {
  using Case = TrainingCase;
  for (int step = static_cast<int>(drawn.steps.size()) - 1; step >= 0 && drawn.steps.size() > 1; --step) {
    shrinks.offer([&](Case& c) {
      c.steps.erase(c.steps.begin() + step);
      if (c.resume && step < c.resume->after_steps) --c.resume->after_steps;
    });
  }
  if (drawn.resume && drawn.resume->after_steps > 1) shrinks.offer([](Case& c) { --c.resume->after_steps; });
  for (std::size_t i = 0; i < drawn.steps.size(); ++i) {
    const Step& step = drawn.steps[i];
    shrinks.offer([&](Case& c) { c.steps[i].micro_batches.reset(); });
    if (step.micro_batches > 1) shrinks.offer([&](Case& c) { --*c.steps[i].micro_batches; });
    shrinks.offer([&](Case& c) { c.steps[i].spike.reset(); });
    if (step.spike) shrinks.offer([&](Case& c) { c.steps[i].spike->element = 0; });
    for (const Unused& unused : step.unused) shrinks.offer([&](Case& c) { std::erase(c.steps[i].unused, unused); });
  }
}

/// The steps: how many, what each leaves out or plants, and where the run stops and resumes.
inline constexpr Dimension schedule_dimension{
    .name = "steps",
    .draw = draw_schedule,
    .normalise = normalise_schedule,
    .features = add_schedule_features,
    .shrink = offer_shorter_schedules,
    .lacks =
        [](const EngineSpec& spec, Conditions& lacked) {
          if (!spec.resumes_at_another_world) lacked.push_back({"another_world"});
        },
};

}  // namespace stridecheck::detail
