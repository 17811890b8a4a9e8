#pragma once

#include <stridecheck/catch2.hpp>
#include <stridecheck/check.hpp>
#include <stridecheck/support/files.hpp>

#include "../core/scratch_folder.hpp"

namespace stridecheck::testing {

using Checker = Result (*)(const Options&);

/// Runs the ordinary generators, and demands that every finding has the verdict and that the first replays.
inline Finding catch_fault(Checker check, Verdict verdict, Options options = {}) {
  const ScratchFolder folder;
  options.device = options.device.value_or(Device::cpu);
  options.cases = options.cases.value_or(150);
  options.seed = 1;
  options.out = folder.path();
  options.quiet = true;
  const Result result = check(options);
  CAPTURE(result);
  REQUIRE(result.problem.empty());
  REQUIRE_FALSE(result.findings.empty());
  CHECK(result.cases() == options.cases);
  CHECK_FALSE(result.passed());
  for (const Finding& finding : result.findings) CHECK(name(finding.outcome.verdict) == name(verdict));
  options.replay = {result.findings[0].case_file};
  CHECK(check(options).count(verdict) == 1);
  return result.findings[0];
}

}  // namespace stridecheck::testing
