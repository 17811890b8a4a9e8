#pragma once

// The text of a bug report for the subject's makers, in Markdown.

#include <sstream>
#include <stridecheck/report/finding_text.hpp>
#include <stridecheck/version.hpp>
#include <string>

#include "edition.hpp"

namespace stridecheck::program {

inline void write_got_and_expected(std::ostream& out, const Finding& finding) {
  const Outcome& outcome = finding.outcome;
  out << "## Got and expected\n\n"
      << (detail::is_silent(outcome.verdict)
              ? "No error is raised. The expected values are those of plain PyTorch on one device."
              : "The expected behaviour is that of plain PyTorch on one device.")
      << "\n\n````\n"
      << outcome.summary << '\n';
  if (!outcome.signature.empty()) out << "  " << outcome.signature << '\n';
  for (const std::string& line : outcome.details) out << "  " << line << '\n';
  if (finding.location) {
    out << "The first difference: " << detail::location_text(*finding.location) << '\n';
    for (const std::string& line : finding.location->details) out << "  " << line << '\n';
  }
  out << "````\n\n";
}

/// `replayed` has one finding.
inline std::string bug_report(const Result& replayed, const Machine& machine, const std::string& script) {
  const Finding& finding = replayed.findings.front();
  const std::string trigger = detail::join(finding.trigger, " + ");
  std::ostringstream out;
  out << "# " << replayed.target.subject << ": " << name(finding.outcome.verdict) << " in " << finding.operation
      << (trigger.empty() ? "" : ", with " + trigger) << "\n\n## Versions\n\n";
  if (replayed.versions.empty()) out << "- " << machine.torch_name << ' ' << machine.torch << '\n';
  if (!replayed.versions.empty()) out << "- " << replayed.notes.front() << '\n';
  if (replayed.target.device == Device::cuda) out << "- NCCL " << machine.nccl << '\n';
  out << "- " << replayed.placement << ", with " << replayed.target.backend << "\n- found by stridecheck " << version
      << "\n\n## Trigger\n\n"
      << (trigger.empty()
              ? "No single feature of the case is known to be needed."
              : "The fault goes away without any one of these: `" + detail::join(finding.trigger, "`, `") + "`.")
      << " The case:\n\n````\n"
      << detail::join(finding.description, "\n") << "\n````\n\n";
  write_got_and_expected(out, finding);
  if (finding.cause && !finding.cause->link.empty())
    out << "It may have been reported already: " << finding.cause->link << "\n\n";
  return detail::printable(out.str()) +
         "## Script\n\nIt starts its own ranks, and exits 1 while the fault is there.\n\n````python\n" + script +
         "````\n";
}

}  // namespace stridecheck::program
