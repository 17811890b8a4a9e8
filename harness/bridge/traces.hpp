#pragma once

// What the oracles for training in Python share to trace a mismatch.

#include <algorithm>
#include <functional>
#include <optional>
#include <stridecheck/judge/locate.hpp>
#include <stridecheck/run/oracle.hpp>
#include <stridecheck/suites/training/case.hpp>
#include <stridecheck/suites/training/engine_spec.hpp>
#include <string>
#include <utility>

namespace stridecheck::program {

inline Json with_trace(Json request, const Json& settings) {
  request["trace"] = settings;
  return request;
}

/// The ranks' side of a trace. `request` is their usual one.
inline auto traced_ranks(const detail::AskRanks& ask_ranks, const std::string& request) {
  return [&ask_ranks, usual = Json::parse(request)](const Json& settings) {
    return ask_ranks(with_trace(usual, settings).dump());
  };
}

/// Compiled code calls no hooks, so its modules would seem not to run.
inline bool can_be_traced(const TrainingCase& drawn) { return !drawn.engine.contains("compile"); }

inline detail::TraceRules rules_of_training(const TrainingCase& drawn) {
  return {.mesh_of_step = [&drawn](int step) { return drawn.mesh_at(step - 1); }, .is_same_model = !drawn.mesh};
}

/// Whether the failure is in gradients that the trace has taken from an optimizer which may be right to get them. The
/// trace is then run again with the settings `without_optimizer()`.
inline bool blames_unusual_optimizer(const Outcome& failure, const detail::HostObservations& seen) {
  if (!failure.wrong_result || failure.wrong_result->kind != detail::WrongResult::Kind::gradient) return false;
  return std::ranges::any_of(seen, [](const detail::HostObservations::value_type& of_rank) {
    return of_rank && of_rank->notes.at("trace").at("has_unusual_optimizer").get<bool>();
  });
}

inline Json without_optimizer() { return {{"ignores_optimizer", true}}; }

/// An engine may show its gradients only when it is asked to, as DeepSpeed does. A run that asks tells a wrong
/// reduction from a wrong update. `run` gives the verdict on a case.
inline void tell_reduction_from_update(Location& location, TrainingCase drawn,
                                       const std::function<Outcome(const TrainingCase&)>& run) {
  constexpr const char* option = "read_gradients";
  const auto& options = drawn.subject.spec->options;
  if (location.phase != "reduction or update" || std::ranges::count(options, option, &EngineOption::name) == 0) return;
  drawn.engine[option] = true;
  try {
    const std::optional<detail::WrongResult> wrong = run(drawn).wrong_result;
    if (!wrong || wrong->step != location.step || wrong->name != location.name) return;
    if (wrong->kind == detail::WrongResult::Kind::gradient) location.phase = "reduction";
    if (wrong->follows_right_gradients) location.phase = "update";
  } catch (const Error&) {
    return;  // With this case's other options the engine cannot show them.
  }
}

/// The rank has noted a line of its engine for each of these phases.
inline void add_source(Location& location, const detail::HostObservations& seen) {
  const Json& notes = seen.at(static_cast<std::size_t>(location.rank)).value().notes;
  if (location.source.empty()) location.source = notes.at("trace").at("sources").value(location.phase, "");
}

}  // namespace stridecheck::program
