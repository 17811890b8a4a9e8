#include "scripts.hpp"

#include <algorithm>
#include <cstddef>
#include <iomanip>
#include <map>
#include <stridecheck/layout/placed_tensor.hpp>
#include <stridecheck/run/suite_of.hpp>
#include <stridecheck/search/case_file.hpp>
#include <stridecheck/suites/collectives/source.hpp>
#include <stridecheck/suites/training/reported_loss.hpp>

#include "checks.hpp"
#include "operators.hpp"
#include "oracles.hpp"
#include "parallel.hpp"

namespace stridecheck::program {

namespace {

using detail::cat;
using detail::HostTensor;

/// It is rounded up to two digits, so that a script stays short.
Json tolerance_json(double bound) {
  const Json exact = number_json(bound);
  return exact.is_number_float() ? Json(std::stod(cat(std::setprecision(2), bound * 1.05))) : exact;
}

/// The judge's full bound, for each element. A complex element gets the sum of its parts' bounds.
Json tolerances_json(const detail::RightValues& right, bool is_complex) {
  const HostTensor bound = right.full_bound();
  Json list = Json::array();
  for (std::int64_t i = 0; i < bound.elements(); i += is_complex ? 2 : 1)
    list.push_back(tolerance_json(bound.number(i) + (is_complex ? bound.number(i + 1) : 0)));
  return list;
}

/// A script has one tolerance for each micro-batch's loss, which is the widest of any rank's.
void add_loss_tolerances(Json& tolerances, const TrainingCase& drawn, const detail::TrainingRequirements& right,
                         std::size_t step) {
  std::vector<double> widest(static_cast<std::size_t>(detail::window_at(drawn, static_cast<int>(step) - 1)));
  for (int share = 0; share < detail::data_size_at(drawn, static_cast<int>(step) - 1); ++share) {
    const std::vector<double> bounds = right.losses(step, static_cast<std::size_t>(share)).full_bound().numbers();
    for (std::size_t i = 0; i < widest.size(); ++i) widest[i] = std::max(widest[i], bounds[i]);
  }
  for (std::size_t i = 0; i < widest.size(); ++i)
    tolerances[cat("step ", step, " losses[", i, ']')] = Json::array({tolerance_json(widest[i])});
}

/// An engine may report one summary of a step's losses, and a script has the widest tolerance of any.
Json single_loss_tolerance(const TrainingCase& drawn, const detail::ModelOutline& model,
                           const detail::TrainingRequirements& right, std::size_t step) {
  double widest = 0;
  for (int share = 0; share < detail::data_size_at(drawn, static_cast<int>(step) - 1); ++share) {
    const detail::RightValues losses = right.losses(step, static_cast<std::size_t>(share));
    for (const detail::BoundedNumber& summary : detail::loss_summaries(losses, drawn.accumulation, model.loss_dtype))
      widest = std::max(widest, summary.bound);
  }
  return Json::array({tolerance_json(widest)});
}

void add_tolerances(Json& script, const HostPtr& host, const TrainingCase& drawn) {
  const detail::ReferenceRuns runs = python_reference(host, drawn);
  const detail::ModelOutline model = detail::outline_of_generated(drawn);
  const detail::TrainingRequirements right(drawn, model, runs);
  script["last_step"] = right.snapshots() - 1;
  Json& tolerances = script["tolerances"];
  for (std::size_t step = 1; step < right.snapshots(); ++step) {
    if (!model.exact_weights) add_loss_tolerances(tolerances, drawn, right, step);
    if (is_own_python(host->subject()))
      tolerances[cat("step ", step, " loss[0]")] = single_loss_tolerance(drawn, model, right, step);
    if (right.report(step).at("skipped") == false)
      tolerances[cat("step ", step, " gradient_norm[0]")] = tolerances_json(right.gradient_norm(step), false);
    for (std::size_t place = 0; place < model.parameters.size(); ++place) {
      const auto add = [&](const char* what, const detail::RightValues& values) {
        if (!values.full_bound) return;
        const bool has_two_parts = is_complex(model.parameters[place].dtype.value());
        tolerances[cat("step ", step, ' ', what, '[', place, ']')] = tolerances_json(values, has_two_parts);
      };
      add("gradients", right.gradient(step, place).right);
      add("weights", right.weight(step, place).right);
    }
  }
}

void add_tolerances(Json& script, const EmbeddingCase& drawn) {
  detail::reject_stray_ids(drawn);
  for (const auto& [result, bound] : detail::embedding_bounds(drawn))
    script["tolerances"][result] = Json::array({tolerance_json(bound)});
}

/// One tolerance serves a whole storage. The script's own result rounds once more, which at most doubles the bound.
void add_tolerances(Json& script, const CollectiveCase& own) {
  // The script computes the values itself, and the bounds need only the inputs.
  const auto no_values = [](const HostTensor& /*terms*/, ReduceOp /*op*/, bool /*rounds*/) {
    return detail::RightValues{};
  };
  std::map<std::string, double> largest;
  for (std::size_t index = 0; const detail::CollectiveReference& reference : detail::references_of(own, no_values)) {
    const CollectiveCase& call = reference.call();
    const std::string label = "storage of " + detail::call_label(own.sequence, index++);
    for (std::size_t rank = 0; rank < static_cast<std::size_t>(call.world); ++rank) {
      for (const auto& [buffer, before, after] : reference.of_rank(rank)) {
        for (const double bound : after ? after->bound.numbers() : std::vector<double>()) {
          double& widest = largest[label + detail::argument_text(call, buffer.slot)];
          if (std::isfinite(bound)) widest = std::max(widest, 2 * bound);
        }
      }
    }
  }
  for (const auto& [what, bound] : largest) script["tolerances"][what] = Json::array({tolerance_json(bound)});
}

/// The storage as numbers, up to its dense size and one guard more. Guards get a value that reads well.
Json storage_values(const detail::Buffer& buffer, const detail::StorageImage& image) {
  const Layout& layout = buffer.layout;
  const Dtype part = detail::part_dtype(image.dtype());
  const int parts = detail::part_count(image.dtype());
  const std::int64_t size = layout.offset + std::max(layout.required_span_size(), layout.size()) + 1;
  // A guard lies between 40 and 127, so that int8 holds it.
  const int guard = 40 + (10 * buffer.slot.rank + buffer.slot.index) % 88;
  Json values(static_cast<std::size_t>(size * parts), Json(guard));
  detail::for_each_element(layout, [&](std::int64_t index, std::int64_t position) {
    for (int i = 0; i < parts && buffer.filled.holds(index); ++i) {
      const std::uint64_t bits = detail::load_bits(
          image.bytes().data() + image.byte_index(position) + static_cast<std::ptrdiff_t>(i) * item_size(part), part);
      values[static_cast<std::size_t>(position * parts + i)] =
          is_floating(part) ? number_json(detail::decode(part, bits)) : Json(detail::decode_integer(part, bits));
    }
  });
  return values;
}

/// `add_its_tolerances` runs the reference, and throws `InvalidInput` for a case that the script must see rejected.
Json script_request(const detail::AnyCase& drawn, const char* kind, Json plan, Json script,
                    const std::function<void(Json&)>& add_its_tolerances) {
  const std::vector<std::string> description = drawn.describe();
  const Json lines = description;
  script["heading"].insert(script["heading"].begin() + 1, lines.begin(), lines.end());
  script["processes"] = drawn.world(0);
  script["tolerances"] = Json::object();
  script["rejection"] = "";
  try {
    add_its_tolerances(script);
  } catch (const InvalidInput& invalid) {
    script["rejection"] = invalid.what();
  }
  return {{"kind", kind}, {"plan", std::move(plan)}, {"script", std::move(script)}};
}

Json collective_request(const StoredCase& stored, Device device, Json script) {
  constexpr std::int64_t most_bytes = std::int64_t{64} << 20;
  const detail::CasePtr drawn =
      detail::naming_file(stored.origin, [&] { return detail::collectives_source({}, {})->parse(stored.content); });
  const auto& call = drawn->as<CollectiveCase>();
  if (call.timing != Timing{} || !call.settings.empty())
    throw Error(stored.origin + ": a script has no timing and no settings; remove them, or share the case file");
  if (detail::case_bytes(call) > most_bytes)
    throw Error(stored.origin + ": a script holds every value, so its tensors may take 64 MiB; make them smaller");
  return script_request(*drawn, "collective", plans_json(call, device, storage_values), std::move(script),
                        [&](Json& facts) { add_tolerances(facts, call); });
}

Json request_of_parts(const detail::AnyCase& drawn, const char* kind, const ScriptParts& parts, Json script) {
  return script_request(drawn, kind, parts.plan, std::move(script), [&](Json& facts) {
    for (const auto& item : parts.tolerances.items()) {
      for (const double bound : TensorValues::read({item.value(), item.key()}))
        facts["tolerances"][item.key()].push_back(tolerance_json(bound));
    }
    facts["slope_limits"] = parts.slope_limits;
  });
}

Json program_request(const StoredCase& stored, const HostPtr& host, Device device, Json script) {
  const Check check = python_operators_check(host);
  const detail::CasePtr drawn = detail::suite_of(check.suite, check.parts.properties(device)).read(stored);
  try {
    return request_of_parts(*drawn, "program", program_script(host, *drawn, device), std::move(script));
  } catch (const InvalidInput& invalid) {
    throw Error(cat(stored.origin, ": one device rejects the first step with ", invalid.what(), "; correct the case"));
  }
}

Json function_request(const StoredCase& stored, const HostPtr& host, Device device, Json script) {
  if (host->about()["signature"].is_null())
    throw Error(
        cat(stored.origin, ": ", host->subject(), " has no sharded function; pass the one that has to --subject"));
  const detail::CasePtr drawn = detail::suite_of("operators", {function_property(host)}).read(stored);
  const ScriptParts parts = function_script(host, *drawn, device, script);
  return request_of_parts(*drawn, "function", parts, std::move(script));
}

Json own_model_request(const OwnModelScript& parts, Json script) {
  script.update(parts.members);
  return script_request(*parts.drawn, "own model", parts.plan, std::move(script), [](Json& /*facts*/) {});
}

Json transformer_request(const StoredCase& stored, const HostPtr& host, Device device, Json script) {
  if (host->about()["parallel"].is_null())
    throw Error(cat(stored.origin, ": ", host->subject(), " is not in the suite parallel; choose a subject that is"));
  const detail::CasePtr drawn = detail::suite_of("parallel", {transformer_property(host)}).read(stored);
  return request_of_parts(*drawn, "transformer", transformer_script(host, *drawn, device), std::move(script));
}

Json training_request(const StoredCase& stored, const HostPtr& host, Device device, Json script) {
  const Check check = python_training_check(host, detail::lowercase(stored.suite));
  const detail::Suite suite = detail::suite_of(check.suite, check.parts.properties(device));
  const detail::CasePtr drawn = suite.read(stored);
  if (!suite.offers(drawn->operation(), drawn->world(0)))
    throw Error(
        cat(stored.origin, ": ", host->subject(), " has no ", drawn->operation(), "; choose a subject that has"));
  if (drawn->operation() == "train") {
    const auto& training = drawn->as<TrainingCase>();
    return script_request(*drawn, "train", plan_json(training, device), std::move(script),
                          [&](Json& facts) { add_tolerances(facts, host, training); });
  }
  const auto& embedding = drawn->as<EmbeddingCase>();
  return script_request(*drawn, "embedding", plan_json(embedding, device), std::move(script),
                        [&](Json& facts) { add_tolerances(facts, embedding); });
}

}  // namespace

std::string ScriptWriter::script(const StoredCase& stored, const std::string& subject, const PythonOptions& options,
                                 Device device, bool has_gpu) {
  const std::string verdict = stored.verdict ? cat(name(*stored.verdict), " on ") : "A case for ";
  const std::string trigger = stored.trigger.empty() ? "" : cat(", with ", detail::join(stored.trigger, " + "));
  Json script{{"subject", subject},
              {"heading", Json::array({cat(verdict, subject, trigger, ". Exits 1 while the fault is there.")})}};
  const auto written = [&](const Json& request) { return worker_output(options.executable, "export", request); };
  const std::string suite = detail::lowercase(stored.suite);
  if (suite == "collectives" && !is_own_python(subject)) return written(collective_request(stored, device, script));
  HostPtr& host = hosts_[{subject, options.model}];
  if (!host) host = std::make_shared<const PythonHost>(subject, has_gpu ? device : Device::cpu, options);
  script["versions"] = host->about()["versions"];
  script["heading"].push_back("Exported with " + host->about()["notes"].at(0).get<std::string>());
  if (suite == "collectives") return written(collective_request(stored, device, script));
  if (suite == "model") return written(own_model_request(own_model_script(host, options, stored, device), script));
  if (suite == "parallel") return written(transformer_request(stored, host, device, script));
  if (suite != "operators") return written(training_request(stored, host, device, script));
  return written(
      (stored.content.contains("function") ? function_request : program_request)(stored, host, device, script));
}

}  // namespace stridecheck::program
