#pragma once

#include <stridecheck/support/json.hpp>
#include <stridecheck/support/text.hpp>
#include <string>
#include <string_view>
#include <vector>

// What the JUnit and HTML reports share. Both are made from the JSON report.
namespace stridecheck::detail {

/// Safe in XML and HTML, as text or in an attribute. A subject's output may hold anything, invalid UTF-8 too.
inline std::string escaped(std::string_view text) {
  const std::string valid = Json::parse(compact_text(printable(text))).get<std::string>();
  std::string result;
  for (std::size_t i = 0; i < valid.size(); ++i) {
    const std::string_view rest = std::string_view(valid).substr(i);
    if (rest.starts_with("\uFFFE") || rest.starts_with("\uFFFF")) {  // XML has no way to write these.
      result += '?';
      i += 2;
    } else {
      result += contains(std::string_view("<>&\"'"), rest[0]) ? cat("&#", int{rest[0]}, ';') : std::string(1, rest[0]);
    }
  }
  return result;
}

inline std::string text_of(const Json& value) { return value.is_string() ? value.get<std::string>() : value.dump(); }

inline std::string joined(const Json& list, std::string_view separator) {
  return join(list.get<std::vector<std::string>>(), separator);
}

inline std::string run_title(const Json& run) {
  return cat(text_of(run["suite"]), " on ", text_of(run["subject"]), " (", text_of(run["backend"]), ')');
}

inline std::string finding_title(const Json& finding) {
  return cat(text_of(finding["verdict"]), " in ", text_of(finding["operation"]), finding["trigger"].empty() ? "" : ": ",
             joined(finding["trigger"], " + "));
}

/// The lines about where a finding first goes wrong and how it fares under the baseline, each after a line break.
inline std::string diagnosis_text(const Json& finding) {
  std::string text;
  if (const Json location = finding.value("location", Json()); !location.is_null()) {
    text = "\nwhere: " + text_of(finding["where"]);
    for (const Json& line : location["details"]) text += "\n  " + text_of(line);
  }
  const std::string under_baseline = finding.value("under_baseline", "");
  return under_baseline.empty() ? text : cat(text, "\nbaseline: ", under_baseline);
}

/// The lines about a finding's catalogued cause, each after a line break, or no text.
inline std::string cause_text(const Json& finding) {
  const Json cause = finding.value("explanation", Json());
  if (cause.is_null()) return "";
  std::string text = cat("\ncause: ", text_of(finding["cause"]), " (", text_of(cause["kind"]), "). ",
                         text_of(cause["title"]), ": ", text_of(cause["why"]));
  for (const char* key : {"fixed", "link", "workaround"}) {
    if (!text_of(cause[key]).empty()) text += cat('\n', key, ": ", text_of(cause[key]));
  }
  return text;
}

inline std::vector<Json> findings_of(const Json& report, const Json& run) {
  std::vector<Json> findings;
  for (const Json& finding : report["findings"]) {
    if (run_title(finding) == run_title(run) && finding["device"] == run["device"]) findings.push_back(finding);
  }
  return findings;
}

/// Versions, devices and transport, by name.
inline Json run_facts(const Json& report, const Json& run) {
  Json facts = run["versions"];
  facts.update(report.value("machine", Json::object()));
  facts.update({{"stridecheck", report["version"]}, {"seed", run["seed"]}, {"ranks", run["placement"]}});
  if (text_of(facts.value("nccl", Json(""))).empty()) facts.erase("nccl");
  return facts;
}

}  // namespace stridecheck::detail
