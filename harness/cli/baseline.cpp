#include "baseline.hpp"

#include <stridecheck/report/finding_text.hpp>
#include <stridecheck/support/interrupt.hpp>

namespace stridecheck::program {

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
    checks_.emplace(std::tuple(check.suite, check.subject, device),
                    catalogue.select({check.suite}, {check.subject}, device).front());
  } catch (const Error& error) {
    throw Error(detail::cat("under --baseline ", arguments_.baseline, ": ", error.what()));
  }
}

void Baseline::mark(Result& result) {
  for (Finding& finding : result.findings) {
    if (detail::InterruptGuard::interrupted()) return;
    try {
      mark(finding, result.target);
    } catch (const Error& error) {
      finding.under_baseline = "the case cannot run there: " + detail::first_line(error.what());
    }
  }
}

void Baseline::mark(Finding& finding, const Target& target) const {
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
  const Result there = run_check(checks_.at({target.suite, target.subject, target.device}), inputs);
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
