#pragma once

// New findings for a person, grouped by their cause.

#include <algorithm>
#include <cstddef>
#include <ostream>
#include <set>
#include <span>
#include <stridecheck/search/result.hpp>
#include <stridecheck/support/text.hpp>
#include <string>
#include <vector>

namespace stridecheck::detail {

inline std::string trigger_text(const Finding& finding) {
  if (is_untriaged(finding)) return "the next run goes on shrinking it";
  if (finding.trigger.empty()) return finding.shrunk ? "no trigger" : "no trigger was found in time";
  return "trigger: " + join(finding.trigger, " + ");
}

inline std::string headline(const Finding& finding) {
  std::string text = cat(name(finding.outcome.verdict), " in ", finding.operation, " (", trigger_text(finding), ')');
  if (finding.flaky()) text += cat(", flaky: recurred in ", finding.recurrences, " of ", finding.reruns, " reruns");
  return finding.regression == true ? text + ", a REGRESSION" : text;
}

inline void write_cause(std::ostream& out, const Cause& cause) {
  out << "  cause: " << cause.id;
  if (!cause.title.empty()) {
    out << (cause.is_stated_limit ? ", a limit that upstream states" : ", a known defect") << "\n    " << cause.title
        << ": " << cause.why;
  }
  out << '\n';
  if (!cause.fixed.empty()) out << "    fixed in: " << cause.fixed << '\n';
  if (!cause.link.empty()) out << "    link: " << cause.link << '\n';
  if (!cause.workaround.empty()) out << "    workaround: " << cause.workaround << '\n';
}

inline void write_finding(std::ostream& out, const Finding& finding) {
  constexpr std::size_t output_lines = 12;
  for (const std::string& line : finding.description) out << "    " << line << '\n';
  if (!finding.shrunk) out << "    (not fully shrunk: the budget ran out)\n";
  out << "  " << finding.outcome.summary << '\n';
  if (!finding.outcome.signature.empty()) out << "    signature: " << finding.outcome.signature << '\n';
  for (const std::string& line : finding.outcome.details) out << "    " << line << '\n';
  if (finding.location) {
    out << "  where: " << location_text(*finding.location) << '\n';
    for (const std::string& line : finding.location->details) out << "    " << line << '\n';
  }
  if (!finding.under_baseline.empty()) out << "  baseline: " << finding.under_baseline << '\n';
  const auto lines = split_lines(finding.outcome.output);
  if (!lines.empty()) out << "  rank " << finding.outcome.rank << " printed:\n";
  for (std::size_t i = lines.size() - std::min(lines.size(), output_lines); i < lines.size(); ++i) {
    // A progress bar rewrites its line, of which only the last form is of use.
    out << "    | " << lines[i].substr(lines[i].rfind('\r', lines[i].size() - 2) + 1, 300) << '\n';
  }
}

inline void write_replay(std::ostream& out, const Finding& finding) {
  if (finding.case_file.empty()) {
    out << "  case (its file could not be written): " << compact_text(finding.witness) << '\n';
  } else {
    out << "  replay: " << finding.replay_command << '\n';
  }
}

/// Variants have the same catalogued cause, or else the same trigger but for the code path.
inline bool are_variants(const Finding& one, const Finding& other) {
  if (one.cause || other.cause) return one.cause && other.cause && one.cause->id == other.cause->id;
  const bool depends_on_path = core_of(one) != one.trigger && !core_of(one).empty();
  return depends_on_path && one.operation == other.operation && core_of(one) == core_of(other);
}

/// The new findings of one subject that have one cause.
struct Fault {
  const Result* result;  ///< That of the first.
  std::vector<const Finding*> variants{};
};

/// They are in the order in which they were found. Each replayed case is a fault by itself.
inline std::vector<Fault> new_faults(std::span<const Result> results) {
  std::vector<Fault> faults;
  for (const Result& result : results) {
    for (const Finding& finding : result.findings) {
      if (finding.known) continue;
      const auto fault = std::ranges::find_if(faults, [&](const Fault& other) {
        return !result.replayed && other.result->target.subject == result.target.subject &&
               are_variants(*other.variants.front(), finding);
      });
      (fault == faults.end() ? faults.emplace_back(Fault{&result}) : *fault).variants.push_back(&finding);
    }
  }
  return faults;
}

/// It is empty unless the results are of several subjects.
inline std::string subject_text(const Fault& fault, std::span<const Result> results) {
  const std::string& subject = fault.result->target.subject;
  const bool is_the_only_one =
      std::ranges::all_of(results, [&](const Result& result) { return result.target.subject == subject; });
  return is_the_only_one ? "" : ", on " + subject;
}

/// Each fault is shown once in full, and its other variants get two lines each.
inline void write_new_findings(std::ostream& out, std::span<const Result> results) {
  std::set<std::string> explained;
  for (const Fault& fault : new_faults(results)) {
    const Finding& first = *fault.variants.front();
    out << '\n'
        << (fault.result->replayed ? "FAILED " : "NEW ") << headline(first) << subject_text(fault, results) << '\n';
    write_finding(out, first);
    if (first.cause && explained.contains(first.cause->id)) out << "  cause: " << first.cause->id << ", as above\n";
    if (first.cause && explained.insert(first.cause->id).second) write_cause(out, *first.cause);
    write_replay(out, first);
    for (const Finding* variant : std::span(fault.variants).subspan(1)) {
      out << "  Also from " << (first.cause ? first.cause->id : "that trigger") << ": " << headline(*variant) << "\n  ";
      write_replay(out, *variant);
    }
  }
}

}  // namespace stridecheck::detail
