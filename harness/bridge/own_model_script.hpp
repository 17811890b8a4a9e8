#pragma once

// What a script checks of the user's own model.
//
// The judge's bounds depend on what the ranks compute, and a model has too many elements to list. So the case is run
// once more, and the script watches a few elements of the result that is wrong, and its slope.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "numbers.hpp"
#include "own_model_oracle.hpp"

namespace stridecheck::program {

class WatchedResults {
 public:
  WatchedResults(const TrainingCase& drawn, const OwnModelSides& sides) : drawn_(drawn), sides_(sides) {}

  /// Each is a `Watch` of export/runtime/own_model.py. If the case passes, they are the last weights.
  [[nodiscard]] Json all() const {
    using enum detail::WrongResult::Kind;
    const Outcome outcome = sides_.outcome(drawn_);
    Json watches = Json::array();
    if (!outcome.wrong_result) {
      for (std::size_t place = 0; place < sides_.model.parameters.size(); ++place)
        watches.push_back(of_parameter(right_.snapshots() - 1, "weight", place, 0));
      return watches;
    }
    const detail::WrongResult& wrong = *outcome.wrong_result;
    const auto step = static_cast<std::size_t>(wrong.step);
    const auto& parameters = sides_.model.parameters;
    const auto place = static_cast<std::size_t>(
        std::ranges::find(parameters, wrong.name, &detail::ParameterOutline::name) - parameters.begin());
    switch (wrong.kind) {
      case weight: return Json::array({of_parameter(step, "weight", place, outcome.rank)});
      case gradient: return Json::array({of_parameter(step, "gradient", place, outcome.rank)});
      case buffer: return Json::array({of_buffer(step, wrong.name, outcome.rank)});
      case gradient_norm:
        return Json::array({of_number(step, "gradient_norm", largest_bound(right_.gradient_norm(step)))});
      case loss: return Json::array({of_number(step, wrong.name == "loss" ? "loss" : "losses", bound_of_losses(step))});
      case scaler: break;
    }
    for (const char* key : {"skipped", "loss_scale", "optimizer_steps"}) watches.push_back(of_number(step, key, 0));
    return watches;
  }

 private:
  static double largest_bound(const detail::RightValues& right) {
    return detail::largest_magnitude(right.full_bound().numbers());
  }

  static Json of_number(std::size_t step, const std::string& key, double bound) {
    return {{"step", step}, {"key", key}, {"name", key}, {"bounds", Json::array({number_json(bound)})}};
  }

  /// An engine may report the sum of a step's losses.
  [[nodiscard]] double bound_of_losses(std::size_t step) const {
    double bound = 0;
    for (int share = 0; share < (sides_.model.is_joined ? 1 : drawn_.mesh_at(0).data_size()); ++share)
      bound = std::max(bound, largest_bound(right_.losses(step, static_cast<std::size_t>(share))));
    return bound * detail::window_at(drawn_, static_cast<int>(step) - 1);
  }

  /// The first few wrong elements of what the rank has, or else simply the first few.
  [[nodiscard]] std::vector<std::int64_t> elements_to_watch(const detail::Requirement& required, int rank) const {
    constexpr std::size_t most = 4;
    const auto& seen = sides_.observations.at(static_cast<std::size_t>(rank));
    const detail::HostTensor got = seen ? seen->find(required.name).real_view() : detail::HostTensor();
    std::vector<std::int64_t> elements;
    if (got.defined() && got.shape() == required.shape) elements = detail::compare_elements(got, required.right).wrong;
    if (elements.empty()) {
      for (std::int64_t element = 0; element < std::min<std::int64_t>(most, required.right.value.elements()); ++element)
        elements.push_back(element);
    }
    elements.resize(std::min(most, elements.size()));
    return elements;
  }

  static void add_elements(Json& watch, const detail::RightValues& right, const std::vector<std::int64_t>& elements) {
    const detail::HostTensor bound = right.full_bound ? right.full_bound() : detail::HostTensor();
    watch.update({{"elements", Json::array()}, {"bounds", Json::array()}});
    for (const std::int64_t element : elements) {
      watch["elements"].push_back(right.excerpt ? right.excerpt->indices.at(static_cast<std::size_t>(element))
                                                : element);
      watch["bounds"].push_back(number_json(bound.defined() ? bound.number(element) : 0));
    }
  }

  [[nodiscard]] Json of_parameter(std::size_t step, const std::string& quantity, std::size_t place, int rank) const {
    const detail::Requirement required =
        quantity == "weight" ? right_.weight(step, place) : right_.gradient(step, place);
    Json watch{{"step", step}, {"key", quantity + "s"}, {"index", place}};
    watch["name"] = detail::cat(quantity, " of ", sides_.model.parameters.at(place).name);
    add_elements(watch, required.right, elements_to_watch(required, rank));
    if (const std::optional<double> limit = detail::slope_limit_of(required.right)) watch["slope"] = *limit;
    return watch;
  }

  /// A script's one device moves a buffer by every rank's data, so the right values for one rank are written out.
  [[nodiscard]] Json of_buffer(std::size_t step, const std::string& name, int rank) const {
    const std::vector<std::string> names = right_.own_buffer_names(step);
    const auto index = static_cast<std::size_t>(std::ranges::find(names, name) - names.begin());
    const auto share = static_cast<std::size_t>(drawn_.mesh_at(0).data_index(rank));
    const detail::Requirement required = right_.own_buffer(step, share, index);
    const std::vector<std::int64_t> elements = elements_to_watch(required, rank);
    Json watch{{"step", step}, {"key", "buffers"}, {"index", index}, {"name", "buffer " + name}, {"rank", rank}};
    add_elements(watch, required.right, elements);
    for (const std::int64_t element : elements)
      watch["values"].push_back(number_json(required.right.value.number(element)));
    return watch;
  }

  const TrainingCase& drawn_;
  const OwnModelSides& sides_;
  detail::TrainingRequirements right_{drawn_, sides_.model, *sides_.runs};
};

/// An error, a crash or a hang needs no watches, since the script then fails by itself.
inline Json watches_for(const OwnModelOracle& oracle, const PythonHost& host, const TrainingCase& drawn,
                        const StoredCase& stored) {
  if (stored.verdict.value_or(Verdict::mismatch) != Verdict::mismatch) return Json::array();
  struct NoAnswer {};
  const detail::AskRanks ask_ranks = [&](std::string request) {
    detail::HostObservations seen = host.ask_ranks(std::move(request), drawn.world);
    if (seen.empty()) throw NoAnswer{};
    return seen;
  };
  try {
    const OwnModelSides sides = oracle.run_sides(drawn, host.device(), ask_ranks);
    if (sides.wrong_shape) throw Error(sides.wrong_shape->summary + ". That needs no script; share the case file");
    return WatchedResults(drawn, sides).all();
  } catch (const NoAnswer&) {
    if (!stored.verdict) return Json::array();
    throw Error(stored.origin +
                " is a mismatch, but here its ranks do not finish, so a script would not know what to compare; "
                "replay it to see why, and export it where it shows the mismatch");
  }
}

}  // namespace stridecheck::program
