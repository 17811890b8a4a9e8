#include "baseline.hpp"

#include <algorithm>
#include <stridecheck/report/finding_text.hpp>
#include <stridecheck/run/time_plan.hpp>
#include <stridecheck/support/interrupt.hpp>
#include <stridecheck/support/time_limit.hpp>

namespace stridecheck::program {
namespace {

struct FindingOfRun {
  Finding* finding;
  const Target* target;
};

/// New findings go first, since they are the ones that fail the run.
std::vector<FindingOfRun> in_order_of_replay(std::vector<Result>& results) {
  std::vector<FindingOfRun> ordered;
  std::vector<FindingOfRun> known;
  for (Result& result : results) {
    for (Finding& finding : result.findings) (finding.known ? known : ordered).push_back({&finding, &result.target});
  }
  ordered.insert(ordered.end(), known.begin(), known.end());
  return ordered;
}

}  // namespace

void Baseline::prepare(const Check& check, const RunInputs& inputs, Device device) {
  if (!check.parts.foreign) {
    throw Error(detail::cat("--baseline changes the Python, and ", check.subject,
                            " runs in C++ here; choose a subject in Python, or use the command of the Python package"));
  }
  PythonOptions python = read_cases(arguments_).second;
  if (!inputs.replay.empty()) python = with_model_type(python, model_type_of(inputs.replay.front()));
  python.executable = arguments_.baseline;
  python.option_of_executable = "--baseline";
  python.quiet = true;
  try {
    Catalogue& catalogue = catalogues_.try_emplace(python.model, python).first->second;
    // An older release may lack one of the subject's suites, so none is asked for by name.
    for (const Check& there : catalogue.select({}, {check.subject}, device))
      checks_.emplace(std::tuple(there.suite, there.subject, device), there);
  } catch (const Error& error) {
    throw Error(detail::cat("under --baseline ", arguments_.baseline, ": ", error.what()));
  }
}

double Baseline::seconds_kept_back(double seconds_of_run) {
  constexpr double most_seconds = 120;
  return std::min(seconds_of_run / 5, most_seconds);
}

void Baseline::mark(std::vector<Result>& results, EndOfTime end) const {
  int left_over = 0;
  for (const auto& [finding, target] : in_order_of_replay(results)) {
    if (detail::InterruptGuard::interrupted()) break;
    if (mark_in_time(*finding, *target, end)) continue;
    finding->under_baseline = "the time ran out before it was replayed there";
    ++left_over;
  }
  if (detail::InterruptGuard::interrupted()) results.back().interrupted = true;
  if (left_over == 0) return;
  results.back().warnings.push_back(
      detail::cat("the time ran out with ", detail::counted(left_over, "finding"),
                  " not replayed under the baseline, so a regression may be unmarked. Give the run more time, or pass "
                  "the case files to `stridecheck replay` with --baseline"));
}

bool Baseline::mark_in_time(Finding& finding, const Target& target, EndOfTime end) const {
  const detail::TimeLimit limit(detail::cut_off_on(target.device, end.until, end.cut_off));
  if (detail::TimeLimit::seconds_left() < 0) return false;
  try {
    mark(finding, target);
  } catch (const Error& error) {
    finding.under_baseline = "the case cannot run there: " + detail::first_line(error.what());
  } catch (const detail::OutOfTime&) {
    return false;
  }
  return true;
}

void Baseline::mark(Finding& finding, const Target& target) const {
  const auto check = checks_.find({target.suite, target.subject, target.device});
  if (check == checks_.end()) throw Error(detail::cat("the subject lacks the suite ", target.suite));
  RunInputs inputs{.options = {.device = target.device,
                               .strict = arguments_.options.strict,
                               .deadline = arguments_.options.deadline,
                               .quiet = true},
                   .locates_findings = false};
  StoredCase& stored = inputs.replay.emplace_back();
  stored.origin = "the case";
  stored.suite = target.suite;
  stored.world = finding.world;
  stored.flaky = finding.flaky();
  stored.content = finding.witness;
  stored.history = finding.history;
  const Result there = run_check(check->second, inputs);
  if (!there.problem.empty()) throw Error(there.problem);
  if (there.replays.empty()) return;
  const Replay& replay = there.replays.front();
  if (!there.findings.empty()) {
    finding.regression = false;
    finding.under_baseline = detail::cat("it fails there too, as ", name(replay.verdict), ": ", replay.summary);
  } else if (replay.verdict == Verdict::inconclusive) {
    finding.under_baseline = "it is inconclusive there";
  } else if (replay.verdict == Verdict::invalid && finding.outcome.verdict != Verdict::accepted) {
    finding.under_baseline = "one device rejects it there, so nothing was compared";
  } else {
    finding.regression = true;
    finding.under_baseline = replay.verdict == Verdict::match
                                 ? "it passes there, so this is a regression"
                                 : detail::cat("it is ", name(replay.verdict), " there, so this is a regression");
  }
}

}  // namespace stridecheck::program
