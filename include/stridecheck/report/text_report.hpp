#pragma once

// The full report of one suite, which `--verbose` asks for.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iomanip>
#include <map>
#include <ostream>
#include <sstream>
#include <stridecheck/report/finding_text.hpp>
#include <stridecheck/report/summary_text.hpp>
#include <stridecheck/search/result.hpp>
#include <stridecheck/search/sensitivity.hpp>
#include <stridecheck/support/text.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace stridecheck::detail {

/// A label, then the items wrapped under one another.
inline void write_row(std::ostream& out, std::string_view label, const std::vector<std::string>& items) {
  constexpr std::size_t indent = 14;
  constexpr std::size_t width = 100;
  if (items.empty()) return;
  std::string line = cat("  ", std::left, std::setw(indent - 3), label, ' ');
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (i > 0 && line.size() + 1 + items[i].size() > width) {
      out << line << '\n';
      line.assign(indent, ' ');
    } else if (i > 0) {
      line += ' ';
    }
    line += items[i] + (i + 1 < items.size() ? "," : "");
  }
  out << line << '\n';
}

inline void write_known(std::ostream& out, const Result& result) {
  // Among hundreds of operators, one cause would fill a row for each of those that it shows in.
  const bool goes_by_cause = result.target.suite == "operators";
  std::map<std::string, std::vector<std::string>> rows;
  for (const Finding& finding : result.findings) {
    if (!finding.known) continue;
    if (goes_by_cause && finding.cause) {
      std::vector<std::string>& operations = rows[finding.cause->id + " in"];
      if (!contains(operations, finding.operation)) operations.push_back(finding.operation);
      continue;
    }
    const std::string trigger = finding.trigger.empty() ? "any case" : join(finding.trigger, " + ");
    rows[finding.operation].push_back(
        cat(trigger, " (", name(finding.outcome.verdict), finding.flaky() ? ", flaky)" : ")"));
  }
  if (!rows.empty()) out << "\nKnown faults that are still there:\n";
  for (const auto& [label, items] : rows) write_row(out, label, items);
  if (!result.fixed.empty()) out << "\nKnown faults that are fixed, or absent from this version:\n";
  for (const Finding& finding : result.fixed) out << "  " << headline(finding) << '\n';
}

inline void write_coverage(std::ostream& out, const Result& result) {
  std::map<std::string, std::vector<std::string>> topics;
  for (const auto& [label, count] : result.coverage) {
    const std::size_t slash = label.find('/');
    topics[slash == std::string::npos ? "other" : label.substr(0, slash)].push_back(
        cat(label.substr(slash + 1), ' ', count));
  }
  if (!topics.empty()) out << "\nCovered, in compared cases:\n";
  for (const auto& [topic, items] : topics) write_row(out, topic, items);
  const auto write_reasons = [&](const char* heading, const std::map<std::string, std::int64_t>& reasons) {
    if (!reasons.empty()) out << '\n' << heading << '\n';
    for (const auto& [reason, count] : reasons) out << std::right << std::setw(8) << count << "  " << reason << '\n';
  };
  write_reasons("Refused, as the subject's contract allows:", result.refusals);
  write_row(out, "always", always_refused(result));
  write_reasons("Inconclusive:", result.not_run);
}

/// The commonest few: the report for a script has them all.
inline void write_rejections(std::ostream& out, const Result& result) {
  constexpr std::size_t most = 4;
  std::vector<std::pair<std::string, std::int64_t>> reasons(result.rejections.begin(), result.rejections.end());
  std::ranges::sort(reasons, {}, [](const auto& reason) { return std::pair(-reason.second, reason.first); });
  const std::size_t shown = result.replayed ? reasons.size() : std::min(most, reasons.size());
  if (shown > 0) out << "\nInvalid input, which the subject rejected too:\n";
  for (std::size_t i = 0; i < shown; ++i)
    out << std::right << std::setw(8) << reasons[i].second << "  " << reasons[i].first << '\n';
  if (shown < reasons.size()) out << "          and " << counted(reasons.size() - shown, "other reason") << '\n';
}

inline void write_excluded(std::ostream& out, const Result& result) {
  if (!result.excluded.empty()) out << "\nLeft out, by what the subject declares:\n";
  for (const std::string& line : result.excluded) out << "  " << line << '\n';
}

inline void write_sensitivity(std::ostream& out, const Result& result) {
  if (!result.sensitivity.empty())
    out << "\nSensitivity, as the smallest error in one parameter's gradient that would have shown:\n";
  for (const auto& [dtype, by_parameter] : result.sensitivity) {
    const SensitivitySummary summary = summary_of(by_parameter);
    const std::string worst = cat(summary.worst * 100, "% or less, with the worst in ", summary.worst_parameter);
    write_row(out, dtype, {summary.worst > 0 ? worst : "none would have, in any parameter"});
    if (summary.worst == 0) continue;
    std::vector<std::string> unseen;
    for (const std::string& parameter : summary.unseen) {
      const double error = by_parameter.at(parameter);
      unseen.push_back(error <= 1 ? cat(parameter, " (", error * 100, "%)") : parameter + " (none)");
    }
    write_row(out, cat("  unseen at ", largest_seen_error * 100, "%:"), unseen);
  }
}

/// Whether a result's count of compared cases is judged at its own end, or later with the rest of the run.
enum class CountJudged : std::uint8_t { here, with_whole_run };

inline std::string conclusion(const Result& result, CountJudged judged) {
  if (!result.problem.empty()) return "STOPPED: " + result.problem;
  if (result.new_findings() > 0)
    return "FAILED: " + counted(result.new_findings(), result.replayed ? "case" : "new finding");
  if (!result.handed_on.empty()) return "UNDECIDED: the next suite tells whether those failures are new";
  if (result.interrupted) return "INTERRUPTED: no new finding so far";
  if (judged == CountJudged::here && !result.compared_enough()) return shortfall_text(result);
  if (shows_little(result))
    return cat("TOO FEW CASES: ", tally_text({result.cases(), result.compared()}), ", so this suite has shown little");
  return result.findings.empty() ? "PASSED" : cat("PASSED: no new finding, ", result.findings.size(), " known");
}

inline void write_totals(std::ostream& out, const Result& result, CountJudged judged) {
  if (result.updating_matches > 0) {
    out << "\nOf " << counted(result.updating_matches, "matching case") << " with a non-zero update, "
        << 100 * result.exact_updating_matches / result.updating_matches << "% were compared bit for bit.\n";
  }
  if (!result.saved.empty()) {
    out << '\n'
        << counted(result.saved.size(), "saved failure") << " went first, and "
        << std::ranges::count(result.saved, Verdict::match, &Replay::verdict) << " now pass.\n";
  }
  if (result.repeats > 0)
    out << '\n' << counted(result.repeats, "case") << " showed faults that an earlier suite lists.\n";
  if (!result.handed_on.empty())
    out << "\nThe time ran out for " << counted(result.handed_on.size(), "failure")
        << ", which the next suite takes over.\n";
  if (!result.not_replayed.empty() && result.problem.empty() && !result.interrupted)
    out << "\nThere was no time to replay " << counted(result.not_replayed.size(), "known case") << ", and no need.\n";
  if (result.unconfirmed > 0)
    out << '\n' << counted(result.unconfirmed, "failure") << " did not recur in fresh ranks.\n";
  if (!result.warnings.empty()) out << '\n';
  for (const std::string& warning : result.warnings) out << "WARNING: " << warning << '\n';
  std::vector<std::string> counts;
  for (const auto& [verdict, count] : result.verdicts) {
    counts.push_back(
        cat(count, ' ', name(verdict), verdict == Verdict::match ? cat(" (", result.exact_matches, " exactly)") : ""));
  }
  out << '\n'
      << counted(result.cases(), "case") << " in " << seconds_text(result.seconds)
      << (result.interrupted ? ", then interrupted" : "") << (counts.empty() ? "" : ": ") << join(counts) << '\n'
      << conclusion(result, judged) << '\n';
}

inline std::string report_text(const Result& result, CountJudged judged = CountJudged::here) {
  std::ostringstream out;
  const Target& target = result.target;
  out << "== " << target.suite << " on " << target.subject << " (" << target.backend << ')';
  if (!result.replayed) out << ", seed " << result.seed;
  out << '\n' << result.placement << (result.jobs > 1 ? cat("; ", result.jobs, " such groups at once") : "") << '\n';
  for (const std::string& note : result.notes) out << note << '\n';
  for (const std::string& workaround : result.workarounds) out << "workaround: " << workaround << '\n';
  write_new_findings(out, {&result, 1});
  write_known(out, result);
  if (!result.replayed) write_coverage(out, result);
  write_rejections(out, result);
  if (!result.replayed) write_excluded(out, result);
  write_sensitivity(out, result);
  write_totals(out, result, judged);
  return printable(out.str());
}

}  // namespace stridecheck::detail
