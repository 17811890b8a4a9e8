#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <stridecheck/layout/record.hpp>
#include <stridecheck/search/layout_edits.hpp>
#include <stridecheck/search/record_case.hpp>
#include <stridecheck/suites/training/structure.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace stridecheck::detail {

/// What the cases of the components share. `Cases` derives from it, and has `name`, its one operation.
template <class Cases, class ComponentCase>
struct ComponentCases {
  using Case = ComponentCase;
  static constexpr std::string_view feature_topic = "component";

  static std::vector<std::string> operation_names() { return {std::string(Cases::name)}; }
  static std::string_view operation(const Case& /*drawn*/) { return Cases::name; }
  static Json write_case(const Case& drawn) { return record_json(drawn, Cases::operation(drawn)); }

  static Case read_case(const Json& json) {
    Case stored = read_record_case<Case>(json);
    require_normal(stored, normalise_case);
    return stored;
  }

  static void bind(Case stored, const Json& /*declared*/) {
    double elements = 0;
    for (const Layout* layout : layouts_of(stored)) elements += static_cast<double>(storage_elements(*layout));
    require_small_footprint(elements * stored.world);
  }

  static std::int64_t elements(Case drawn) {
    std::int64_t largest = 0;
    for (const Layout* layout : layouts_of(drawn)) largest = std::max(largest, layout->size());
    return largest;
  }

  static void normalise_case(Case& drawn) { normalise(drawn); }

  /// The first line of a description, without the members that `left_out` names.
  static std::string heading(const Case& drawn, std::initializer_list<const char*> left_out) {
    return cat(counted(drawn.world, "rank"), ", ", stridecheck::name(drawn.dtype),
               after_comma(settings_text(drawn, left_out)));
  }

 private:
  friend Cases;
  ComponentCases() = default;
};

inline void list_layouts(std::vector<std::string>& lines, std::string_view what, const std::vector<Layout>& layouts) {
  for (std::size_t i = 0; i < layouts.size(); ++i) lines.push_back(cat(numbered(what, i), "  ", layouts[i]));
}

}  // namespace stridecheck::detail
