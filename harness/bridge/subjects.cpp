#include "subjects.hpp"

#include <memory>
#include <stridecheck/collectives.hpp>
#include <stridecheck/training.hpp>

#include "../entry_for.hpp"
#include "host.hpp"
#include "own_model.hpp"
#include "plans.hpp"
#include "script_request.hpp"

namespace stridecheck::detail {

// The files of the built-in suites compile these.
extern template Result run_suite<Collectives>(const SubjectFacts<CollectiveCase>&, const RunInputs&);
extern template Result run_suite<Suite<ShardingPart>>(const SubjectFacts<SuiteCase<ShardingPart>>&, const RunInputs&);
extern template Result run_suite<Suite<OffloadPart>>(const SubjectFacts<SuiteCase<OffloadPart>>&, const RunInputs&);
extern template Result run_suite<Suite<ScalerPart>>(const SubjectFacts<SuiteCase<ScalerPart>>&, const RunInputs&);
extern template Result run_suite<Suite<EmbeddingPart>>(const SubjectFacts<SuiteCase<EmbeddingPart>>&, const RunInputs&);
extern template Result run_suite<Suite<CheckpointPart>>(const SubjectFacts<SuiteCase<CheckpointPart>>&,
                                                        const RunInputs&);

}  // namespace stridecheck::detail

namespace stridecheck::program {
namespace {

using detail::cat;
using Names = std::vector<std::string>;

/// The backend's own modules may refuse the layouts that it documents. A user's module may not.
bool is_backend_itself(const std::string& subject) {
  return subject == "python:torch.distributed" || subject == "python:deepspeed.comm";
}

void add_collectives(Entries& entries, const PythonHost& host) {
  const auto operations = host.about()["collectives"].get<Names>();
  if (operations.empty()) return;
  auto facts = host.facts<Collectives>(operations);
  facts.declared = [abilities = host.about()["collective_abilities"]] {
    return Json{{"python_collectives", abilities}};
  };
  facts.operations = [operations](int world) {
    Names names = operations;
    if (world == 1) std::erase(names, "send");
    return names;
  };
  facts.contract = [own = facts.contract, is_backend = is_backend_itself(host.subject())](Device device) {
    Contract<CollectiveCase> contract = Collectives::default_contract(device);
    if (is_backend) contract = device == Device::cuda ? detail::nccl_contract() : detail::gloo_contract();
    // torch.distributed passes every complex tensor on as a real one.
    contract.push_back(detail::conjugate_views_are_not_real());
    contract.back().applies = [](const CollectiveCase& call) {
      return detail::any_layout(call, detail::every_argument, [](const Layout& layout) { return layout.conjugate; });
    };
    std::ranges::move(own(device), std::back_inserter(contract));
    return contract;
  };
  facts.foreign->request = [device = host.device()](const CollectiveCase& call) { return request_for(call, device); };
  entries.push_back(entry_of<Collectives>(facts));
}

template <class Part>
void add_training_suite(Entries& entries, const PythonHost& host, Names operations = {}) {
  using P = detail::Suite<Part>;
  const bool trains = !host.about()["engine"].is_null() && (P::name != "checkpoint" || host.about()["resumes"] == true);
  if (trains) operations.insert(operations.begin(), std::max<std::size_t>(operations.size(), 1), "train");
  if (operations.empty()) return;
  auto facts = host.facts<P>(operations);
  const auto request = [device = host.device()](bool on_one_device) {
    return [=](const typename P::Case& drawn) { return request_for(drawn, device, on_one_device).dump(); };
  };
  facts.foreign->request = request(false);
  facts.foreign->request_on_one_device = request(true);
  entries.push_back(entry_of<P>(facts));
}

Entry own_model_entry(const PythonHost& host, const PythonOptions& options, const Names& leanings) {
  if (host.about()["engine"].is_null()) throw Error(cat(host.subject(), " has no training engine; drop --model"));
  auto facts = host.facts<OwnModel>({""});
  Json declared = facts.declared();
  declared["leanings"] = leanings.empty() ? Names{"sharding", "offload", "loss-scaling", "checkpoint"} : leanings;
  for (const Json& parameter : host.about()["parameters"]) declared["sizes"].push_back(parameter.at(1));
  facts.declared = [declared] { return declared; };
  facts.foreign->sleeps_only_on_peers = false;  // The model may be waiting for its data.
  facts.foreign->request = [device = host.device()](const OwnModelCase& drawn) {
    return Json{{"kind", "train"}, {"plan", OwnModel::plan_json(drawn, device)}, {"on_one_device", false}}.dump();
  };
  facts.foreign->reference_context = std::make_shared<const PythonHost>(
      "python:torch", host.device(), PythonOptions{options.executable, options.model, "", false});
  return entry_of<OwnModel>(facts);
}

template <class Part>
Json training_script_request(const detail::StoredCase& stored, const PythonHost& host, Device device, Json script) {
  using P = detail::Suite<Part>;
  const auto drawn = stored.read<P>(host.facts<P>({}).declared());
  const bool trains = drawn.held.index() == 0;
  if (trains ? host.about()["engine"].is_null() : !detail::contains(host.about()["embedding"], P::operation(drawn)))
    throw Error(
        cat(stored.origin, ": ", host.subject(), " has no ", P::operation(drawn), "; choose a subject that has"));
  for (const std::string& line : P::describe(drawn)) script["heading"].push_back(line);
  for (const Json& note : host.about()["notes"])
    script["heading"].push_back("Exported with " + note.get<std::string>());
  const Json plan = request_for(drawn, device, false).at("plan");
  script["processes"] = plan.at("world");
  if constexpr (std::is_same_v<Part, detail::EmbeddingPart>) {
    if (!trains) return script_request(std::get<EmbeddingCase>(drawn.held), "embedding", plan, script);
  }
  return script_request(std::get<TrainingCase>(drawn.held), "train", plan, script);
}

CollectiveCase scriptable_call(const detail::StoredCase& stored) {
  constexpr std::int64_t most_bytes = std::int64_t{64} << 20;
  auto call = detail::naming_file(stored.origin, [&] { return stored.content.get<CollectiveCase>(); });
  if (call.timing != Timing{} || !call.settings.empty())
    throw Error(stored.origin + ": a script has no timing and no settings; remove them, or share the case file");
  if (detail::case_bytes(call) > most_bytes)
    throw Error(stored.origin + ": a script holds every value, so its tensors may take 64 MiB; make them smaller");
  return call;
}

std::string package_of(const std::string& subject) {
  return detail::contains_text(subject, "deepspeed") ? "deepspeed" : "torch";
}

}  // namespace

Entries python_entries(const std::string& subject, Device device, PythonOptions options, const Names& leanings) {
  options.executable = choose_python(options, package_of(subject));
  const PythonHost host(subject, device, options);
  if (!host.about()["engine"].is_null()) detail::read_spec(host.facts<OwnModel>({}).declared());
  if (!options.model.empty()) return {own_model_entry(host, options, leanings)};
  Entries entries;
  add_collectives(entries, host);
  add_training_suite<detail::ShardingPart>(entries, host);
  add_training_suite<detail::OffloadPart>(entries, host);
  add_training_suite<detail::ScalerPart>(entries, host);
  add_training_suite<detail::EmbeddingPart>(entries, host, host.about()["embedding"].get<Names>());
  add_training_suite<detail::CheckpointPart>(entries, host);
  if (!entries.empty()) return entries;
  throw Error(cat(subject,
                  " has no function of torch.distributed, no class Engine and no class Embedding; see docs/python.md"));
}

std::string ScriptWriter::script(const detail::StoredCase& stored, const std::string& subject, Device device) {
  PythonOptions options = options_;
  const std::string verdict = stored.verdict ? cat(name(*stored.verdict), " on ") : "A case for ";
  const std::string trigger = stored.trigger.empty() ? "" : cat(", with ", detail::join(stored.trigger, " + "));
  Json script{{"subject", subject},
              {"heading", {cat(verdict, subject, trigger, ". Exits 1 while the fault is there.")}}};
  Json request;
  options.executable = choose_python(options, package_of(subject));
  if (detail::same_name(stored.suite, Collectives::name)) {
    const auto call = scriptable_call(stored);
    for (const std::string& line : Collectives::describe(call)) script["heading"].push_back(line);
    script["processes"] = Collectives::world(call);
    request = script_request(call, "collective", plans_json(call, device, storage_values), script);
  } else {
    // A script for a GPU can be written without one.
    auto& host = hosts_[subject];
    if (!host)
      host = std::make_shared<const PythonHost>(
          subject, device == Device::cuda && detail::usable_gpus() > 0 ? device : Device::cpu, options);
    request = training_script_request<detail::EmbeddingPart>(stored, *host, device, script);
  }
  return worker_output(options.executable, "export", request);
}

}  // namespace stridecheck::program
