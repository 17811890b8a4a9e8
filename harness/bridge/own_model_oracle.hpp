#pragma once

// Judges a case that trains the user's own model.
//
// Invariants:
// - The reference takes each step's gradient at the weights that the engine had before that step, so a rounding in one
//   step does not blur the next. Its own master weights go on from step to step, so an error that piles up still shows.
// - Where every forward or backward pass of the engine gave the reference's very bits, the perturbed runs leave those
//   passes as they are. That gives far tighter bounds in 16 bits.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "kept_reference.hpp"
#include "oracles.hpp"

namespace stridecheck::program {

class OwnModelOracle final : public detail::Oracle {
 public:
  using Names = std::vector<std::string>;

  /// How one device takes the ranks' batches. reference/weighting.py has the table of weightings.
  struct Batching {
    bool is_joined = false;
    std::string weighting = "fixed";
  };

  /// `facts` are the features of generated models that the survey has seen in this one.
  OwnModelOracle(HostPtr host, Batching batching, Names facts)
      : host_(std::move(host)), batching_(std::move(batching)), facts_(std::move(facts)) {}

  /// A drawn config may bring more of them, such as tied weights.
  [[nodiscard]] Names facts_of(const Json& written_case) const {
    Names facts = facts_;
    if (const auto own = facts_by_config_.find(written_case.value("model", Json())); own != facts_by_config_.end())
      facts.insert(facts.end(), own->second.begin(), own->second.end());
    return facts;
  }

  /// An engine may have to be told that some parameter goes unused, which only the reference can say of these batches.
  [[nodiscard]] std::string request(const detail::AnyCase& any, const detail::Setting& setting) const override {
    const auto& drawn = any.as<TrainingCase>();
    Json plan = plan_json(drawn, setting.device);
    const auto facts = first_run(drawn).notes.value("facts", Names());
    if (drawn.model) facts_by_config_[detail::write_value(*drawn.model)].insert(facts.begin(), facts.end());
    plan["own_model_leaves_out_parameters"] = detail::contains(facts_, "unused") || detail::contains(facts, "unused");
    return plan_request("train", std::move(plan), /*on_one_device=*/false);
  }

  [[nodiscard]] detail::Comparer run_reference(const detail::AnyCase& any,
                                               const detail::Setting& /*setting*/) const override {
    const auto& drawn = any.as<TrainingCase>();
    const detail::HostObservation first = first_run(drawn);
    if (first.notes.contains("rejection")) throw InvalidInput(first.notes["rejection"].get<std::string>());
    return [this, &drawn, first](const detail::HostObservations& observations) {
      return with_warnings(compare(drawn, first, observations), observations);
    };
  }

 private:
  /// The engine's weights before its second step, its third and so on, for as long as they are whole and finite.
  struct StartingPoints {
    int count = 0;
    std::string bytes{};
    bool are_the_references = true;
  };

  [[nodiscard]] Json request_for_reference(const TrainingCase& drawn) const {
    Json request = reference_request(drawn, host_->device());
    request.update({{"is_joined", batching_.is_joined}, {"weighting", batching_.weighting}});
    return request;
  }

  /// The plain run from the reference's own weights. Throws `BeyondSubject` if the keys of a drawn config do not go
  /// together.
  [[nodiscard]] detail::HostObservation first_run(const TrainingCase& drawn) const {
    detail::HostObservation run = reference_->ask(request_for_reference(drawn));
    if (run.notes.contains("problem")) throw detail::BeyondSubject(run.notes["problem"].get<std::string>());
    return run;
  }

  /// The user's loss may be computed in the case's dtype, where a generated one is in float32.
  [[nodiscard]] detail::ModelOutline outline(const TrainingCase& drawn, const detail::HostObservation& first) const {
    detail::ModelOutline model{.loss_dtype = drawn.dtype, .is_joined = batching_.is_joined};
    for (const Json& parameter : first.notes.at("parameters")) {
      const std::size_t place = model.parameters.size();
      model.parameters.push_back({.name = parameter.at("name"),
                                  .owner = place,
                                  .frozen = parameter.at("frozen"),
                                  .group = static_cast<int>(place) % drawn.groups});
    }
    return model;
  }

  static bool have_same_bytes(const detail::HostTensor& one, const detail::HostTensor& other) {
    return other.defined() && std::ranges::equal(one.bytes(), other.bytes());
  }

  static StartingPoints starting_points(const TrainingCase& drawn, std::size_t places,
                                        const detail::EngineResults& results, const detail::HostObservation& first) {
    StartingPoints points;
    for (std::size_t snapshot = 1; snapshot < drawn.steps.size(); ++snapshot) {
      std::string bytes;
      for (std::size_t place = 0; place < places; ++place) {
        const detail::HostTensor like = first.tensors.at(detail::observed_name(0, "weight", place));
        const detail::HostTensor weight = results.whole_weight(snapshot, place, like).tensor;
        const bool is_usable = weight.defined() && weight.dtype() == like.dtype() &&
                               std::isfinite(detail::largest_magnitude(weight.numbers()));
        if (!is_usable) return points;
        bytes.append(reinterpret_cast<const char*>(weight.bytes().data()), weight.bytes().size());
        if (!have_same_bytes(weight, first.find(detail::observed_name(snapshot, "weight", place))))
          points.are_the_references = false;
      }
      points.bytes += bytes;
      ++points.count;
    }
    return points;
  }

  /// Both sides note a digest of each step's "forward" and "backward" passes. The reference notes none that cannot
  /// agree.
  static bool has_same_passes(const std::string& direction, const detail::EngineResults& results,
                              const detail::HostObservation& plain) {
    const Json& by_step = plain.notes.at("digests");
    for (std::size_t step = 0; step < by_step.size(); ++step) {
      for (const int rank : results.returned(step + 1)) {
        const auto share = static_cast<std::size_t>(results.mesh_of(step + 1).data_index(rank));
        const Json of_engine = results.report_of(rank, step + 1).at("digests").value(direction, Json());
        if (of_engine.is_null() || of_engine != by_step[step].at(share).value(direction, Json())) return false;
      }
    }
    return !by_step.empty();
  }

  [[nodiscard]] Outcome compare(const TrainingCase& drawn, const detail::HostObservation& first,
                                const detail::HostObservations& observations) const {
    detail::ModelOutline model = outline(drawn, first);
    const detail::EngineResults results(drawn, model, observations);
    const StartingPoints points = starting_points(drawn, model.parameters.size(), results, first);
    Json request = request_for_reference(drawn);
    request["starting_points"] = points.count;
    detail::HostObservation plain = points.are_the_references ? first : reference_->ask(request, points.bytes);
    for (const char* direction : {"forward", "backward"}) {
      if (has_same_passes(direction, results, plain)) request["same_passes"].push_back(direction);
    }
    model.run_for_terms = [host = host_, request, bytes = points.bytes](std::size_t place) {
      Json with_terms = request;
      with_terms["terms_of"] = place;
      return host->ask_reference(with_terms, bytes);
    };
    const auto perturb = [reference = reference_, request, bytes = points.bytes](const detail::HostObservation& run,
                                                                                 int number) {
      return reference->ask(perturbed_request(request, run, number), bytes);
    };
    auto runs = std::make_shared<const detail::ReferenceRuns>(std::move(plain), perturb,
                                                              detail::ReferenceRuns::Nudges::typical);
    return detail::compare_training(drawn, std::move(model), std::move(runs), observations);
  }

  HostPtr host_;
  Batching batching_;
  Names facts_;
  mutable std::map<Json, std::set<std::string>> facts_by_config_;
  std::shared_ptr<KeptReference> reference_ = std::make_shared<KeptReference>(host_);
};

}  // namespace stridecheck::program
