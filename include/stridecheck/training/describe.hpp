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
          after_comma(settings_text(plan, {"world", "seed", "layers", "dtype", "optimizer", "steps", "resume"})))};
  if (plan.resume)
    lines[0] += cat(", resumed after step ", plan.resume->after_steps,
                    after_comma(settings_text(*plan.resume, {"after_steps"})));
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
    for (const Unused& unused : plan.steps[step].unused) {
      lines.push_back(cat("step ", step + 1, ": layer ", unused.layer, " is unused",
                          unused.rank ? cat(" on rank ", *unused.rank) : "",
                          unused.micro_batch ? cat(" in micro-batch ", *unused.micro_batch) : ""));
    }
    if (const auto window = plan.steps[step].micro_batches)
      lines.push_back(cat("step ", step + 1, ": a window of ", *window));
    if (const auto& spike = plan.steps[step].spike) {
      lines.push_back(cat("step ", step + 1, ": ", name_in_list(spike->kind), " in the gradient of layer ",
                          spike->tensor, " on rank ", spike->rank,
                          after_comma(settings_text(*spike, {"kind", "tensor", "rank"}))));
    }
  }
  return lines;
}

}  // namespace stridecheck::detail
