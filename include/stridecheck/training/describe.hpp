#pragma once

#include <cstddef>
#include <stridecheck/support/text.hpp>
#include <stridecheck/training/structure.hpp>
#include <string>
#include <vector>

namespace stridecheck::detail {

/// "key value, key value" for the members that differ from their defaults.
template <Record T>
std::string settings_text(const T& record, std::initializer_list<const char*> left_out = {}) {
  Json json = write_value(record);
  for (const char* key : left_out) json.erase(key);
  std::vector<std::string> settings;
  for (const auto& item : json.items()) {
    std::string value = compact_text(item.value());
    std::erase(value, '"');
    settings.push_back(item.value() == true ? item.key() : item.key() + " " + value);
  }
  return join(settings);
}

inline std::string after_comma(const std::string& text) { return text.empty() ? text : ", " + text; }

inline std::vector<std::string> describe_training(const TrainingCase& plan) {
  std::vector<std::string> lines{
      cat(counted(plan.steps.size(), "step"), " of ", name_in_list(plan.optimizer), " on ", counted(plan.world, "rank"),
          " in ", name(plan.dtype),
          after_comma(settings_text(plan, {"world", "seed", "layers", "dtype", "optimizer", "steps"})))};
  const auto places = places_of(plan);
  for (std::size_t index = 0; index < places.size(); ++index) {
    const Place& place = places[index];
    const std::string of_layer =
        place.name.ends_with(".0") ? settings_text(plan.layers[place.layer], {"kind", "parameters", "tied_to"}) : "";
    const std::string own = place.owner == index
                                ? cat(place.spec.layout, after_comma(settings_text(place.spec, {"layout"})))
                                : "tied to " + places[place.owner].name;
    lines.push_back(cat(place.name, "  ", own, after_comma(of_layer)));
  }
  for (std::size_t step = 0; step < plan.steps.size(); ++step) {
    if (plan.steps[step] != Step{}) lines.push_back(cat("step ", step + 1, ": ", settings_text(plan.steps[step])));
  }
  return lines;
}

}  // namespace stridecheck::detail
