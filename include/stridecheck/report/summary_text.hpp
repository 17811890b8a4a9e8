#pragma once

// The short report: the findings, a line for each suite, what a pass is worth, and last the verdict.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iomanip>
#include <optional>
#include <ostream>
#include <set>
#include <span>
#include <sstream>
#include <stridecheck/report/finding_text.hpp>
#include <stridecheck/search/sensitivity.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace stridecheck::detail {

inline std::string tally_text(const Tally& tally) {
  return cat("only ", tally.compared, " of ", counted(tally.cases, "case"), " could be compared");
}

/// Says why a result that has not compared enough does not pass.
inline std::string shortfall_text(const Result& result) {
  const WholeRun run = whole_run_of(result);
  const char* remedy = ". Run more cases, or see what was refused";
  if (run.compared < result.min_cases) {
    return cat("NOT PASSED: the run compared ", counted(run.compared, "case"), ", and must compare ", result.min_cases,
               remedy);
  }
  for (const std::string& operation : result.required) {
    if (!run.operations.contains(operation))
      return cat("NOT PASSED: ", operation, " is required of ", result.target.subject,
                 ", and no case of it was compared", remedy);
  }
  return cat("NOT PASSED: ", tally_text(run.of_subject), " on ", result.target.subject,
             ", and it takes half and at least one", remedy);
}

inline std::string suite_title(const Result& result) { return cat(result.target.suite, " on ", result.target.subject); }

inline std::string suite_counts(const Result& result) {
  std::vector<std::string> parts{
      cat(result.compared(), " of ", counted(result.cases(), "case"), " compared in ", seconds_text(result.seconds))};
  const auto add = [&](std::int64_t count, const char* noun) {
    if (count > 0) parts.push_back(counted(count, noun));
  };
  add(result.new_findings(), result.replayed ? "failure" : "new finding");
  add(std::ssize(result.findings) - result.new_findings(), "known finding");
  if (!result.fixed.empty()) parts.push_back(cat(result.fixed.size(), " no longer there"));
  if (!result.problem.empty()) parts.emplace_back("stopped");
  return join(parts);
}

inline void write_suite_lines(std::ostream& out, std::span<const Result> results) {
  std::size_t width = 0;
  for (const Result& result : results) width = std::max(width, suite_title(result).size());
  for (const Result& result : results)
    out << std::left << std::setw(static_cast<int>(width) + 2) << suite_title(result) << suite_counts(result) << '\n';
}

/// Every suite of a subject has the same notes, and a person needs them once.
inline void write_setting(std::ostream& out, std::span<const Result> results) {
  std::vector<std::string> lines;
  const auto add = [&](const std::string& line) {
    if (!contains(lines, line)) lines.push_back(line);
  };
  for (const Result& result : results) {
    if (result.placement.empty()) continue;
    add(cat(result.placement, result.replayed ? "" : cat("; seed ", result.seed)));
    // A case file that is invalid passes, so its writer must hear why nothing was compared.
    for (const auto& [reason, count] : result.rejections) {
      if (result.replayed) add("invalid input, which the subject rejected too: " + reason);
    }
    for (const std::string& note : result.notes) {
      if (!note.starts_with("warning: ")) add(note);
    }
  }
  for (const std::string& line : lines) out << line << '\n';
}

/// A parameter's figure is the best of any of the subject's suites, since one failing case is enough for a finding.
inline std::string sensitivity_text(std::span<const Result> results, const std::string& subject) {
  Sensitivity best;
  for (const Result& result : results) {
    if (result.target.subject != subject) continue;
    for (const auto& [dtype, by_parameter] : result.sensitivity) {
      for (const auto& [parameter, error] : by_parameter) {
        double& least = best[dtype].try_emplace(parameter, error).first->second;
        least = std::min(least, error);
      }
    }
  }
  std::vector<std::string> parts;
  for (const auto& [dtype, by_parameter] : best) {
    const SensitivitySummary summary = summary_of(by_parameter);
    const auto blind = std::ranges::count_if(by_parameter, [](const auto& figure) { return figure.second > 1; });
    const std::string figure = summary.worst > 0 ? cat(summary.worst * 100, "% in ", dtype) : "nothing in " + dtype;
    parts.push_back(blind > 0 && summary.worst > 0 ? cat(figure, " (none in ", counted(blind, "parameter"), ')')
                                                   : figure);
  }
  return join(parts);
}

inline void write_worth(std::ostream& out, std::span<const Result> results, std::string_view way_to_more) {
  std::set<std::string> subjects;
  std::set<std::string> excluded;
  std::set<std::string> workarounds;
  std::int64_t refused = 0;
  for (const Result& result : results) {
    subjects.insert(result.target.subject);
    if (!result.replayed) excluded.insert(result.excluded.begin(), result.excluded.end());
    workarounds.insert(result.workarounds.begin(), result.workarounds.end());
    refused += result.count(Verdict::refused);
  }
  for (const std::string& subject : subjects) {
    if (const std::string figures = sensitivity_text(results, subject); !figures.empty())
      out << "Smallest error of one gradient that would have shown on " << subject << ": " << figures << '\n';
  }
  std::vector<std::string> limits;
  if (!excluded.empty()) limits.push_back(counted(excluded.size(), "feature") + " left out");
  if (refused > 0) limits.push_back(counted(refused, "case") + " refused");
  if (!workarounds.empty()) limits.push_back(counted(workarounds.size(), "workaround"));
  out << join(limits) << (limits.empty() ? "" : ". ") << "For the details, " << way_to_more << ".\n";
}

inline void write_warnings(std::ostream& out, std::span<const Result> results) {
  std::set<std::string> warnings;
  std::vector<std::string> short_suites;
  for (const Result& result : results) {
    warnings.insert(result.warnings.begin(), result.warnings.end());
    for (const auto& [reason, count] : result.not_run) {
      if (shows_little(result)) warnings.insert(reason);
    }
    if (result.problem.empty() && !result.interrupted && shows_little(result))
      short_suites.push_back(suite_title(result));
  }
  for (const std::string& warning : warnings) out << "WARNING: " << warning << '\n';
  if (!short_suites.empty()) out << "WARNING: too few cases were compared in " << join(short_suites) << '\n';
}

/// A long report may have scrolled away, so its first faults are named again beside the verdict.
inline void write_first_faults(std::ostream& out, std::span<const Result> results) {
  constexpr std::size_t most = 3;
  std::vector<Fault> faults;
  for (const bool is_regression : {true, false}) {
    for (const Fault& fault : new_faults(results)) {
      const auto is_marked = [](const Finding* finding) { return finding->regression == true; };
      if (std::ranges::any_of(fault.variants, is_marked) == is_regression) faults.push_back(fault);
    }
  }
  for (std::size_t number = 0; number < std::min(most, faults.size()); ++number) {
    const Finding& first = *faults[number].variants.front();
    out << "  " << number + 1 << ". " << headline(first) << subject_text(faults[number], results) << '\n';
    const std::string where = where_text(first);
    std::string gist = where.empty() ? first.outcome.summary : "where: " + where;
    if (first.cause) gist = cat("cause: ", first.cause->id, first.cause->title.empty() ? "" : ". ", first.cause->title);
    out << "     " << first_line(gist).substr(0, 200) << '\n';
  }
  if (faults.size() > most) out << "  and " << faults.size() - most << " more, above\n";
}

inline std::string verdict_text(std::span<const Result> results) {
  std::int64_t new_findings = 0;
  std::int64_t known = 0;
  std::int64_t regressions = 0;
  for (const Result& result : results) {
    if (!result.problem.empty()) return "STOPPED: " + result.problem;
    new_findings += result.new_findings();
    known += std::ssize(result.findings) - result.new_findings();
    regressions += std::ranges::count(result.findings, std::optional(true), &Finding::regression);
  }
  const std::string since_baseline = regressions > 0 ? cat("; ", counted(regressions, "regression")) : "";
  if (new_findings > 0 && results.front().replayed)
    return cat("FAILED: ", counted(new_findings, "case"), since_baseline);
  if (new_findings > 0) {
    return cat("FAILED: ", counted(new_findings, "new finding"), ", of ", counted(new_faults(results).size(), "cause"),
               since_baseline);
  }
  if (std::ranges::any_of(results, &Result::interrupted)) return "INTERRUPTED: no new finding so far";
  for (const Result& result : results) {
    if (!result.compared_enough()) return shortfall_text(result);
  }
  return known == 0 ? "PASSED" : cat("PASSED: no new finding, ", known, " known", since_baseline);
}

/// The warnings and the verdict, which end every report.
inline std::string closing_text(std::span<const Result> results) {
  std::ostringstream out;
  write_warnings(out, results);
  write_first_faults(out, results);
  out << verdict_text(results) << '\n';
  return printable(out.str());
}

/// `way_to_more` says how to ask for the full report.
inline std::string summary_text(std::span<const Result> results, std::string_view way_to_more) {
  std::ostringstream out;
  write_new_findings(out, results);
  out << '\n';
  write_suite_lines(out, results);
  write_setting(out, results);
  write_worth(out, results, way_to_more);
  return printable(out.str()) + '\n' + closing_text(results);
}

}  // namespace stridecheck::detail
