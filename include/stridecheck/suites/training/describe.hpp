#pragma once

#include <cstddef>
#include <stridecheck/search/record_case.hpp>
#include <stridecheck/suites/training/structure.hpp>
#include <string>
#include <vector>

namespace stridecheck::detail {

inline std::string architecture_text(const Architecture& model) {
  std::vector<std::string> keys;
  for (const auto& [key, value] : model.config) keys.push_back(value == true ? key : key + " " + compact_text(value));
  return cat("the smallest ", model.type, model.given.empty() ? "" : " with the given config",
             keys.empty() ? "" : ", but with ", join(keys));
}

inline std::vector<std::string> describe_training(const TrainingCase& drawn) {
  std::vector<std::string> lines{cat(counted(drawn.steps.size(), "step"), " of ", name_in_list(drawn.optimizer), " on ",
                                     counted(drawn.world, "rank"), " in ", name(drawn.dtype),
                                     after_comma(settings_text(drawn, {"world", "seed", "layers", "model", "dtype",
                                                                       "optimizer", "steps", "resume"})))};
  if (drawn.resume)
    lines[0] += cat(", resumed after step ", drawn.resume->after_steps,
                    after_comma(settings_text(*drawn.resume, {"after_steps"})));
  if (drawn.model) lines.push_back(architecture_text(*drawn.model));
  const auto places = places_of(drawn);
  for (std::size_t index = 0; index < places.size(); ++index) {
    const Place& place = places[index];
    const std::string of_layer =
        place.name.ends_with(".0") ? settings_text(drawn.layers[place.layer], {"kind", "parameters", "tied_to"}) : "";
    const std::string own = place.owner == index
                                ? cat(place.spec.layout, after_comma(settings_text(place.spec, {"layout"})))
                                : "tied to " + places[place.owner].name;
    lines.push_back(cat(place.name, "  ", own, after_comma(of_layer)));
  }
  for (std::size_t step = 0; step < drawn.steps.size(); ++step) {
    for (const Unused& unused : drawn.steps[step].unused) {
      lines.push_back(cat("step ", step + 1, ": layer ", unused.layer, " is unused",
                          unused.rank ? cat(" on rank ", *unused.rank) : "",
                          unused.micro_batch ? cat(" in micro-batch ", *unused.micro_batch) : ""));
    }
    if (const auto window = drawn.steps[step].micro_batches)
      lines.push_back(cat("step ", step + 1, ": a window of ", *window));
    if (const double factor = drawn.steps[step].loss_factor; factor != 1)
      lines.push_back(cat("step ", step + 1, ": the loss is multiplied by ", number_text(factor)));
    if (const auto& spike = drawn.steps[step].spike) {
      lines.push_back(cat("step ", step + 1, ": ", name_in_list(spike->kind), " in the gradient of layer ",
                          spike->tensor, " on rank ", spike->rank,
                          after_comma(settings_text(*spike, {"kind", "tensor", "rank"}))));
    }
  }
  return lines;
}

}  // namespace stridecheck::detail
