#pragma once

#include <stridecheck/report/html_figures.hpp>
#include <stridecheck/report/markup.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace stridecheck {
namespace detail {

// The policy forbids scripts and requests, so that even a missed escape could do nothing.
inline constexpr std::string_view html_head = R"(<!doctype html><html lang=en><meta charset=utf-8>
<meta http-equiv=Content-Security-Policy content="default-src 'none'; style-src 'unsafe-inline'">
<meta name=viewport content="width=device-width"><title>stridecheck report</title><style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 76rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin: 2.5rem 0 .3rem; border-top: 1px solid #ccd3dc; padding-top: 1rem }
pre { background: #f3f5f8; padding: .6rem; white-space: pre-wrap; overflow-wrap: anywhere; font-size: 13px }
details { margin: .3rem 0; overflow-x: auto } summary { cursor: pointer } details details, figure { margin-left: 1rem }
figure { display: inline-block; margin: .5rem 1rem } figcaption, .facts { color: #566273; font-size: 13px }
.tag { padding: .1rem .45rem; border-radius: 4px; font-size: 13px; font-weight: 600; white-space: nowrap }
.match { background: #a9dcc0 } .invalid, .inconclusive, .guard { background: #dde2e8 } .refused { background: #b9cff2 }
.mismatch, .accepted { background: #f4a259 } .corruption { background: #f0716a } .error { background: #f3d96b }
.crash, .hang { background: #c5a0e8 }
.bar { display: flex; position: relative; height: 1.25rem; min-width: 3.4rem } .bar i { min-width: 3px }
.bar b { position: absolute; left: .25rem; font: 12px/1.25rem system-ui, sans-serif }
.grid th { font-size: 12px; font-weight: 400; text-align: left } .grid .topic { font-weight: 700; padding-top: .5rem }
.grid [scope=col] { writing-mode: vertical-rl; rotate: 180deg } .grid td { padding: 0; border: 2px solid #fff }
.grid td.trigger { border-color: #1c2430 }
.storage i { display: inline-block; width: 1.3rem; height: 1.6rem; margin-right: 1px; font: 14px/1.6rem monospace; text-align: center; vertical-align: top }
figure.trace { display: block; max-height: 32rem; overflow-y: auto } .trace table { border-collapse: collapse; font-size: 12px }
.trace th { text-align: left; position: sticky; top: 0; background: #fff; z-index: 1 } .trace td, .trace th { padding: 0 .6rem 0 0; white-space: nowrap }
.trace .first { font-weight: 700; background: #fdeee0 } .scale { position: relative; width: 20rem; height: .8rem; background: #f3f5f8 }
.scale i { position: absolute; height: 100% } .scale b { position: absolute; height: 100%; border-left: 2px solid #1c2430 }
svg text { font-size: 11px; fill: #566273 } polyline { fill: none; stroke-width: 2 }
polyline.got { stroke: #c8402f } circle.got { fill: #c8402f }
polyline.expected { stroke: #2b7a57; stroke-dasharray: 5 4 } circle.expected { fill: #2b7a57 }
</style>
)";

inline std::string html_tag(std::string_view verdict, std::string_view text) {
  return cat("<span class='tag ", escaped(verdict), "'>", escaped(text), "</span> ");
}

inline std::string html_finding(const Json& finding) {
  const bool known = finding["known"];
  std::string lines = cat(joined(finding["description"], "\n"), "\n\n", text_of(finding["summary"]));
  if (finding.value("signature", Json()).is_string()) lines += "\n  signature: " + text_of(finding["signature"]);
  std::string pictures;
  for (const Json& line : finding["details"]) {
    const std::string picture = storage_picture(line);
    pictures += picture;
    if (picture.empty()) lines += "\n  " + text_of(line);
  }
  lines += diagnosis_text(finding) + cause_text(finding);
  pictures += trace_picture(finding.value("location", Json()));
  for (const Json& curve : finding["curves"]) pictures += curve_picture(curve);
  const auto folded = [](const char* title, const std::string& text) {
    return text.empty() ? "" : cat("<details><summary>", title, "</summary><pre>", escaped(text), "</pre></details>");
  };
  return cat("<details", known ? "" : " open", "><summary>",
             html_tag(text_of(finding["verdict"]), known ? "known" : "new"), escaped(finding_title(finding)),
             finding["flaky"] == true ? " (flaky)" : "",
             finding.value("regression", Json()) == true ? " " + html_tag("corruption", "regression") : "",
             "</summary><pre>", escaped(lines), "</pre>", pictures, "<pre>", escaped(text_of(finding["replay"])),
             "</pre>", folded("The case", readable_text(finding["case"])),
             folded("The rank's output", finding["output"]), "</details>\n");
}

/// What a pass is worth: how small an error would have shown, and what was left out.
inline std::string html_limits(const Json& run) {
  std::string html;
  const Json sensitivity = run.value("sensitivity", Json::object());
  for (const auto& dtype : sensitivity.items()) {
    const std::string error =
        dtype.value().is_null() ? "no error" : cat("an error of ", dtype.value().get<double>() * 100, '%');
    html += cat("<p>In ", escaped(dtype.key()), ", ", error, " in the worst parameter's gradient would have shown.");
    if (const Json& unseen = run["unseen"][dtype.key()]; !unseen.empty())
      html += " Unseen: " + escaped(joined(unseen, ", "));
  }
  if (const Json excluded = run.value("excluded", Json::array()); !excluded.empty()) {
    html += cat("<details><summary>Left out, by what the subject declares</summary><pre>",
                escaped(joined(excluded, "\n")), "</pre></details>");
  }
  return html;
}

inline std::string html_run(const Json& report, const Json& run) {
  const std::vector<Json> findings = findings_of(report, run);
  const Json facts = run_facts(report, run);
  std::string html = cat("<h2>", escaped(run_title(run)), ": ", run["passed"] == true ? "passed" : "not passed",
                         "</h2><p class=facts>");
  for (const auto& fact : facts.items()) html += escaped(cat(fact.key(), ": ", text_of(fact.value()))) + " &middot; ";
  html += seconds_text(run["seconds"]);
  for (const Json& workaround : run["workarounds"]) html += "<br>workaround: " + escaped(text_of(workaround));
  html += "<p>";
  for (const std::string_view verdict : verdict_names) {
    if (const Json& count = run["verdicts"][std::string(verdict)]; count > 0)
      html += html_tag(verdict, cat(count.dump(), ' ', verdict));
  }
  if (const std::string problem = run["problem"]; !problem.empty()) html += "<pre>" + escaped(problem) + "</pre>";
  for (const Json& warning : run.value("warnings", Json::array()))
    html += cat("<p>", html_tag("error", "warning"), escaped(text_of(warning)));
  for (const Json& finding : findings) html += finding["known"] == false ? html_finding(finding) : "";
  html += html_limits(run);
  if (!run["grid"].empty()) {
    html += cat("<details", run["grid"].size() > 3 ? " open" : "",
                "><summary>Cases by verdict. A frame marks the trigger of a finding.</summary>",
                verdict_grid(run["grid"], findings), "</details>\n");
  }
  for (const Json& finding : findings) html += finding["known"] == true ? html_finding(finding) : "";
  return html;
}

}  // namespace detail

/// One self-contained page of a `json_report`.
inline std::string html_report(const Json& report) {
  const auto fresh =
      std::ranges::count_if(report.at("findings"), [](const Json& finding) { return finding["known"] == false; });
  std::string html =
      detail::cat(detail::html_head, "<h1>stridecheck: ", report["passed"] == true ? "passed" : "not passed",
                  report["interrupted"] == true ? ", interrupted" : "", "</h1><p>",
                  detail::counted(report["cases"].get<std::int64_t>(), "case"), ", ",
                  detail::counted(fresh, "new finding"), ", ", std::ssize(report["findings"]) - fresh, " known.\n");
  for (const Json& run : report["runs"]) html += detail::html_run(report, run);
  return html;
}

}  // namespace stridecheck
