#pragma once

// Asks the ranks to train the user's own model, and has what they observe judged or traced.

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <stridecheck/report/status_line.hpp>
#include <string>
#include <utility>
#include <vector>

#include "own_model_reference.hpp"
#include "traces.hpp"

namespace stridecheck::program {

class OwnModelOracle final : public detail::Oracle {
 public:
  using Names = std::vector<std::string>;

  struct Settings {
    Batching batching{};
    Names facts{};                        ///< The features of generated models that the survey has seen in this one.
    std::string folder_of_large_model{};  ///< It is empty for a small one.
    bool shows_progress = false;
  };

  OwnModelOracle(const HostPtr& host, Settings settings)
      : settings_(std::move(settings)), reference_(host, settings_.batching) {}

  [[nodiscard]] const Batching& batching() const { return settings_.batching; }

  /// A drawn config may bring more of them, such as tied weights.
  [[nodiscard]] Names facts_of(const Json& written_case) const {
    Names facts = settings_.facts;
    if (const auto own = facts_by_config_.find(written_case.value("model", Json())); own != facts_by_config_.end())
      facts.insert(facts.end(), own->second.begin(), own->second.end());
    return facts;
  }

  [[nodiscard]] std::string request(const detail::AnyCase& drawn, const detail::Setting& setting) const override {
    return request_for(drawn.as<TrainingCase>(), setting.device, nullptr);
  }

  [[nodiscard]] bool needs_much_memory() const override { return is_large(); }

  /// A large model's request and its comparison share a folder.
  [[nodiscard]] std::optional<detail::Question> question_after_reference(
      const detail::AnyCase& any, const detail::Setting& setting) const override {
    const Folder folder = new_folder();
    if (!folder) return std::nullopt;
    const auto& drawn = any.as<TrainingCase>();
    ++large_runs_;
    show("the ranks train");
    const auto compare = [this, &drawn, folder](const detail::HostObservations& observations) -> Outcome {
      if (std::ranges::none_of(observations, [](const auto& seen) { return seen.has_value(); })) return {};
      show("one device trains, and compares");
      return with_warnings(reference_.sides_of(drawn, observations, folder).outcome(drawn), observations);
    };
    return detail::Question{request_for(drawn, setting.device, folder), compare};
  }

  [[nodiscard]] detail::Comparer run_reference(const detail::AnyCase& any,
                                               const detail::Setting& /*setting*/) const override {
    const auto& drawn = any.as<TrainingCase>();
    const Json notes = reference_.first_run(drawn).notes;
    if (notes.contains("rejection")) throw InvalidInput(notes["rejection"].get<std::string>());
    return [this, &drawn](const detail::HostObservations& observations) {
      return with_warnings(reference_.sides_of(drawn, observations, nullptr).outcome(drawn), observations);
    };
  }

  /// A joined reference has passes of another shape than any rank's, so the two cannot be laid side by side.
  [[nodiscard]] std::optional<Location> trace(const detail::AnyCase& any, const detail::Setting& setting,
                                              const detail::AskRanks& ask_ranks) const override {
    const auto& drawn = any.as<TrainingCase>();
    if (!can_be_traced(drawn) || batching().is_joined) return std::nullopt;
    return trace_with(Json::object(), drawn, setting.device, ask_ranks);
  }

  /// Runs the case on the ranks and on one device.
  [[nodiscard]] OwnModelSides run_sides(const TrainingCase& drawn, Device device,
                                        const detail::AskRanks& ask_ranks) const {
    const Folder folder = new_folder();
    return reference_.sides_of(drawn, ask_ranks(request_for(drawn, device, folder)), folder);
  }

  /// An engine may have to be told that some parameter goes unused, which only the reference can say of these batches.
  [[nodiscard]] Json plan_of(const TrainingCase& drawn, Device device) const {
    const Json notes = (is_large() ? reference_.forward_passes(drawn) : reference_.first_run(drawn)).notes;
    const Names facts = notes.value("facts", Names());
    if (drawn.model) facts_by_config_[detail::write_value(*drawn.model)].insert(facts.begin(), facts.end());
    Json plan = plan_json(drawn, device);
    std::int64_t elements = 0;
    for (const Json& parameter : notes.value("parameters", Json::array()))
      elements += parameter.at("size").get<std::int64_t>();
    plan["elements"] = elements;
    plan["own_model_leaves_out_parameters"] =
        detail::contains(settings_.facts, "unused") || detail::contains(facts, "unused");
    return plan;
  }

 private:
  using Folder = OwnModelReference::Folder;

  /// `first_settings` are those of the ranks' first traced run.
  [[nodiscard]] std::optional<Location> trace_with(const Json& first_settings, const TrainingCase& drawn, Device device,
                                                   const detail::AskRanks& ask_ranks) const {
    const Folder folder = new_folder();
    if (folder) show("tracing");
    const auto on_ranks = traced_ranks(ask_ranks, request_for(drawn, device, folder));
    const detail::HostObservations seen = on_ranks(first_settings);
    const OwnModelSides sides = reference_.sides_of(drawn, seen, folder, Json::object());
    if (sides.wrong_shape) return std::nullopt;
    const Outcome failure = sides.outcome(drawn);
    if (blames_unusual_optimizer(failure, seen)) return trace_with(without_optimizer(), drawn, device, ask_ranks);
    const auto on_one_device = [&](const Json& settings) {
      return settings.empty() ? sides.runs->plain() : sides.run_again({{"trace", settings}});
    };
    detail::TraceRules rules = rules_of_training(drawn);
    rules.is_same_model = rules.is_same_model && sides.runs->plain().notes.at("is_the_engines_module") == true;
    rules.has_same_kernels = rules.is_same_model;
    auto location = detail::locate_in_training(failure, seen, rules, {on_ranks, on_one_device});
    if (!location) return std::nullopt;
    tell_reduction_from_update(*location, drawn, [&](const TrainingCase& other) {
      return run_sides(other, device, ask_ranks).outcome(other);
    });
    add_source(*location, seen);
    return location;
  }

  [[nodiscard]] bool is_large() const { return !settings_.folder_of_large_model.empty(); }

  /// It is null for a small model.
  [[nodiscard]] Folder new_folder() const {
    if (!is_large()) return nullptr;
    return std::make_shared<const CaseFolder>(settings_.folder_of_large_model);
  }

  [[nodiscard]] std::string request_for(const TrainingCase& drawn, Device device, const Folder& folder) const {
    Json request{{"kind", "train"}, {"plan", plan_of(drawn, device)}};
    if (folder) request["folder"] = folder->path();
    return request.dump();
  }

  void show(const char* activity) const {
    if (settings_.shows_progress)
      detail::StatusLine::instance().show(detail::cat("run ", large_runs_, " of the model: ", activity),
                                          /*is_lasting=*/true);
  }

  Settings settings_;
  OwnModelReference reference_;
  mutable std::map<Json, std::set<std::string>> facts_by_config_;
  mutable int large_runs_ = 0;
};

}  // namespace stridecheck::program
