#pragma once

// What a subject in Python is asked, and how its answers are judged. The references run in Python too.

#include <memory>
#include <stridecheck/judge/expectations.hpp>
#include <stridecheck/suites/collectives/oracle.hpp>
#include <stridecheck/suites/training/comparison.hpp>
#include <string>
#include <utility>
#include <vector>

#include "collective_plans.hpp"
#include "host.hpp"
#include "requests.hpp"
#include "traces.hpp"
#include "training_plans.hpp"

namespace stridecheck::program {

class PythonCollectivesOracle final : public detail::CollectivesOracle {
 public:
  PythonCollectivesOracle(const Json& declared, const HostPtr& host) : CollectivesOracle(declared, reducer_in(host)) {}

  [[nodiscard]] std::string request(const detail::AnyCase& drawn, const detail::Setting& setting) const override {
    return request_for(drawn.as<CollectiveCase>(), setting.device);
  }

  static detail::Reducer reducer_in(const HostPtr& host) {
    return [host](const detail::HostTensor& terms, ReduceOp op, bool rounds) {
      const Json request{{"kind", "reduce"},
                         {"device", name(host->device())},
                         {"dtype", name(terms.dtype())},
                         {"reduce_op", name(op)},
                         {"factor", op.factor},
                         {"ranks", terms.shape()[0]},
                         {"count", terms.shape()[1]},
                         {"rounds", rounds}};
      const std::string_view bytes(reinterpret_cast<const char*>(terms.bytes().data()), terms.bytes().size());
      const detail::HostObservation result = host->ask_reference(request, bytes);
      return detail::RightValues{.value = result.tensors.at("value"), .alternative = result.find("alternative")};
    };
  }
};

/// The request for the plain run of a training case.
inline Json reference_request(const TrainingCase& drawn, Device device) {
  return {{"kind", "train"},
          {"plan", plan_json(drawn, device)},
          {"perturbation", nullptr},
          {"skips", Json::array()},
          {"exact_gradients", detail::has_exact_gradients(drawn)},
          {"gradients_depend_on_weights", detail::gradients_depend_on_weights(drawn)},
          {"rate_factors", rate_factors(drawn)}};
}

/// The request for a perturbed run, given that for the plain one and its answer.
inline Json perturbed_request(Json request, const detail::HostObservation& plain, int number) {
  request.update({{"perturbation", number}, {"skips", detail::skips_in(plain)}});
  return request;
}

/// The reference of a generated model, in Python. Throws `InvalidInput` if one device rejects the case.
inline detail::ReferenceRuns python_reference(const HostPtr& host, const TrainingCase& drawn) {
  detail::reject_bad_input(drawn);
  const Json request = reference_request(drawn, host->device());
  const auto perturb = [host, request](const detail::HostObservation& plain, int number) {
    return host->ask_reference(perturbed_request(request, plain, number));
  };
  return {host->ask_reference(request), perturb};
}

/// It serves generated models.
class PythonTrainingOracle final : public detail::Oracle {
 public:
  explicit PythonTrainingOracle(HostPtr host) : host_(std::move(host)) {}

  [[nodiscard]] std::string request(const detail::AnyCase& drawn, const detail::Setting& setting) const override {
    return plan_request("train", plan_json(drawn.as<TrainingCase>(), setting.device), /*on_one_device=*/false);
  }

  /// The loop of the exported scripts is written apart from the reference, on PyTorch's own optimizers.
  [[nodiscard]] std::optional<std::string> cross_check_request(const detail::AnyCase& drawn,
                                                               const detail::Setting& setting) const override {
    return plan_request("train", plan_json(drawn.as<TrainingCase>(), setting.device), /*on_one_device=*/true);
  }

  void reject_early(const detail::AnyCase& drawn) const override { detail::reject_bad_input(drawn.as<TrainingCase>()); }

  [[nodiscard]] detail::Comparer run_reference(const detail::AnyCase& any,
                                               const detail::Setting& /*setting*/) const override {
    return comparer_for(any.as<TrainingCase>());
  }

  [[nodiscard]] std::optional<Location> trace(const detail::AnyCase& any, const detail::Setting& setting,
                                              const detail::AskRanks& ask_ranks) const override {
    const auto& drawn = any.as<TrainingCase>();
    if (!can_be_traced(drawn)) return std::nullopt;
    const auto on_one_device = [&](const Json& settings) {
      return host_->ask_reference(with_trace(reference_request(drawn, host_->device()), settings));
    };
    const detail::TracedSides sides{traced_ranks(ask_ranks, request(any, setting)), on_one_device};
    const detail::Comparer compare = comparer_for(drawn);
    detail::HostObservations seen = sides.ranks(Json::object());
    if (blames_unusual_optimizer(compare(seen), seen)) seen = sides.ranks(without_optimizer());
    auto location = detail::locate_in_training(compare(seen), seen, rules_of_training(drawn), sides);
    if (!location) return std::nullopt;
    tell_reduction_from_update(*location, drawn, [&](const TrainingCase& other) {
      return comparer_for(other)(ask_ranks(plan_request("train", plan_json(other, setting.device), false)));
    });
    add_source(*location, seen);
    return location;
  }

 private:
  [[nodiscard]] detail::Comparer comparer_for(const TrainingCase& drawn) const {
    const auto runs = std::make_shared<const detail::ReferenceRuns>(python_reference(host_, drawn));
    return [&drawn, runs](const detail::HostObservations& observations) {
      return with_warnings(detail::compare_training(drawn, detail::outline_of_generated(drawn), runs, observations),
                           observations);
    };
  }

  HostPtr host_;
};

class PythonEmbeddingOracle final : public detail::Oracle {
 public:
  explicit PythonEmbeddingOracle(HostPtr host) : host_(std::move(host)) {}

  [[nodiscard]] std::string request(const detail::AnyCase& drawn, const detail::Setting& setting) const override {
    return plan_request("embedding", plan_json(drawn.as<EmbeddingCase>(), setting.device), /*on_one_device=*/false);
  }

  [[nodiscard]] std::optional<std::string> cross_check_request(const detail::AnyCase& drawn,
                                                               const detail::Setting& setting) const override {
    return plan_request("embedding", plan_json(drawn.as<EmbeddingCase>(), setting.device), /*on_one_device=*/true);
  }

  void reject_early(const detail::AnyCase& drawn) const override {
    detail::reject_stray_ids(drawn.as<EmbeddingCase>());
  }

  [[nodiscard]] detail::Comparer run_reference(const detail::AnyCase& any,
                                               const detail::Setting& setting) const override {
    return [required = requirements(host_, any.as<EmbeddingCase>()),
            world = setting.world](const detail::HostObservations& observations) {
      return detail::judge_wholes({.dp = world}, required, observations);
    };
  }

  static detail::Requirements requirements(const HostPtr& host, const EmbeddingCase& drawn) {
    detail::reject_stray_ids(drawn);
    const auto bounds = detail::embedding_bounds(drawn);
    const detail::HostObservation results =
        host->ask_reference({{"kind", "embedding"}, {"plan", plan_json(drawn, host->device())}});
    detail::Requirements required;
    for (const auto& [result, value] : results.tensors) {
      detail::RightValues right{value};
      if (bounds.contains(result)) right.bound = detail::HostTensor::filled(value.shape(), bounds.at(result));
      required.push_back(detail::requirement_for(result, std::move(right)));
    }
    return required;
  }

 private:
  HostPtr host_;
};

}  // namespace stridecheck::program
