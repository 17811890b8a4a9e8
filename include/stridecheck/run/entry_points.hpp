#pragma once

// Defines what run/check.hpp declares.

#include <iostream>
#include <stridecheck/ranks/entry.hpp>
#include <stridecheck/report/json_report.hpp>
#include <stridecheck/report/text_report.hpp>
#include <stridecheck/run/check.hpp>
#include <stridecheck/run/run_check.hpp>
#include <stridecheck/run/suite_of.hpp>
#include <stridecheck/run/test_inputs.hpp>
#include <string>
#include <vector>

namespace stridecheck {

// NOLINTBEGIN(misc-definitions-in-headers): see support/entry_point.hpp

STRIDECHECK_ENTRY_POINT Result run_check(const Check& check, const RunInputs& inputs) {
  return detail::CheckRun(check, inputs).run();
}

STRIDECHECK_ENTRY_POINT Result run_check(const Check& check, const Options& options) {
  const detail::InterruptGuard interrupts;
  Result result =
      run_check(check, detail::read_test_inputs(detail::with_environment(options), check.suite, check.subject));
  // The guard is about to deliver the signal, so the caller may never see the result.
  if (result.interrupted) std::cerr << result << std::flush;
  // A test that passes does not print its result, so these would go unseen.
  for (const std::string& warning : result.warnings) std::cerr << "stridecheck: WARNING: " << warning << '\n';
  return result;
}

STRIDECHECK_ENTRY_POINT void require_readable(const Check& check, const StoredCase& stored) {
  try {
    static_cast<void>(detail::suite_of(check.suite, check.parts.properties(Device::cpu)).read(stored));
  } catch (const detail::BeyondSubject&) {
    return;  // Another subject may have what this one lacks.
  }
}

STRIDECHECK_ENTRY_POINT void serve_ranks_if_asked() { detail::take_role(); }

STRIDECHECK_ENTRY_POINT StoredCase read_case_file(const std::filesystem::path& path) {
  return detail::stored_case_in(path);
}

STRIDECHECK_ENTRY_POINT KnownList read_known_list(const std::filesystem::path& path) {
  return detail::known_list_in(path);
}

STRIDECHECK_ENTRY_POINT KnownList parse_known_list(std::string_view text, const std::string& name) {
  return detail::known_list_from(text, name);
}

STRIDECHECK_ENTRY_POINT int accept_findings(const std::filesystem::path& path, const std::vector<Result>& results) {
  return detail::add_to_known_list(path, results);
}

STRIDECHECK_ENTRY_POINT std::ostream& operator<<(std::ostream& stream, const Result& result) {
  if (result.verbose) return stream << detail::report_text(result);
  return stream << detail::summary_text({&result, 1}, "set STRIDECHECK_VERBOSE=1");
}

STRIDECHECK_ENTRY_POINT Json json_report(const std::vector<Result>& results) { return detail::report_json(results); }

// NOLINTEND(misc-definitions-in-headers)

}  // namespace stridecheck
