#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <iomanip>
#include <map>
#include <set>
#include <stridecheck/report/markup.hpp>
#include <stridecheck/search/verdict.hpp>
#include <string>
#include <string_view>
#include <vector>

// The pictures of the HTML report. Each CSS class that is named for a verdict has its colour.
namespace stridecheck::detail {

/// A bar with each verdict's share.
inline std::string verdict_bar(const Json& verdicts) {
  std::int64_t total = 0;
  std::vector<std::string> counts;
  std::string parts;
  for (const std::string_view verdict : verdict_names) {
    const std::int64_t count = verdicts.value(std::string(verdict), std::int64_t{0});
    if (count == 0) continue;
    total += count;
    counts.push_back(cat(count, ' ', verdict));
    parts += cat("<i class='", verdict, "' style='flex:", count, "'></i>");
  }
  return cat("<div class=bar title='", join(counts), "'>", parts, "<b>", total, "</b></div>");
}

/// What was drawn, against the operations. A cell is framed if a finding's trigger names it.
inline std::string verdict_grid(const Json& grid, const std::vector<Json>& findings) {
  std::set<std::string> labels;
  std::string html = "<table class=grid><tr><th>";
  for (const auto& operation : grid.items()) {
    html += "<th scope=col>" + escaped(operation.key());
    for (const auto& label : operation.value().items()) labels.insert(label.key());
  }
  std::string topic;
  for (const std::string& label : labels) {
    const std::string name = label.substr(label.find('/') + 1);
    if (const std::string own = label.substr(0, label.find('/')); own != topic) {
      topic = own;
      html += "<tr><th class=topic>" + escaped(topic);
    }
    html += "<tr><th scope=row>" + escaped(name);
    for (const auto& operation : grid.items()) {
      const bool is_trigger = std::ranges::any_of(findings, [&](const Json& finding) {
        return finding["operation"] == operation.key() && contains(finding["trigger"], name);
      });
      html += is_trigger ? "<td class=trigger>" : "<td>";
      if (operation.value().contains(label)) html += verdict_bar(operation.value()[label]);
    }
  }
  return html + "</table>";
}

/// The picture of a line that `storage_map` wrote. Empty for any other line.
inline std::string storage_picture(const std::string& line) {
  const std::size_t gap = line.find("]  ");
  if (!line.starts_with("storage[") || gap == std::string::npos || !line.ends_with("guard)")) return "";
  static const std::map<char, std::string_view> classes{
      {'o', "match"}, {'X', "mismatch"}, {'!', "corruption"}, {'.', "guard"}};
  std::string html = "<figure><div class=storage>";
  for (std::size_t i = gap + 3; i < line.size() && classes.contains(line[i]); ++i)
    html += cat("<i class=", classes.at(line[i]), '>', line[i] == '.' ? ' ' : line[i], "</i>");
  return cat(html, "</div><figcaption>", escaped(line.substr(0, gap + 1)),
             ": o is a right element, X a wrong one, and ! a write where none may be</figcaption></figure>");
}

/// What a rank had by step, and dashed what one device has. A value that is not finite is a cross at the top.
inline std::string curve_picture(const Json& curve) {
  const auto number = [](const Json& value) { return value.is_number() ? value.get<double>() : std::nan(""); };
  double top = 0;
  std::size_t steps = 2;
  for (const char* series : {"expected", "got"}) {
    for (const Json& value : curve[series]) top = std::isfinite(number(value)) ? std::max(top, number(value)) : top;
    steps = std::max(steps, curve[series].size());
  }
  const auto x_of = [&](std::size_t step) { return 80 + 260 * step / (steps - 1); };
  std::string svg = cat("<figure><svg width=360 height=130 role=img><text x=70 y=20 text-anchor=end>", top,
                        "</text><text x=70 y=104 text-anchor=end>0</text>");
  for (std::size_t step = 0; step < steps; ++step)
    svg += cat("<text text-anchor=middle y=124 x=", x_of(step), '>', step, "</text>");
  for (const char* series : {"expected", "got"}) {
    std::string points;
    for (std::size_t step = 0; const Json& value : curve[series]) {
      const bool finite = std::isfinite(number(value));
      const double y = !finite ? 16 : top > 0 ? 100 - 84 * number(value) / top : 100;
      points += cat(x_of(step), ',', y, ' ');
      svg += finite ? cat("<circle class=", series, " r=3 cx=", x_of(step), " cy=", y, " />")
                    : cat("<text text-anchor=middle y=12 x=", x_of(step), ">&times;</text>");
      ++step;
    }
    svg += cat("<polyline class=", series, " points='", points, "' />");
  }
  return cat(svg, "</svg><figcaption>", escaped(text_of(curve["name"])),
             " by step; dashed on one device</figcaption></figure>");
}

/// One row of a trace. Its scale is logarithmic, from 10⁻⁷ to 10, and null stands for infinity.
inline std::string trace_row(const Json& point, bool is_wrong, bool is_first_wrong) {
  const auto position = [](const Json& share) {
    return share.is_null() ? 100 : std::clamp((std::log10(share.get<double>()) + 7) / 8 * 100, 0.0, 100.0);
  };
  const auto percent = [](const Json& share) {
    return share.is_null() ? "&infin;" : cat(std::setprecision(3), share.get<double>() * 100, '%');
  };
  return cat("<tr", is_first_wrong ? " class=first" : "", "><td>", escaped(text_of(point["phase"])), "<td>",
             escaped(text_of(point["name"])), "<td><div class=scale><i class=", is_wrong ? "corruption" : "match",
             " style='width:", position(point["error"]), "%'></i><b style='left:", position(point["bound"]),
             "%'></b></div><td>", percent(point["error"]), "<td>", percent(point["bound"]));
}

/// Each module's error against its bound, in the order in which the pass ran. It is empty if there is no trace.
inline std::string trace_picture(const Json& location) {
  if (location.is_null() || location["trace"].empty()) return "";
  constexpr std::ptrdiff_t rows_before_parting = 12;
  const auto is_wrong = [](const Json& point) {
    return !point["bound"].is_null() && (point["error"].is_null() || point["error"] > point["bound"]);
  };
  const auto& points = location["trace"].get_ref<const Json::array_t&>();
  const auto parting = std::ranges::find_if(points, is_wrong);
  // The first wrong row must be in sight, however deep the model is.
  const std::ptrdiff_t left_out =
      parting == points.end() ? 0 : std::max<std::ptrdiff_t>(parting - points.begin() - rows_before_parting, 0);
  std::string rows = left_out == 0 ? "" : cat("<tr><td colspan=5>Earlier rows that agree: ", left_out);
  for (auto point = points.begin() + left_out; point != points.end(); ++point)
    rows += trace_row(*point, is_wrong(*point), point == parting);
  return cat(
      "<figure class=trace><figcaption>The trace. A bar is a module's error on a logarithmic scale, and the black "
      "mark is what rounding explains.</figcaption><table><tr><th>phase<th>module<th><th>error<th>bound",
      rows, "</table></figure>");
}

}  // namespace stridecheck::detail
