#pragma once

// What one device makes of a case that trains the user's own model, given what the ranks have observed.
//
// Invariants:
// - The reference takes each step's gradient at the weights that the engine had before that step, so a rounding in one
//   step does not blur the next. Its own master weights go on from step to step, so an error that piles up still shows.
// - Where every forward or backward pass of the engine gave the reference's very bits, the perturbed runs leave those
//   passes as they are. That gives far tighter bounds in 16 bits.
// - An engine whose forward passes differ somewhere may still share most of them. A tie there, such as a BatchNorm over
//   equal values, magnifies the backward pass's rounding, and a nudged weight breaks the tie. So a few extra runs keep
//   the forward passes as they are.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "kept_reference.hpp"
#include "large_model.hpp"
#include "oracles.hpp"

namespace stridecheck::program {

/// How one device takes the ranks' batches. reference/weighting.py has the table of weightings.
struct Batching {
  bool is_joined = false;
  std::string weighting = "fixed";
};

/// Both sides of one run of a case, ready for the judge.
struct OwnModelSides {
  detail::ModelOutline model{};
  detail::HostObservations observations{};
  std::shared_ptr<const detail::ReferenceRuns> runs{};
  /// Makes the plain run again, with these members added to its request.
  std::function<detail::HostObservation(const Json& members)> run_again{};
  std::optional<Outcome> wrong_shape{};  ///< If it is set, nothing else is.

  [[nodiscard]] Outcome outcome(const TrainingCase& drawn) const {
    return wrong_shape ? *wrong_shape : detail::compare_training(drawn, model, runs, observations);
  }
};

class OwnModelReference {
 public:
  using Folder = std::shared_ptr<const CaseFolder>;

  OwnModelReference(HostPtr host, Batching batching) : host_(std::move(host)), batching_(std::move(batching)) {}

  /// The plain run from the reference's own weights. Throws `BeyondSubject` if the keys of a drawn config do not go
  /// together.
  [[nodiscard]] detail::HostObservation first_run(const TrainingCase& drawn) const {
    detail::HostObservation run = reference_->ask(request_for_reference(drawn));
    if (run.notes.contains("problem")) throw detail::BeyondSubject(run.notes["problem"].get<std::string>());
    return run;
  }

  /// It gives the notes of a first run, at a cost that a large model can afford.
  [[nodiscard]] detail::HostObservation forward_passes(const TrainingCase& drawn) const {
    return reference_->ask(with_members(request_for_reference(drawn), {{"kind", "facts"}}));
  }

  /// `folder` is null unless the model is large. `trace` is null unless the ranks have run with one.
  [[nodiscard]] OwnModelSides sides_of(const TrainingCase& drawn, const detail::HostObservations& observations,
                                       const Folder& folder, const Json& trace = {}) const {
    Json request = request_for_reference(drawn);
    OwnModelSides sides{.observations = observations};
    if (has_files(observations)) {
      request["folder"] = folder->path();
      ScannedCase scanned = scan(*host_, request, observations);
      if (scanned.wrong_shape) return {.wrong_shape = scanned.wrong_shape};
      sides.observations = std::move(scanned.observations);
      sides.run_again = [host = host_, request, folder](const Json& members) {
        return host->ask_reference(with_members(request, members));
      };
      complete(sides, drawn, sides.run_again({{"trace", trace}}));
      for (std::size_t place = 0; ParameterOutline& parameter : sides.model.parameters)
        parameter.excerpt = scanned.excerpts.at(place++);
      return sides;
    }
    const detail::HostObservation first = first_run(drawn);
    const detail::ModelOutline model = outline(drawn, first);
    const StartingPoints points = starting_points(drawn, model.parameters.size(), {drawn, model, observations}, first);
    request["starting_points"] = points.count;
    sides.run_again = [reference = reference_, request, bytes = points.bytes](const Json& members) {
      return reference->ask(with_members(request, members), bytes);
    };
    complete(sides, drawn, points.are_the_references && trace.is_null() ? first : sides.run_again({{"trace", trace}}));
    return sides;
  }

 private:
  using ParameterOutline = detail::ParameterOutline;

  /// The engine's weights before its second step, its third and so on, for as long as they are whole and finite.
  struct StartingPoints {
    int count = 0;
    std::string bytes{};
    bool are_the_references = true;
  };

  static Json with_members(Json request, const Json& members) {
    request.update(members);
    return request;
  }

  [[nodiscard]] Json request_for_reference(const TrainingCase& drawn) const {
    return with_members(reference_request(drawn, host_->device()),
                        {{"is_joined", batching_.is_joined}, {"weighting", batching_.weighting}});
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

  /// Adds the model's outline and the runs, given the plain one.
  void complete(OwnModelSides& sides, const TrainingCase& drawn, detail::HostObservation plain) const {
    sides.model = outline(drawn, plain);
    sides.model.run_for_terms = [run = sides.run_again](std::size_t place) { return run({{"terms_of", place}}); };
    const detail::EngineResults results(drawn, sides.model, sides.observations);
    Json members{{"same_passes", Json::array()}};
    for (const char* direction : {"forward", "backward"}) {
      if (has_same_passes(direction, results, plain)) members["same_passes"].push_back(direction);
    }
    const int extra_runs = has_same_passes("forward", results, plain) ? 0 : 4;
    const auto perturb = [run = sides.run_again, members](const detail::HostObservation& plain_run, int number) {
      const Json of_extra_run{{"same_passes", Json::array({"forward"})}};
      const bool is_extra = number >= detail::ReferenceRuns::perturbed_count;
      return run(perturbed_request(is_extra ? of_extra_run : members, plain_run, number));
    };
    sides.runs = std::make_shared<const detail::ReferenceRuns>(std::move(plain), perturb,
                                                               detail::ReferenceRuns::Nudges::typical, extra_runs);
  }

  HostPtr host_;
  Batching batching_;
  std::shared_ptr<KeptReference> reference_ = std::make_shared<KeptReference>(host_);
};

}  // namespace stridecheck::program
