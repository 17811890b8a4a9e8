#pragma once

#include <algorithm>
#include <cstdint>
#include <stridecheck/run/rank_executor.hpp>
#include <stridecheck/training/describe.hpp>
#include <stridecheck/training/engine_run.hpp>
#include <stridecheck/training/features.hpp>
#include <stridecheck/training/generate.hpp>
#include <stridecheck/training/judge.hpp>
#include <stridecheck/training/shrink.hpp>
#include <string>
#include <vector>

namespace stridecheck::detail {

inline double storage_elements(const Layout& layout) {
  return static_cast<double>(layout.offset + std::max(layout.size(), layout.required_span_size()));
}

/// The half of every suite that trains a model. The other half, for one component, has the same members.
struct TrainingPart {
  using Case = TrainingCase;

  static constexpr std::array<std::string_view, 1> operation_names{"train"};

  static std::size_t operation_index(const Case& /*plan*/) { return 0; }
  static std::vector<Case> shrink(const Case& plan) { return smaller_trainings(plan); }
  static std::vector<Feature<Case>> features(const Case& plan) { return training_features(plan); }
  static std::vector<std::string> describe(const Case& plan) { return describe_training(plan); }

  static std::int64_t elements(const Case& plan) {
    std::int64_t largest = 0;
    for (const Place& place : places_of(plan)) largest = std::max(largest, place.spec.layout.size());
    return largest;
  }

  /// About how many elements the ranks report and compute. Attention and a head have the largest activations.
  static double footprint(const Case& plan) {
    double weights = 0;
    for (const Place& place : places_of(plan)) weights += storage_elements(place.spec.layout);
    const auto activations = static_cast<double>(std::ssize(plan.layers) * plan.tokens *
                                                 std::max<std::int64_t>({plan.width, plan.tokens, plan.vocabulary}));
    return weights * plan.world * static_cast<double>(plan.steps.size() + 1) +
           activations * static_cast<double>(all_batches(plan).size());
  }

  /// Fills in what a case file may leave out, and refuses what cannot be run.
  static void complete(Case& plan, const Field& field, std::string_view /*operation*/) {
    if (plan.layers.empty()) field.fail("a training case needs \"layers\", such as [{\"kind\": \"probe\"}]");
    for (Layer& layer : plan.layers) fill_in_parameters(plan, layer);
    Case fitted = plan;
    conform(fitted);
    if (!every_batch_trains_something(fitted))
      field.fail("some micro-batch uses no trainable parameter; unfreeze or use one");
  }

  static TrainingReference reference(const Case& plan, const ReferenceSetup& setup) { return {plan, setup.device}; }

  static Outcome compare(const Case& plan, const TrainingReference& reference, const Observations& observations) {
    return TrainingJudge(plan, reference).judge(observations);
  }
};

/// What the component halves share: a case that describes itself, and a reference that is an `Expectation` per rank.
template <class ComponentCase>
struct ComponentPart {
  using Case = ComponentCase;

  template <class Subject>
  static constexpr std::size_t operation_count = 1;

  static std::size_t operation_index(const Case& /*drawn*/) { return 0; }
  static void complete(Case& /*drawn*/, const Field& /*field*/, std::string_view /*operation*/) {}

  template <class Subject>
  static Json declared() {
    return {};
  }

  static std::int64_t elements(Case drawn) {
    std::int64_t largest = 0;
    for (const Layout* layout : layouts_of(drawn)) largest = std::max(largest, layout->size());
    return largest;
  }

  static double footprint(Case drawn) {
    double sum = 0;
    for (const Layout* layout : layouts_of(drawn)) sum += storage_elements(*layout);
    return sum * drawn.world;
  }

  static Outcome compare(const Case& /*drawn*/, const std::vector<Expectation>& expected,
                         const Observations& observations) {
    if (auto damage = find_damage(observations)) return *damage;
    return compare_observations(expected, observations);
  }

  static std::string heading(const Case& drawn, std::initializer_list<const char*> lists) {
    return cat(counted(drawn.world, "rank"), ", ", name(drawn.dtype), after_comma(settings_text(drawn, lists)));
  }
};

inline void list_layouts(std::vector<std::string>& lines, std::string_view what, const std::vector<Layout>& layouts) {
  for (std::size_t i = 0; i < layouts.size(); ++i) lines.push_back(cat(numbered(what, i), "  ", layouts[i]));
}

}  // namespace stridecheck::detail
