#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <stridecheck/search/result.hpp>
#include <stridecheck/search/sensitivity.hpp>
#include <stridecheck/support/json.hpp>
#include <stridecheck/version.hpp>
#include <utility>
#include <vector>

namespace stridecheck::detail {

inline Json target_json(const Target& target) {
  return {{"suite", target.suite},
          {"subject", target.subject},
          {"backend", target.backend},
          {"device", name(target.device)}};
}

inline Json cause_json(const Cause& cause) {
  return {{"title", cause.title},
          {"kind", cause.is_stated_limit ? "stated limit" : "defect"},
          {"why", cause.why},
          {"seen", cause.seen},
          {"fixed", cause.fixed},
          {"link", cause.link},
          {"workaround", cause.workaround}};
}

/// An error or a bound that is infinite becomes null.
inline Json location_json(const Location& location) {
  Json trace = Json::array();
  for (const TracePoint& point : location.trace) {
    const auto finite = [](double number) { return std::isfinite(number) ? Json(number) : Json(); };
    trace.push_back(
        {{"phase", point.phase}, {"name", point.name}, {"error", finite(point.error)}, {"bound", finite(point.bound)}});
  }
  return {{"step", location.step}, {"phase", location.phase},   {"kind", location.kind},       {"name", location.name},
          {"rank", location.rank}, {"source", location.source}, {"details", location.details}, {"trace", trace}};
}

inline Json finding_json(const Target& target, const Finding& finding) {
  const Outcome& outcome = finding.outcome;
  Json curves = Json::array();
  for (const Curve& curve : outcome.curves)
    curves.push_back({{"name", curve.name}, {"got", curve.got}, {"expected", curve.expected}});
  Json json = target_json(target);
  json.update({{"verdict", name(outcome.verdict)},
               {"curves", curves},
               {"signature", outcome.signature.empty() ? Json() : Json(outcome.signature)},
               {"cause", finding.cause ? Json(finding.cause->id) : Json()},
               {"explanation", finding.cause && !finding.cause->title.empty() ? cause_json(*finding.cause) : Json()},
               {"where", where_text(finding).empty() ? Json() : Json(where_text(finding))},
               {"location", finding.location ? location_json(*finding.location) : Json()},
               {"regression", finding.regression ? Json(*finding.regression) : Json()},
               {"under_baseline", finding.under_baseline},
               {"seconds", finding.seconds},
               {"history", finding.history},
               {"shrink_steps", finding.shrink_steps},
               {"operation", finding.operation},
               {"trigger", finding.trigger},
               {"known", finding.known},
               {"flaky", finding.flaky()},
               {"reruns", finding.reruns},
               {"recurrences", finding.recurrences},
               {"occurrences", finding.occurrences},
               {"shrunk", finding.shrunk},
               {"elements", finding.elements},
               {"world", finding.world},
               {"rank", outcome.rank},
               {"summary", outcome.summary},
               {"details", outcome.details},
               {"output", outcome.output},
               {"description", finding.description},
               {"case", finding.witness},
               {"case_file", finding.case_file},
               {"replay", finding.replay_command}});
  return json;
}

inline Json verdicts_json(const std::vector<Result>& results) {
  Json json;
  for (std::size_t i = 0; i < verdict_names.size(); ++i) {
    std::int64_t count = 0;
    for (const Result& result : results) count += result.count(static_cast<Verdict>(i));
    json[std::string(verdict_names[i])] = count;
  }
  return json;
}

inline Json grid_json(const Result& result) {
  Json json = Json::object();
  for (const auto& [operation, cells] : result.grid) {
    json[operation] = Json::object();
    for (const auto& [label, verdicts] : cells) {
      for (const auto& [verdict, count] : verdicts) json[operation][label][std::string(name(verdict))] = count;
    }
  }
  return json;
}

inline Json replays_json(const std::vector<Replay>& replays) {
  Json json = Json::array();
  for (const auto& [file, verdict, summary, seconds] : replays)
    json.push_back({{"case_file", file}, {"verdict", name(verdict)}, {"summary", summary}, {"seconds", seconds}});
  return json;
}

/// A figure is null where no error would have shown.
inline Json sensitivity_json(const Sensitivity& sensitivity) {
  Json json{{"sensitivity", Json::object()}, {"sensitivity_by_parameter", Json::object()}, {"unseen", Json::object()}};
  for (const auto& [dtype, by_parameter] : sensitivity) {
    const SensitivitySummary summary = summary_of(by_parameter);
    json["sensitivity"][dtype] = summary.worst > 0 ? Json(summary.worst) : Json();
    json["unseen"][dtype] = summary.unseen;
    for (const auto& [parameter, error] : by_parameter)
      json["sensitivity_by_parameter"][dtype][parameter] = error <= 1 ? Json(error) : Json();
  }
  return json;
}

inline Json profile_json(const Profile& profile) {
  Json json = Json::object();
  for (const auto& [activity, spent] : profile) json[activity] = {{"count", spent.count}, {"seconds", spent.seconds}};
  return json;
}

inline Json run_json(const Result& result) {
  Json json = target_json(result.target);
  json.update(sensitivity_json(result.sensitivity));
  json.update({{"world", result.world},
               {"placement", result.placement},
               {"seed", result.seed},
               {"jobs", result.jobs},
               {"profile", profile_json(result.profile)},
               {"not_replayed", result.not_replayed},
               {"handed_on", result.handed_on.size()},
               {"cases", result.cases()},
               {"compared", result.compared()},
               {"too_few_compared", shows_little(result)},
               {"min_cases", result.min_cases},
               {"required", result.required},
               {"exact_matches", result.exact_matches},
               {"updating_matches", result.updating_matches},
               {"exact_updating_matches", result.exact_updating_matches},
               {"steered", result.steered},
               {"unconfirmed", result.unconfirmed},
               {"repeats", result.repeats},
               {"versions", result.versions},
               {"replays", replays_json(result.replays)},
               {"saved", replays_json(result.saved)},
               {"notes", result.notes},
               {"workarounds", result.workarounds},
               {"excluded", result.excluded},
               {"warnings", result.warnings},
               {"seconds", result.seconds},
               {"verdicts", verdicts_json({result})},
               {"coverage", result.coverage},
               {"grid", grid_json(result)},
               {"refusals", result.refusals},
               {"always_refused", always_refused(result)},
               {"not_run", result.not_run},
               {"rejections", result.rejections},
               {"problem", result.problem},
               {"passed", result.passed()}});
  return json;
}

inline Json report_json(const std::vector<Result>& results) {
  Json runs = Json::array();
  Json findings = Json::array();
  Json fixed = Json::array();
  std::int64_t cases = 0;
  double seconds = 0;
  for (const Result& result : results) {
    runs.push_back(run_json(result));
    for (const Finding& finding : result.findings) findings.push_back(finding_json(result.target, finding));
    for (const Finding& finding : result.fixed) {
      fixed.push_back(target_json(result.target));
      fixed.back().update(
          {{"verdict", name(finding.outcome.verdict)}, {"operation", finding.operation}, {"trigger", finding.trigger}});
    }
    cases += result.cases();
    seconds += result.seconds;
  }
  return {{"format", file_format},
          {"version", version},
          {"seed", results.empty() ? 0 : results.front().seed},
          {"cases", cases},
          {"seconds", seconds},
          {"passed", !results.empty() && std::ranges::all_of(results, &Result::passed)},
          {"interrupted", std::ranges::any_of(results, &Result::interrupted)},
          {"verdicts", verdicts_json(results)},
          {"findings", std::move(findings)},
          {"fixed", std::move(fixed)},
          {"runs", std::move(runs)}};
}

}  // namespace stridecheck::detail
