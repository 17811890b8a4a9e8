#include "operators.hpp"

#include <memory>
#include <optional>
#include <stridecheck/suites/operators/function_oracle.hpp>
#include <stridecheck/suites/operators/program_judge.hpp>
#include <string>
#include <utility>

namespace stridecheck::program {

namespace {

using detail::OperatorTable;
using detail::Program;
using detail::ProgramReference;
using detail::ProgramSource;

Json program_plan(const Program& program, const OperatorTable& table, Device device) {
  Json inputs = Json::array();
  for (const PlacedTensor& input : program.inputs)
    inputs.push_back(detail::placed_plan(input, program.mesh, program.gradient && detail::gets_gradient(input)));
  Json steps = Json::array();
  for (const detail::ProgramStep& step : program.steps) {
    steps.push_back({{"operator", step.name},
                     {"arguments", step.arguments},
                     {"options", step.options},
                     {"rounds", table.family_of(step.name)->effect == detail::Effect::rounds},
                     {"goes_backward", program.gradient.has_value()}});
  }
  const detail::OutputGradient gradient = program.gradient.value_or(detail::OutputGradient{});
  return {{"device", name(device)},
          {"mesh", detail::mesh_plan(program.mesh)},
          {"inputs", inputs},
          {"steps", steps},
          {"gradient_placements", detail::write_value(gradient.placements)},
          {"has_transposed_gradient", gradient.transposed}};
}

/// A program with its reference. Its request leaves out what one device rejects.
struct Rehearsal {
  Json request;
  std::shared_ptr<const ProgramReference> reference;
};

/// A GPU rejects some input by an assertion in a kernel, which ends the process. Nothing is then known of any step.
detail::HostObservation run_on_one_device(const HostPtr& host, const Json& request) {
  try {
    return host->ask_reference(request);
  } catch (const Error& error) {
    if (!detail::contains_text(error.what(), "device-side assert")) throw;
    return {.notes = {{"steps", 0}, {"rejection", "a kernel's assertion failed"}}};
  }
}

/// Throws `InvalidInput` if one device rejects the first step.
Rehearsal rehearse(const HostPtr& host, const Program& program, const OperatorTable& table, Device device) {
  Json request{{"kind", "program"}, {"plan", program_plan(program, table, host->device())}};
  detail::HostObservation plain = run_on_one_device(host, request);
  const auto step_count = plain.notes.at("steps").get<std::size_t>();
  if (step_count == 0 && plain.notes.contains("rejection"))
    throw InvalidInput(plain.notes["rejection"].get<std::string>());
  Json& steps = request["plan"]["steps"];
  steps.erase(steps.begin() + static_cast<std::ptrdiff_t>(step_count), steps.end());
  for (std::size_t step = 0; step < step_count; ++step)
    steps[step]["goes_backward"] = plain.notes["went_backward"][step];
  const auto with_noise = [host, request, step_count, inputs = program.inputs](double roundoff) {
    const auto ask = [&](const Json& noisy) { return run_on_one_device(host, noisy); };
    detail::NoisyRuns runs = detail::runs_with_noisy_inputs(ask, request, inputs, roundoff);
    if (step_count > 1) runs.in_results = detail::runs_with_noise(ask, request, "results", roundoff);
    return runs;
  };
  const auto reference = std::make_shared<const ProgramReference>(program, table, std::move(plain), with_noise);
  request["plan"]["device"] = name(device);
  return {std::move(request), reference};
}

class PythonProgramOracle final : public detail::Oracle {
 public:
  PythonProgramOracle(HostPtr host, std::shared_ptr<const ProgramSource> source)
      : host_(std::move(host)), source_(std::move(source)) {}

  [[nodiscard]] std::optional<detail::Question> question_after_reference(
      const detail::AnyCase& drawn, const detail::Setting& setting) const override {
    const auto& program = drawn.as<Program>();
    const Rehearsal rehearsal = rehearse(host_, program, source_->table(), setting.device);
    return detail::Question{rehearsal.request.dump(),
                            [&program, reference = rehearsal.reference](const detail::HostObservations& seen) {
                              return detail::ProgramJudge(program, *reference, seen).outcome();
                            }};
  }

 private:
  HostPtr host_;
  std::shared_ptr<const ProgramSource> source_;
};

ShardedSignature read_signature(const detail::Field& field) {
  for (const char* side : {"inputs", "outputs"}) {
    for (const detail::Field& tensor : field.at(side).items()) {
      for (const char* key : {"placements", "gradient"}) detail::require_kinds(tensor.find(key));
    }
  }
  return detail::read_value<ShardedSignature>(field);
}

detail::AskReference one_device_of(const HostPtr& host) {
  return [host](Json request) {
    request["module"] = host->subject().substr(host->subject().find(':') + 1);
    return host->ask_reference(request);
  };
}

/// A complex element gets the sum of its parts' bounds.
void add_tolerance(Json& tolerances, const std::string& name, const detail::RightValues& right) {
  if (!right.full_bound) return;
  const std::vector<double> bounds = right.full_bound().numbers();
  const auto parts = static_cast<std::size_t>(detail::part_count(right.value.dtype()));
  TensorValues by_element(bounds.size() / parts);
  for (std::size_t number = 0; number < bounds.size(); ++number) by_element[number / parts] += bounds[number];
  if (!by_element.empty()) tolerances[name] = by_element;
}

}  // namespace

detail::AnyProperty program_property(const HostPtr& host) {
  const auto source = std::make_shared<const ProgramSource>(host->about()["operators"]);
  return {{source, [turns = source->turns()](int /*world*/) { return turns; }},
          std::make_shared<const PythonProgramOracle>(host, source)};
}

detail::AnyProperty function_property(const HostPtr& host) {
  return detail::function_property(read_signature({host->about()["signature"], "SIGNATURE"}), one_device_of(host),
                                   [](const Json& request) { return request.dump(); });
}

detail::AnyProperty program_reader() {
  return {{std::make_shared<const ProgramSource>(Json::object()), nullptr}, nullptr};
}

ScriptParts program_script(const HostPtr& host, const detail::AnyCase& drawn, Device device) {
  const Rehearsal rehearsal = rehearse(host, drawn.as<Program>(), OperatorTable(host->about()["operators"]), device);
  Json tolerances = Json::object();
  for (const auto& [name, value] : rehearsal.reference->plain().tensors)
    add_tolerance(tolerances, name, rehearsal.reference->right_values(name));
  return {rehearsal.request["plan"], tolerances};
}

ScriptParts function_script(const HostPtr& host, const detail::AnyCase& drawn, Device device, Json& script) {
  const detail::FunctionReference reference(one_device_of(host), drawn.as<detail::FunctionCase>(), host->device());
  ScriptParts parts{reference.request()["plan"], Json::object()};
  parts.plan["device"] = name(device);
  for (const detail::Requirement& required : reference.requirements()) {
    add_tolerance(parts.tolerances, required.name, required.right);
    script["placements"][required.name] = detail::placements_json(required.placements);
  }
  return parts;
}

}  // namespace stridecheck::program
