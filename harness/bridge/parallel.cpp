#include "parallel.hpp"

#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <stridecheck/suites/parallel/cases.hpp>
#include <stridecheck/suites/parallel/comparison.hpp>
#include <stridecheck/suites/parallel/data.hpp>
#include <string>
#include <utility>
#include <vector>

#include "numbers.hpp"
#include "requests.hpp"
#include "traces.hpp"

namespace stridecheck::program {

namespace {

Json step_plan(const ParallelCase& drawn, int number) {
  const auto index = static_cast<std::size_t>(number);
  const ParallelStep& step = drawn.steps[index];
  Json shares = Json::array();
  for (const std::vector<detail::HostTokens>& of_share : detail::tokens_of_step(drawn, number)) {
    Json& batches = shares.emplace_back(Json::array());
    for (const detail::HostTokens& batch : of_share)
      batches.push_back(
          {{"ids", batch.ids}, {"labels", batch.labels}, {"is_seen", batch.is_seen}, {"weight", batch.weight}});
  }
  return {{"forward_only", step.forward_only},
          {"overflow", step.overflow ? detail::weight_name(*step.overflow) : ""},
          {"holder", step.overflow ? step.overflow->holder : 0},
          {"scale_after", detail::scales_after_steps(drawn)[index]},
          {"shares", shares}};
}

/// The steps that one engine runs.
Json phase_plan(const ParallelCase& drawn, int begin, int end) {
  const Mesh& mesh = drawn.mesh_at(begin);
  Json phase;
  for (const Axis axis : all_axes) phase["mesh"].push_back(Json::array({name(axis), mesh.size(axis)}));
  const int stages = mesh.pp * drawn.stages_per_rank;
  for (int stage = 0; stage < stages; ++stage) phase["stages"].push_back(drawn.model.parts_of_stage(stage, stages));
  for (int step = begin; step < end; ++step) phase["steps"].push_back(step_plan(drawn, step));
  return phase;
}

Json transformer_plan(const ParallelCase& drawn, Device device) {
  Json plan = detail::write_every_member(drawn.model);
  plan.update({{"device", name(device)},
               {"dtype", name(drawn.dtype)},
               {"seed", drawn.seed},
               {"norm_epsilon", Transformer::norm_epsilon},
               {"balance_factor", Transformer::balance_factor},
               {"micro_batches", drawn.micro_batches},
               {"rows", drawn.rows},
               {"tokens", drawn.tokens},
               {"padding", drawn.padding},
               {"token_weighted", drawn.token_weighted},
               {"adam", drawn.adam},
               {"adam_epsilon", ParallelCase::adam_epsilon},
               {"learning_rate", drawn.learning_rate},
               {"momentum", drawn.momentum},
               {"clip", drawn.clip},
               {"scaling", drawn.scaling ? detail::write_every_member(*drawn.scaling) : Json()},
               {"options", drawn.engine}});
  for (const detail::WeightFacts& weight : detail::weights_of(drawn))
    plan["start"][weight.name] = rows_json(detail::starting_value(drawn, weight));
  const int steps = static_cast<int>(drawn.steps.size());
  const int pause = drawn.resume ? drawn.resume->after_steps : steps;
  plan["phases"].push_back(phase_plan(drawn, 0, pause));
  if (drawn.resume) plan["phases"].push_back(phase_plan(drawn, pause, steps));
  return plan;
}

detail::ReferenceRuns transformer_runs(const HostPtr& host, const ParallelCase& drawn) {
  const Json request{{"kind", "transformer"}, {"plan", transformer_plan(drawn, host->device())}};
  const auto perturb = [host, request](const detail::HostObservation& /*plain*/, int number) {
    Json perturbed = request;
    perturbed["perturbation"] = number;
    return host->ask_reference(perturbed);
  };
  return {host->ask_reference(request), perturb, detail::ReferenceRuns::Nudges::typical};
}

class PythonTransformerOracle final : public detail::Oracle {
 public:
  explicit PythonTransformerOracle(HostPtr host) : host_(std::move(host)) {}

  [[nodiscard]] std::string request(const detail::AnyCase& drawn, const detail::Setting& setting) const override {
    return request_for(drawn, setting, /*on_one_device=*/false);
  }

  /// The loop of the exported scripts is written apart from the reference, on PyTorch's own modules and optimizers.
  [[nodiscard]] std::optional<std::string> cross_check_request(const detail::AnyCase& drawn,
                                                               const detail::Setting& setting) const override {
    if (drawn.as<ParallelCase>().model.dropout) return std::nullopt;
    return request_for(drawn, setting, /*on_one_device=*/true);
  }

  [[nodiscard]] bool has_unrecorded_sends(const detail::AnyCase& any) const override {
    const auto& drawn = any.as<ParallelCase>();
    return drawn.mesh_at(0).pp > 1 || drawn.mesh_at(static_cast<int>(drawn.steps.size()) - 1).pp > 1;
  }

  [[nodiscard]] detail::Comparer run_reference(const detail::AnyCase& any,
                                               const detail::Setting& /*setting*/) const override {
    const auto& drawn = any.as<ParallelCase>();
    const auto runs = std::make_shared<const detail::ReferenceRuns>(transformer_runs(host_, drawn));
    return [&drawn, runs](const detail::HostObservations& observations) {
      return with_warnings(detail::compare_parallel(drawn, runs, observations), observations);
    };
  }

  /// Under dropout every value is random, so the two sides have nothing in common.
  [[nodiscard]] std::optional<Location> trace(const detail::AnyCase& any, const detail::Setting& setting,
                                              const detail::AskRanks& ask_ranks) const override {
    const auto& drawn = any.as<ParallelCase>();
    if (drawn.model.dropout) return std::nullopt;
    const Json of_reference{{"kind", "transformer"}, {"plan", transformer_plan(drawn, host_->device())}};
    const detail::TracedSides sides{traced_ranks(ask_ranks, request(any, setting)), [&](const Json& settings) {
                                      return host_->ask_reference(with_trace(of_reference, settings));
                                    }};
    const auto is_spread_expert = [&](const std::string& name) {
      return drawn.mesh.ep > 1 && detail::contains_text(name, ".experts.");
    };
    const detail::TraceRules rules{.mesh_of_step = [&](int step) { return drawn.mesh_at(step - 1); },
                                   .is_left_out = is_spread_expert};
    const detail::HostObservations seen = sides.ranks(Json::object());
    auto location = detail::locate_in_training(run_reference(any, setting)(seen), seen, rules, sides);
    if (location) add_source(*location, seen);
    return location;
  }

 private:
  static std::string request_for(const detail::AnyCase& drawn, const detail::Setting& setting, bool on_one_device) {
    return plan_request("transformer", transformer_plan(drawn.as<ParallelCase>(), setting.device), on_one_device);
  }

  HostPtr host_;
};

/// What the judge demands of each tensor of the reference. The result refers to the runs.
std::map<std::string, detail::RightValues> right_values_by_name(const ParallelCase& drawn,
                                                                const detail::ReferenceRuns& runs) {
  const detail::ParallelRequirements right(drawn, runs);
  std::map<std::string, detail::RightValues> by_name;
  for (int step = 0; step <= std::ssize(drawn.steps); ++step) {
    for (const detail::WeightFacts& weight : detail::weights_of(drawn)) {
      by_name[detail::of_step(step, "weight " + weight.name)] = right.weight(step, weight);
      const std::string gradient = detail::of_step(step, "gradient " + weight.name);
      if (right.has(gradient)) by_name[gradient] = right.gradient(step, weight);
    }
  }
  for (const auto& [name, value] : runs.plain().tensors) {
    const bool is_loss_or_norm = !by_name.contains(name) && !name.ends_with("routing gaps");
    if (is_loss_or_norm) by_name[name] = right.numbers(name);
  }
  return by_name;
}

}  // namespace

detail::AnyProperty transformer_property(const HostPtr& host) {
  const Json& about = host->about()["parallel"];
  auto contract = detail::read_value<std::vector<detail::DeclaredExclusion>>({about["contract"], "CONTRACT"});
  const Json declared{{"engine", about["engine"]}, {"resumes", about["resumes"]}};
  return {detail::parallel_kind(declared, {.declared = std::move(contract)}),
          std::make_shared<const PythonTransformerOracle>(host)};
}

detail::AnyProperty transformer_reader() { return {detail::parallel_kind(Json::object(), {}), nullptr}; }

ScriptParts transformer_script(const HostPtr& host, const detail::AnyCase& any, Device device) {
  const auto& drawn = any.as<ParallelCase>();
  const detail::ReferenceRuns runs = transformer_runs(host, drawn);
  ScriptParts parts{transformer_plan(drawn, device), Json::object()};
  for (const auto& [name, right] : right_values_by_name(drawn, runs)) {
    const detail::HostTensor bound = right.full_bound ? right.full_bound() : right.bound;
    if (bound.defined()) parts.tolerances[name] = flat_json(bound);
    if (const std::optional<double> limit = detail::slope_limit_of(right)) parts.slope_limits[name] = *limit;
  }
  return parts;
}

}  // namespace stridecheck::program
