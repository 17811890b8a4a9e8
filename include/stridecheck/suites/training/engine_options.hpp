#pragma once

// An engine's own options: their features, how they are drawn, and how they are read from a file.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <stridecheck/search/condition.hpp>
#include <stridecheck/suites/training/dimensions/dimension.hpp>
#include <string>
#include <vector>

namespace stridecheck::detail {

/// An option that is true or a number is a feature under its name. Any other value, and each path, is "name=value".
inline std::string option_feature(const std::string& option, const Json& value, bool is_path) {
  if (!is_path && (value == true || value.is_number())) return option;
  return option + "=" + (value.is_string() ? value.get<std::string>() : value.dump());
}

/// The feature of a path has one repair for each other path, beginning with the next one.
inline Feature<TrainingCase> path_feature(const TrainingCase& drawn, const EngineOption& option) {
  const std::vector<Json>& paths = option.values;
  const Json chosen = drawn.option(option.name, paths.at(0));
  const auto position = static_cast<std::size_t>(std::find(paths.begin(), paths.end(), chosen) - paths.begin());
  const auto take_path = [&](std::size_t steps_on) {
    const std::size_t next = (position + steps_on) % paths.size();
    return [key = option.name, value = Json(paths[next]), is_plain = next == 0](TrainingCase& c) {
      c.engine[key] = value;
      if (is_plain) c.engine.erase(key);
    };
  };
  Feature<TrainingCase> feature{option_feature(option.name, chosen, /*is_path=*/true), take_path(1)};
  for (std::size_t steps_on = 2; steps_on < paths.size(); ++steps_on)
    feature.other_repairs.emplace_back(take_path(steps_on));
  return feature;
}

inline void add_option_features(TrainingFeatures& features, const TrainingCase& drawn) {
  auto others = drawn.engine;
  for (const EngineOption& option : spec_of(drawn).options) {
    if (option.is_path) features.add(path_feature(drawn, option));
    if (option.is_path || option.always) others.erase(option.name);
  }
  for (const auto& [option, value] : others)
    features.add(true, option_feature(option, value, /*is_path=*/false),
                 [key = option](TrainingCase& c) { c.engine.erase(key); });
}

inline std::vector<std::string> every_option_feature(const EngineSpec& spec) {
  std::vector<std::string> names;
  const auto allow_any_value = [&](const std::string& option) { names.insert(names.end(), {option, option + "="}); };
  for (const EngineOption& option : spec.options) {
    for (const Json& value : option.values) names.push_back(option_feature(option.name, value, option.is_path));
    // A case file may give a flag the value that is not listed.
    const bool is_flag = !option.is_path && !option.values.empty() && option.values.front().is_boolean();
    if (is_flag) names.insert(names.end(), {option.name, option.name + "=false"});
    if (option.values.empty()) allow_any_value(option.name);
  }
  std::ranges::for_each(spec.absent_options, allow_any_value);
  return names;
}

/// A size at or beside that of a parameter, or of two, which is where buckets fill up.
inline std::int64_t draw_size(TrainingDraw& draw) {
  Choices& choices = draw.choices;
  const TrainingCase& drawn = draw.drawn;
  const auto parameter_size = [&] {
    if (trains_own_model(drawn)) return choices.pick(drawn.subject.own_parameter_sizes);
    return choices.pick(choices.pick(drawn.layers).parameters).layout.size();
  };
  const std::int64_t size = parameter_size();
  const std::int64_t near =
      choices.pick({size - 1, size, size + 1, size / 2, size + parameter_size(), std::int64_t{1}});
  return std::max<std::int64_t>(1, near);
}

/// It is null for an option that has nothing to draw.
inline Json draw_option_value(TrainingDraw& draw, const EngineOption& option) {
  if (!option.values.empty()) return draw.choices.pick(option.values);
  return option.holds_a_size() ? Json(draw_size(draw)) : Json();
}

/// `features_of` gives the names of a case's features, which say whether an option has any effect.
inline void draw_options(TrainingDraw& draw, std::vector<std::string> (*features_of)(const TrainingCase&)) {
  const bool is_pinned = draw.spec.pinned.contains("engine");
  const auto pins = std::exchange(draw.drawn.engine, {});
  for (const EngineOption& option : draw.spec.options) {
    Json value = pins.contains(option.name) ? pins.at(option.name) : Json();
    const int percent = option.suite == draw.suite ? 80 : 35;
    const bool is_free = !is_pinned || value == "free";
    const bool is_drawn = is_free ? option.is_path || draw.choices.percent(percent) : value == "auto";
    if (is_free) value = Json();
    if (option.always) {
      value = option.values.front();
    } else if (is_drawn) {
      const bool has_effect = option.needs.empty() || holds(option.needs, features_of(draw.drawn));
      value = has_effect ? draw_option_value(draw, option) : Json();
    }
    const bool is_plain = value.is_null() || (option.is_path && value == option.values.front());
    if (!is_plain) draw.drawn.engine[option.name] = value;
  }
}

/// Takes a value as people write it: in any letter case, and `1e3` for a whole number.
inline Json option_value(const EngineOption& option, const Field& field) {
  const Json sample = option.values.empty() ? Json() : option.values.front();
  if (option.holds_a_size()) return field.integer<std::int64_t>(0, std::int64_t{1} << 53);
  if (sample.is_null()) return field.json();
  if (sample.is_boolean()) return field.boolean();
  if (sample.is_number() && !option.is_path) {
    const double number = field.number();
    return number == std::floor(number) && std::abs(number) < 0x1p53 ? Json(static_cast<std::int64_t>(number))
                                                                     : Json(number);
  }
  const auto same = std::ranges::find_if(option.values, [&](const Json& value) {
    return value == field.json() || (field.json().is_string() && value == lowercase(field.text()));
  });
  if (same == option.values.end()) field.fail("expected one of " + compact_text(option.values));
  return *same;
}

/// The options of a case file, as the spec spells them and without those that have their plain value.
inline std::map<std::string, Json> read_options(const std::map<std::string, Json>& written, const EngineSpec& spec) {
  std::vector<std::string_view> valid;
  for (const EngineOption& option : spec.options) valid.emplace_back(option.name);
  std::map<std::string, Json> options;
  for (const auto& [key, given] : written) {
    const auto option = std::ranges::find(spec.options, lowercase(key), &EngineOption::name);
    if (option == spec.options.end()) throw BeyondSubject("at case.engine: " + unknown_name("option", key, valid));
    Json value = option_value(*option, {given, "case.engine." + key});
    if (!option->is_path || value != option->values.front()) options[option->name] = std::move(value);
  }
  return options;
}

}  // namespace stridecheck::detail
