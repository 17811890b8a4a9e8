#pragma once

#include <algorithm>
#include <cstddef>
#include <stridecheck/judge/judge.hpp>
#include <stridecheck/suites/training/outline.hpp>
#include <string>
#include <utility>
#include <vector>

namespace stridecheck::detail {

/// Reads what the ranks of an engine have reported of a training case. It refers to its arguments.
class EngineResults {
 public:
  EngineResults(const TrainingCase& drawn, const ModelOutline& model, const HostObservations& observations)
      : drawn_(drawn), model_(model), observations_(observations) {}

  [[nodiscard]] const HostObservations& observations() const { return observations_; }

  [[nodiscard]] Mesh mesh_of(std::size_t snapshot) const {
    return drawn_.mesh_at(std::max(static_cast<int>(snapshot) - 1, 0));
  }

  /// The ranks that took part in the snapshot's step, and have returned.
  [[nodiscard]] std::vector<int> returned(std::size_t snapshot) const {
    std::vector<int> ranks;
    for (int rank = 0; rank < mesh_of(snapshot).world(); ++rank) {
      if (observations_[static_cast<std::size_t>(rank)]) ranks.push_back(rank);
    }
    return ranks;
  }

  [[nodiscard]] const Json& notes_of(int rank) const { return observations_[static_cast<std::size_t>(rank)]->notes; }

  [[nodiscard]] const Json& report_of(int rank, std::size_t snapshot) const {
    return notes_of(rank).at("steps").at(std::to_string(snapshot));
  }

  /// An engine that does not say how it holds its parameters reports them whole. A resumed one may hold them otherwise.
  [[nodiscard]] Requirement placed(Requirement required, std::size_t snapshot, std::size_t place) const {
    const std::vector<int> ranks = returned(snapshot);
    if (ranks.empty()) return required;
    const Json& notes = notes_of(ranks.front());
    const std::string key = std::to_string(snapshot);
    if (!notes.contains("placements") || !notes["placements"].contains(key)) return required;
    const std::vector<Field> listed = Field(notes["placements"][key], "placements()").items();
    if (listed.size() != model_.parameters.size()) throw Error("placements() must have one item for each parameter");
    required.placements = read_placements(listed[place]);
    return required;
  }

  /// Some engines gather the gradients on one rank alone, and a stage may have none. Such ranks are left out.
  [[nodiscard]] HostObservations with_gradients(std::size_t snapshot) const {
    HostObservations kept(observations_.size());
    for (const int rank : returned(snapshot)) {
      const auto index = static_cast<std::size_t>(rank);
      if (report_of(rank, snapshot).at("has_gradients") == true) kept[index] = observations_[index];
    }
    return kept;
  }

  /// One whole copy of a weight that has the shape and dtype of `like`. Its tensor is not defined if there is none.
  [[nodiscard]] Copy whole_weight(std::size_t snapshot, std::size_t place, const HostTensor& like) const {
    const Requirement required{.name = observed_name(snapshot, "weight", place),
                               .right = {like},
                               .dtypes = {model_.parameters[place].dtype.value_or(like.dtype())},
                               .in_real_numbers = true};
    return first_copy(Judge(mesh_of(snapshot), observations_).copies_of(placed(required, snapshot, place)));
  }

  /// Any copy will do where they have been compared with each other.
  static Copy first_copy(const std::vector<Copy>& copies) {
    const auto found = std::ranges::find_if(copies, [](const Copy& copy) { return copy.tensor.defined(); });
    return found == copies.end() ? Copy{} : *found;
  }

 private:
  const TrainingCase& drawn_;
  const ModelOutline& model_;
  const HostObservations& observations_;
};

}  // namespace stridecheck::detail
