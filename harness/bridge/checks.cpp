#include "checks.hpp"

#include <algorithm>
#include <array>
#include <iomanip>
#include <iterator>
#include <memory>
#include <stridecheck/run/suite_of.hpp>
#include <stridecheck/search/case_file.hpp>
#include <stridecheck/suites/collectives/contracts.hpp>
#include <stridecheck/suites/collectives/source.hpp>
#include <stridecheck/suites/components/suite_cases.hpp>
#include <utility>

#include "operators.hpp"
#include "oracles.hpp"
#include "own_model_oracle.hpp"
#include "own_model_script.hpp"
#include "parallel.hpp"

namespace stridecheck::program {

namespace {

using detail::AnyProperty;
using detail::CaseKind;
using Names = std::vector<std::string>;
using Declared = std::vector<detail::DeclaredExclusion>;

/// Python has none of the other components, so their cases are only read.
template <class Cases>
CaseKind absent_component() {
  return detail::component_kind<Cases>({}, {}, {});
}

struct TrainingSuite {
  const char* name;
  CaseKind (*component)();
};

constexpr std::array training_suites{
    TrainingSuite{"sharding", absent_component<detail::ShardingCases>},
    TrainingSuite{"offload", absent_component<detail::OffloadCases>},
    TrainingSuite{"loss-scaling", absent_component<detail::ScalerCases>},
    TrainingSuite{"embedding", absent_component<detail::EmbeddingCases>},
    TrainingSuite{"checkpoint", absent_component<detail::CheckpointCases>},
};

Check check_of(const PythonHost& host, std::string suite, std::vector<AnyProperty> properties) {
  return {std::move(suite),
          host.subject(),
          host.device(),
          {.backend = [](Device device) { return std::string(detail::default_backend(device)); },
           .properties = [properties = std::move(properties)](Device /*device*/) { return properties; },
           .foreign = host.ranks(),
           .warnings = host.about()["warnings"].get<Names>()}};
}

Declared declared_contract(const PythonHost& host) {
  return detail::read_value<Declared>({host.about()["contract"], "CONTRACT"});
}

/// The backend's own modules may refuse the layouts that it documents. A user's module may not.
Contract<CollectiveCase> backend_contract(const PythonHost& host) {
  const Json& has = host.about()["backend_has"];
  const detail::BackendVersion version{has.at("all_to_all"), has.at("float8"), has.value("nccl2", false)};
  auto contract =
      detail::contract_of_backend(host.device(), version, /*with_layouts=*/host.about()["is_backend"] == true);
  // torch.distributed passes every complex tensor on as a real one.
  contract.push_back(detail::conjugate_views_are_not_real());
  contract.back().applies = [](const CollectiveCase& call) {
    return detail::any_layout(call, detail::every_argument, [](const Layout& layout) { return layout.conjugate; });
  };
  return contract;
}

Check collectives_check(const HostPtr& host) {
  const auto operations = detail::read_value<std::vector<Operation>>({host->about()["collectives"], "collectives"});
  const Json declared{{"python_collectives", host->about()["collective_abilities"]}};
  const CaseKind cases{detail::collectives_source(declared, {backend_contract(*host), declared_contract(*host)}),
                       [operations](int world) { return detail::runnable_names(operations, world); }};
  return check_of(*host, "collectives", {{cases, std::make_shared<const PythonCollectivesOracle>(declared, host)}});
}

Json engine_declaration(const PythonHost& host, const Names& leanings) {
  Json declared{{"resumes", host.about()["resumes"]}, {"leanings", leanings}};
  if (!host.about()["engine"].is_null()) declared["engine"] = host.about()["engine"];
  return declared;
}

/// A trainer has one such kind for each of its strategies, which is then the kind's operation.
CaseKind own_model_kind(const Json& declared, Declared contract) {
  const Names operations{declared.value("strategy", "")};
  return {detail::source_of<detail::OwnModelCases>(declared, {.declared = std::move(contract)}),
          [operations](int /*world*/) { return Names(operations); }, operations};
}

/// `declared` has all but the engine of a trainer.
std::vector<AnyProperty> own_model_properties(const PythonHost& host, Json declared,
                                              const std::shared_ptr<const OwnModelOracle>& oracle) {
  const Json& trainer = host.about()["trainer"];
  if (trainer.is_null()) return {{own_model_kind(declared, declared_contract(host)), oracle}};
  std::vector<AnyProperty> properties;
  for (const auto& [strategy, about] : trainer.at("strategies").items()) {
    declared.update({{"strategy", strategy}, {"engine", about.at("engine")}, {"resumes", true}});
    auto contract = detail::read_value<Declared>({about.at("contract"), "CONTRACT"});
    properties.push_back({own_model_kind(declared, std::move(contract)), oracle});
  }
  return properties;
}

/// Under a trainer that can promise the joined batch, --reference says whether to hold it to that.
Batching batching_for(const PythonHost& host, const std::string& asked_reference, bool joins_by_itself) {
  const Json& trainer = host.about()["trainer"];
  if (trainer.is_null() || trainer.at("weighting") == "fixed")
    return {.is_joined = joins_by_itself || asked_reference == "joined"};
  if (joins_by_itself || asked_reference == "per-rank") return {.is_joined = joins_by_itself, .weighting = "equal"};
  return {.weighting = asked_reference == "joined" ? "targets" : trainer["weighting"].get<std::string>()};
}

std::string disagreement_warning(double distance) {
  return detail::cat("the ranks' averaged gradient is ", std::setprecision(2), distance * 100,
                     "% off that of all their data as one batch, in plain PyTorch too. A mean of means over unequal "
                     "token counts does that, and so does BatchNorm. This run takes each rank's batch in turn; to "
                     "require the joined batch's result, pass --reference joined");
}

constexpr const char* moving_buffers_warning =
    "the model computes with a buffer that its data moves, and one device keeps a copy of it for each rank's data. An "
    "engine that gives every rank the buffers of rank 0, as DDP does and as a checkpoint may, therefore differs from "
    "the second batch on. To test such an engine, average the buffer over the ranks in the model, or freeze it";

Check own_model_check(const HostPtr& host, const Names& leanings, const PythonOptions& options) {
  const std::string& asked_reference = options.reference;
  const bool is_large = host->about()["model_is_large"];
  if (host->about()["engine"].is_null() && host->about()["trainer"].is_null())
    throw Error(host->subject() + " has no training engine; drop --model");
  const std::string estimate = is_large ? require_room(*host, options.world) : "";
  if (is_large && !options.quiet) detail::StatusLine::instance().say(estimate + ". Trying it on a few batches.");
  const Json plan = plan_json(TrainingCase{}, host->device());
  // Code often calls a collective only where there is another rank, so one rank could not tell.
  const bool joins_by_itself =
      asked_reference.empty() && !host->about()["model_is_of_a_type"] &&
      host->ask_two_reference_ranks({{"kind", "collectives"}, {"plan", plan}}).at("are_called");
  const Batching batching = batching_for(*host, asked_reference, joins_by_itself);
  const Json survey = host->ask_reference({{"kind", "survey"},
                                           {"plan", plan},
                                           {"is_joined", batching.is_joined},
                                           {"weighting", batching.weighting},
                                           {"is_large", is_large}})
                          .notes;

  Json declared = engine_declaration(
      *host, leanings.empty() ? Names{"sharding", "offload", "loss-scaling", "checkpoint"} : leanings);
  for (const Json& parameter : host->about()["parameters"]) declared["sizes"].push_back(parameter.at("size"));
  declared["survey"] = survey.at("for_draws");
  declared["takes_any_type"] = host->about()["model_is_from_case"];
  // Each case of a Hugging Face type gives the facts of its own config.
  const Names facts = host->about()["model_is_of_a_type"] ? Names() : survey.at("facts").get<Names>();
  const auto oracle = std::make_shared<const OwnModelOracle>(
      host, OwnModelOracle::Settings{batching, facts, is_large ? survey.at("temporary_folder") : "", !options.quiet});
  Check check = check_of(*host, "model", own_model_properties(*host, declared, oracle));
  check.parts.foreign->facts_of_model = [oracle](const Json& written_case) { return oracle->facts_of(written_case); };
  for (const Json& note : survey.at("notes")) check.parts.foreign->notes.push_back(note);
  check.parts.foreign->notes.push_back(
      detail::cat("reference: ", survey.at("reference").get<std::string>(),
                  joins_by_itself ? ", because the model or its loss calls a collective" : ""));
  if (survey.at("computes_with_moving_buffers") == true) check.parts.warnings.emplace_back(moving_buffers_warning);
  // Two orders of a sum in float32 differ by far less than this.
  constexpr double least_distance = 1e-3;
  if (const Json& distance = survey.at("distance_to_joined"); asked_reference.empty() && distance > least_distance)
    check.parts.warnings.push_back(disagreement_warning(distance));
  return check;
}

Check python_parallel_check(const HostPtr& host) {
  Check check = check_of(*host, "parallel", {transformer_property(host)});
  check.parts.foreign->workarounds = host->about()["parallel"]["workarounds"].get<Names>();
  return check;
}

bool offers_anything(const Check& check, Device device) {
  const auto offers = [](const AnyProperty& property) { return !property.cases.offered(max_world).empty(); };
  return std::ranges::any_of(check.parts.properties(device), offers);
}

/// One contract serves all of a subject's suites, so a name may be a feature in any of them.
void require_known_conditions(const PythonHost& host, const std::vector<Check>& checks) {
  Names features;
  for (const Check& check : checks) {
    for (const AnyProperty& property : check.parts.properties(host.device())) {
      if (property.cases.offered(max_world).empty()) continue;
      const Names own = property.cases.source->every_feature();
      features.insert(features.end(), own.begin(), own.end());
    }
  }
  Declared exclusions = declared_contract(host);
  if (const Json& parallel = host.about()["parallel"]; !parallel.is_null())
    std::ranges::copy(detail::read_value<Declared>({parallel["contract"], "CONTRACT"}), std::back_inserter(exclusions));
  for (const detail::DeclaredExclusion& exclusion : exclusions)
    detail::require_known_features(exclusion.when, features, detail::cat("the CONTRACT of ", host.subject()));
}

}  // namespace

Check python_training_check(const HostPtr& host, const std::string& suite) {
  const Json& about = host->about();
  Json declared = engine_declaration(*host, {suite});
  if (suite == "checkpoint" && about["resumes"] != true) declared.erase("engine");
  const AnyProperty training{detail::training_kind(declared, {.declared = declared_contract(*host)}),
                             std::make_shared<const PythonTrainingOracle>(host)};
  AnyProperty component{std::ranges::find(training_suites, suite, &TrainingSuite::name)->component(), nullptr};
  if (suite == "embedding") {
    component.cases = detail::component_kind<detail::EmbeddingCases>(
        {{"resizes", about["resizes"]}}, {.declared = declared_contract(*host)}, about["embedding"].get<Names>());
    component.oracle = std::make_shared<const PythonEmbeddingOracle>(host);
  }
  return check_of(*host, suite, {training, component});
}

Check python_operators_check(const HostPtr& host) { return check_of(*host, "operators", {program_property(host)}); }

std::vector<Check> python_checks(const HostPtr& host, const Names& leanings, const PythonOptions& options) {
  if (!host->about()["trainer"].is_null()) return {own_model_check(host, leanings, options)};
  std::vector<Check> checks{collectives_check(host)};
  for (const TrainingSuite& suite : training_suites) checks.push_back(python_training_check(host, suite.name));
  if (!host->about()["parallel"].is_null()) checks.push_back(python_parallel_check(host));
  if (!host->about()["operators"].is_null()) checks.push_back(python_operators_check(host));
  if (!host->about()["signature"].is_null()) checks.push_back(check_of(*host, "operators", {function_property(host)}));
  std::erase_if(checks, [&](const Check& check) { return !offers_anything(check, host->device()); });
  if (checks.empty()) {
    Names lines = host->about()["warnings"].get<Names>();
    lines.insert(lines.begin(), host->subject() +
                                    " has no function of torch.distributed, no class Engine, ParallelEngine or "
                                    "Embedding, and no SIGNATURE; see docs/python.md");
    throw Error(detail::printable(detail::join(lines, "\n")));
  }
  require_known_conditions(*host, checks);
  if (host->about()["parameters"].empty()) return checks;
  return {own_model_check(host, leanings, options)};
}

OwnModelScript own_model_script(const HostPtr& host, const PythonOptions& options, const StoredCase& stored,
                                Device device) {
  const Check check = own_model_check(host, {}, options);
  const std::vector<AnyProperty> properties = check.parts.properties(device);
  const detail::CasePtr drawn = detail::suite_of(check.suite, properties).read(stored);
  const auto& training = drawn->as<TrainingCase>();
  const auto& oracle = dynamic_cast<const OwnModelOracle&>(*properties.front().oracle);
  return {drawn,
          oracle.plan_of(training, device),
          {{"model", options.model},
           {"is_joined", oracle.batching().is_joined},
           {"weighting", oracle.batching().weighting},
           {"watches", watches_for(oracle, *host, training, stored)}}};
}

void offer_on_cpu(std::vector<Check>& checks, const std::function<std::vector<Check>()>& start_on_cpu) {
  struct OnCpu {
    bool was_tried = false;
    std::vector<Check> checks;
  };
  const auto on_cpu = std::make_shared<OnCpu>();
  for (Check& check : checks) {
    check.parts.start_on_cpu = [on_cpu, start_on_cpu, suite = check.suite] {
      // A subject that cannot start there is tried only once.
      if (!std::exchange(on_cpu->was_tried, true)) on_cpu->checks = start_on_cpu();
      const auto same = std::ranges::find(on_cpu->checks, suite, &Check::suite);
      return same == on_cpu->checks.end() ? nullptr : std::make_shared<const detail::CheckParts>(same->parts);
    };
  }
}

void require_well_formed(const StoredCase& stored) {
  const Json no_subject = Json::object();
  const std::string suite = detail::lowercase(stored.suite);
  std::vector<AnyProperty> properties;
  if (suite == "collectives") properties = {{{detail::collectives_source(no_subject, {}), nullptr}, nullptr}};
  if (suite == "model") properties = {{own_model_kind(no_subject, {}), nullptr}};
  if (suite == "operators" && !stored.content.contains("function")) properties = {program_reader()};
  if (suite == "parallel") properties = {transformer_reader()};
  for (const TrainingSuite& each : training_suites) {
    if (suite == each.name)
      properties = {{detail::training_kind(no_subject, {}), nullptr}, {each.component(), nullptr}};
  }
  // The case may be of a suite in the user's own test, which this program does not know.
  if (properties.empty()) return;
  require_readable({suite, "", {}, {nullptr, [&](Device /*device*/) { return properties; }}}, stored);
}

}  // namespace stridecheck::program
