#pragma once

#include <algorithm>
#include <iomanip>
#include <map>
#include <stridecheck/report/markup.hpp>
#include <string>
#include <vector>

namespace stridecheck {
namespace detail {

struct JunitSuite {
  void add(const std::string& name, const std::string& element = "", const std::string& message = "",
           const std::string& text = "") {
    ++counts["tests"];
    cases += cat("    <testcase classname=\"", escaped(title), "\" name=\"", escaped(name), "\">");
    if (!element.empty()) {
      ++counts[element == "skipped" ? element : element + "s"];
      cases += cat('<', element, " message=\"", escaped(message), "\">", escaped(text), "</", element, '>');
    }
    cases += "</testcase>\n";
  }

  std::string title;
  std::string cases{};
  std::map<std::string, int> counts{{"tests", 0}, {"failures", 0}, {"errors", 0}, {"skipped", 0}};
};

inline std::string signature_text(const Json& finding) {
  const Json signature = finding.value("signature", Json());
  return signature.is_string() ? cat(" (", text_of(signature), ')') : "";
}

/// A CI server follows a test by its name, so the signature is in it only where two findings would share a name.
inline std::string finding_name(const Json& finding, const std::vector<Json>& findings) {
  const std::string title = finding_title(finding);
  return std::ranges::count(findings, title, finding_title) > 1 ? title + signature_text(finding) : title;
}

inline std::string finding_text(const Json& finding) {
  return cat(joined(finding["description"], "\n"), '\n', text_of(finding["summary"]), signature_text(finding), '\n',
             joined(finding["details"], "\n"), '\n', text_of(finding["output"]), diagnosis_text(finding),
             cause_text(finding), "\nreplay: ", text_of(finding["replay"]));
}

inline std::string junit_suite(const Json& report, const Json& run) {
  JunitSuite suite{run_title(run)};
  const std::vector<Json> findings = findings_of(report, run);
  for (const Json& finding : findings) {
    const bool known = finding["known"];
    const std::string name = run["replays"].empty() ? finding_name(finding, findings) : text_of(finding["case_file"]);
    suite.add(name, known ? "skipped" : "failure", (known ? "known: " : "") + text_of(finding["summary"]),
              finding_text(finding));
  }
  const auto add_unless_failed = [&](const char* key, const std::string& name) {
    const auto fails = [&](const Json& finding) { return finding[key] == name && finding["known"] == false; };
    if (std::ranges::none_of(findings, fails)) suite.add(name);
  };
  for (const Json& replay : run["replays"]) add_unless_failed("case_file", replay["case_file"]);
  if (run["replays"].empty()) {
    for (const auto& operation : run["grid"].items()) add_unless_failed("operation", operation.key());
  }
  for (const Json& warning : run.value("warnings", Json::array()))
    suite.add("warning: " + text_of(warning), "skipped", text_of(warning));
  const bool has_problem = !text_of(run["problem"]).empty();
  if (run["passed"] == false && (has_problem || suite.counts["failures"] == 0))
    suite.add("the run", "error", has_problem ? text_of(run["problem"]) : "interrupted, or too few cases compared");
  if (run["passed"] == true && run.value("too_few_compared", false))
    suite.add("the run", "skipped", "too few cases were compared in this suite, though enough in all together");

  // Jenkins' schema allows three decimals and no exponent.
  const std::string time = cat(std::fixed, std::setprecision(3), run["seconds"].get<double>());
  std::string xml = cat("  <testsuite name=\"", escaped(suite.title), "\" time=\"", time, '"');
  for (const auto& [name, count] : suite.counts) xml += cat(' ', name, "=\"", count, '"');
  xml += ">\n    <properties>\n";
  const Json facts = run_facts(report, run);
  for (const auto& fact : facts.items())
    xml += cat("      <property name=\"", escaped(fact.key()), "\" value=\"", escaped(text_of(fact.value())), "\"/>\n");
  return cat(xml, "    </properties>\n", suite.cases, "  </testsuite>\n");
}

}  // namespace detail

/// JUnit XML of a `json_report`. A new finding is a failure, and a known one is skipped.
inline std::string junit_report(const Json& report) {
  std::string xml = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"stridecheck\">\n";
  for (const Json& run : report.at("runs")) xml += detail::junit_suite(report, run);
  return xml + "</testsuites>\n";
}

}  // namespace stridecheck
