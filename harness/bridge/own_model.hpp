#pragma once

#include <any>
#include <memory>
#include <stridecheck/training.hpp>
#include <string>
#include <vector>

#include "own_model_judge.hpp"
#include "plans.hpp"

namespace stridecheck::program {

/// A training case without layers. One probe stands for the model, so that the case's own edits apply.
struct OwnModelCase {
  TrainingCase plan;
  std::int64_t largest = 0;  ///< The model's largest parameter.
};

inline void to_json(Json& json, const OwnModelCase& drawn) {
  json = detail::write_value(drawn.plan);
  json.erase("layers");
  json["world"] = drawn.plan.world;
}

inline void from_json(const Json& json, OwnModelCase& drawn) {
  detail::Field(json, "case").require_object();
  Json members = json;
  members["layers"] = Json::array({Json::object()});
  drawn.plan = detail::read_part<detail::TrainingPart>(members, "train");
}

/// The `model` suite: the module of `--model` under generated engine options and schedules.
struct OwnModel {
  using Case = OwnModelCase;
  static constexpr std::string_view name = "model";

  static rc::Gen<Case> generate(const DrawRequest& request) {
    return detail::structural_generator<Case>(
        [spec = detail::read_spec(request.declared), request](detail::Dice& dice) {
          const Json& leanings = request.declared.at("leanings");
          const auto sizes = request.declared.at("sizes").get<Shape>();
          const auto suite = dice.pick(leanings).get<std::string>();
          return Case{without_model(detail::TrainingDraw(dice, spec, suite).draw(request.world), dice, sizes),
                      std::ranges::max(sizes)};
        },
        shrink);
  }

  static void bind(Case& drawn, const Json& declared) {
    detail::bind(drawn.plan, detail::read_spec(declared));
    drawn.largest = std::ranges::max(declared.at("sizes").get<Shape>());
  }

  static std::vector<Case> shrink(const Case& drawn) {
    std::vector<Case> smaller;
    for (TrainingCase& plan : detail::smaller_trainings(drawn.plan)) {
      // A real model diverges at the rates that keep a generated one exact.
      if (plan.learning_rate == drawn.plan.learning_rate) smaller.push_back({std::move(plan), drawn.largest});
    }
    return smaller;
  }

  static std::vector<Feature<Case>> features(const Case& drawn) {
    auto features = detail::training_features(drawn.plan);
    // The size of the probe says nothing of the model.
    std::erase_if(features, [](const auto& feature) {
      return feature.name == "indivisible" || feature.name == "smaller_than_world";
    });
    return detail::lifted<Case>(std::move(features), [](Case& c) -> TrainingCase& { return c.plan; });
  }

  static int world(const Case& drawn) { return drawn.plan.world; }
  static std::int64_t elements(const Case& drawn) { return drawn.largest; }

  static std::vector<std::string> describe(const Case& drawn) {
    auto lines = detail::describe_training(drawn.plan);
    lines.erase(lines.begin() + 1);
    return lines;
  }

  static Json plan_json(const Case& drawn, Device device) {
    return recipe_json(drawn.plan, device, [&](const Batch& batch) {
      return detail::WordStream({drawn.plan.seed, batch.rank, batch.step},
                                false)(static_cast<std::uint64_t>(batch.micro_batch));
    });
  }

  static OwnModelReference reference(const Case& drawn, const ReferenceSetup& setup) {
    auto host = std::any_cast<std::shared_ptr<const PythonHost>>(setup.context);
    return {host, plan_json(drawn, host->device())};
  }

  static Outcome compare(const Case& drawn, const OwnModelReference& reference, const Observations& observations) {
    return OwnModelJudge(drawn.plan, reference).judge(observations);
  }

 private:
  static TrainingCase without_model(const TrainingCase& drawn, detail::Dice& dice, const Shape& sizes) {
    constexpr std::size_t most_steps = 3;
    Json members = detail::write_value(drawn);
    for (const char* key :
         {"width", "tokens", "vocabulary", "positions", "ranks_start_apart", "wrong_input_dtype", "stray_id"})
      members.erase(key);
    auto plan = detail::read_value<TrainingCase>({members, "case"});
    plan.subject = drawn.subject;
    plan.layers = {Layer{}};
    plan.learning_rate = plan.optimizer == Optimizer::sgd ? 0x1p-4 : 0x1p-7;
    plan.steps.resize(std::min(plan.steps.size(), most_steps));
    for (Step& step : plan.steps) step = {step.micro_batches};
    if (plan.resume) plan.resume = {std::min(plan.resume->after_steps, static_cast<int>(most_steps) - 1)};
    const Json pins = detail::spec_of(plan).pinned.is_object()
                          ? detail::spec_of(plan).pinned.value("engine", Json::object())
                          : Json::object();
    for (auto& [option, value] : plan.engine) {
      if (option.ends_with("_size") && pins.value(option, Json("auto")) == "auto")
        value = std::max<std::int64_t>(1, dice.pick(sizes) * dice.between(1, 2) + dice.between(-1, 1));
    }
    conform(plan);
    detail::fit(plan);
    return plan;
  }
};

}  // namespace stridecheck::program
