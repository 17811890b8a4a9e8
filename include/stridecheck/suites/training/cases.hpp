#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <stridecheck/search/record_case.hpp>
#include <stridecheck/suites/training/describe.hpp>
#include <stridecheck/suites/training/generate.hpp>
#include <stridecheck/suites/training/shrink.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace stridecheck::detail {

/// How training cases are drawn, read, shrunk and described. `declared` holds the "engine", whether it "resumes", and
/// the "leanings": the suites toward whose paths the draws lean.
struct TrainingCases {
  using Case = TrainingCase;
  static constexpr std::string_view name = "train";
  static constexpr std::string_view feature_topic = "training";

  static std::function<Case(Choices&)> drawer(const DrawRequest& request) {
    const auto leanings = request.declared.at("leanings").get<std::vector<std::string>>();
    return [subject = subject_of(request.declared), leanings, world = request.world](Choices& choices) {
      const std::string suite = leanings.size() == 1 ? leanings.front() : choices.pick(leanings);
      return draw_training(choices, subject, suite, world);
    };
  }

  static Json write_case(const Case& drawn) { return record_json(drawn, name); }

  /// Fills in what a case file may leave out, and refuses what cannot be run.
  static Case read_case(const Json& json) {
    Case stored = read_record_case<Case>(json);
    const Field field(json, "case");
    if (stored.layers.empty()) field.fail("a training case needs \"layers\", such as [{\"kind\": \"probe\"}]");
    if (stored.model) field.fail("a case has either \"layers\" or a \"model\"; the suite of the latter is \"model\"");
    for (Layer& layer : stored.layers) fill_in_parameters(stored, layer);
    require_normal(stored, normalise);
    if (!every_batch_trains_something(stored))
      field.fail("some micro-batch uses no trainable parameter; unfreeze or use one");
    return stored;
  }

  static void bind(Case& stored, const Json& declared) {
    require_small_footprint(footprint(stored));
    if (!declared.contains("engine")) return;
    stored.subject = subject_of(declared);
    give_to_engine(stored, stored.subject.spec);
  }

  static std::vector<ShrinkPass<Case>> shrink_passes(const Case& drawn) { return smaller_trainings(drawn); }
  static std::vector<Feature<Case>> features(const Case& drawn) { return training_features(drawn); }
  static std::vector<std::string> describe(const Case& drawn) { return describe_training(drawn); }

  static std::vector<std::string> every_feature(const Json& declared) {
    return every_training_feature(declared.contains("engine") ? *read_spec(declared) : EngineSpec{});
  }

  static bool rules_out_cases(const Json& declared) {
    return declared.contains("engine") && !read_spec(declared)->pinned.empty();
  }

  static std::optional<Case> within_pins(Case stored) {
    if (spec_of(stored).pinned.empty()) return std::nullopt;
    normalise_for_engine(stored);
    return stored;
  }

  static std::vector<std::string> never_drawn(const Json& declared) {
    std::vector<std::string> lines;
    if (!declared.contains("engine")) return lines;
    const auto spec = read_spec(declared);
    for (const Condition& lacked : spec->lacks) lines.push_back(condition_text(lacked));
    for (const std::string& option : spec->absent_options) lines.push_back(option);
    const ModelSurvey survey = subject_of(declared).own_model.value_or(ModelSurvey{});
    if (survey.is_large) lines.emplace_back("more than two steps or micro-batches, since the model is large");
    if (!survey.tries_float16 && spec->pinned.empty())
      lines.emplace_back("float16, which is slow for a large model on the CPU");
    return lines;
  }

  static std::int64_t elements(const Case& drawn) {
    std::int64_t largest = 0;
    for (const Place& place : places_of(drawn)) largest = std::max(largest, place.spec.layout.size());
    for (const std::int64_t size : drawn.subject.own_parameter_sizes) largest = std::max(largest, size);
    return largest;
  }

  /// The unit is one layer's pass over a micro-batch, or its update. An engine takes about ten of those to build.
  static double relative_effort(const Case& drawn) {
    const int engines = drawn.resume ? 2 : 1;
    int passes = 0;
    for (const Step& step : drawn.steps) passes += step.micro_batches.value_or(drawn.accumulation) + 1;
    return 10 * engines + passes * static_cast<double>(drawn.layers.size() + 1);
  }

 private:
  static SubjectOfCase subject_of(const Json& declared) {
    SubjectOfCase subject{read_spec(declared), declared.value("sizes", std::vector<std::int64_t>())};
    if (declared.contains("survey")) subject.own_model = read_value<ModelSurvey>({declared["survey"], "the survey"});
    subject.strategy = declared.value("strategy", "");
    return subject;
  }

  /// About how many elements the ranks report and compute. Attention and a head have the largest activations.
  static double footprint(const Case& drawn) {
    double weights = 0;
    for (const Place& place : places_of(drawn)) weights += static_cast<double>(storage_elements(place.spec.layout));
    const std::int64_t widest = std::max({drawn.width, drawn.tokens, drawn.vocabulary});
    const auto activations = static_cast<double>(std::ssize(drawn.layers) * drawn.tokens * widest);
    return weights * drawn.world * static_cast<double>(drawn.steps.size() + 1) +
           activations * static_cast<double>(all_batches(drawn).size());
  }
};

/// The cases of the `model` suite, which have no layers. `declared` also holds the "sizes" of the model's parameters,
/// its "survey", and a trainer's "strategy". A run that only replays cases which name their type "takes_any_type".
struct OwnModelCases : TrainingCases {
  static constexpr std::string_view name = "model";
  static constexpr std::string_view feature_topic = "features";

  static std::string_view operation(const Case& drawn) {
    return drawn.subject.strategy.empty() ? name : std::string_view(drawn.subject.strategy);
  }

  static Json write_case(const Case& drawn) { return record_json(drawn, drawn.subject.strategy); }

  static Case read_case(const Json& json) {
    Case stored = read_record_case<Case>(json);
    const Field field(json, "case");
    stored.layers.clear();
    if (stored.model && stored.model->type.empty()) field.fail("the model needs a \"type\", such as llama");
    if (const auto strategy = field.find("operation")) stored.subject.strategy = lowercase(strategy->text());
    require_normal(stored, normalise);
    return stored;
  }

  static void bind(Case& stored, const Json& declared) {
    const std::string& written = stored.subject.strategy;
    if (!written.empty() && declared.value("strategy", written) != written)
      throw BeyondSubject(cat("the case trains over ", printable(written), ", and this run cannot; drop --config"));
    TrainingCases::bind(stored, declared);
    if (declared.contains("engine")) give_to_architecture(stored, declared.value("takes_any_type", false));
  }

  /// A run's model rules out the cases of other types, as a config does those with other settings.
  static bool rules_out_cases(const Json& /*declared*/) { return true; }
};

}  // namespace stridecheck::detail
