#pragma once

// Says whose code made the first wrong tensor of a trace, or else the first wrong result.
//
//     the first wrong tensor of a call     was made by
//     an input, or an output's gradient    the caller, between two of its calls
//     an output, or an input's gradient    the module itself
//     a parameter, or its gradient         whatever handles that parameter

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <iomanip>
#include <optional>
#include <stridecheck/judge/elements.hpp>
#include <stridecheck/judge/pattern.hpp>
#include <stridecheck/judge/trace_comparison.hpp>
#include <stridecheck/search/verdict.hpp>
#include <string>
#include <utility>
#include <vector>

namespace stridecheck::detail {

/// Runs one case on either side, under a trace's settings. docs/protocol.md lists those.
struct TracedSides {
  std::function<HostObservations(const Json& settings)> ranks;
  std::function<HostObservation(const Json& settings)> one_device;
};

/// All that can be said without a trace. `has_right_passes` says that a trace has cleared the backward pass.
inline std::optional<Location> location_of_result(const Outcome& outcome, bool has_right_passes = false) {
  if (!outcome.wrong_result) return std::nullopt;
  using enum WrongResult::Kind;
  const WrongResult& wrong = *outcome.wrong_result;
  Location location{.step = wrong.step, .kind = "parameter", .name = wrong.name, .rank = outcome.rank};
  if (wrong.kind != gradient && wrong.kind != weight) location.kind = wrong.kind == buffer ? "buffer" : "";
  if (wrong.step == 0) {
    location.phase = "initialisation";
  } else if (wrong.kind == loss || wrong.kind == buffer) {
    location.phase = "forward";
  } else if (wrong.kind == scaler) {
    location.phase = "loss scaling";
  } else if (wrong.follows_right_gradients) {
    location.phase = "update";
  } else if (wrong.kind == gradient) {
    location.phase = has_right_passes ? "reduction" : "backward or reduction";
  } else {
    location.phase = has_right_passes ? "reduction or update" : "backward, reduction or update";
  }
  return location;
}

/// How often a module has run in one step, on one rank and on that rank's share of the data on one device.
struct CallCounts {
  std::size_t on_rank;
  std::size_t on_one_device;

  CallCounts(const TraceComparison& comparison, int step, const std::string& module, int rank, int share)
      : on_rank(comparison.of_rank(rank).calls_of(step, 0, module).size()),
        on_one_device(comparison.reference().calls_of(step, share, module).size()) {}

  [[nodiscard]] bool agree() const { return on_rank == on_one_device; }
};

/// It gives nothing if the rank has called this module as often as one device has, in the call's step.
inline std::optional<Location> one_sided_call(const TraceComparison& comparison, const TracedCall& call, int rank,
                                              int share) {
  const CallCounts counts(comparison, call.step, call.name, rank, share);
  if (counts.agree() || call.pass < 0) return std::nullopt;
  const std::string detail = cat("it ran ", counted(counts.on_rank, "time"), " on this rank, and ",
                                 counted(counts.on_one_device, "time"), " on one device");
  return Location{call.step, "forward", "module", call.name, rank, call.called_at, {detail}, comparison.points()};
}

/// A rank that leaves out a whole pass, or a generated layer, makes no tensor that could differ.
inline std::optional<Location> outermost_call_left_out(const TraceComparison& comparison) {
  for (const TracedCall& call : comparison.reference().calls()) {
    if (!comparison.rules().is_same_model || !call.parent.empty() || call.step > comparison.rules().last_step) continue;
    const Mesh mesh = comparison.rules().mesh_of_step(call.step);
    for (int rank = 0; rank < mesh.world(); ++rank) {
      if (mesh.data_index(rank) != call.share || comparison.of_rank(rank).calls().empty()) continue;
      const CallCounts counts(comparison, call.step, call.name, rank, call.share);
      if (counts.on_rank < counts.on_one_device) return one_sided_call(comparison, call, rank, call.share);
    }
  }
  return std::nullopt;
}

class PartingLocator {
 public:
  /// The comparison must have a parting.
  explicit PartingLocator(const TraceComparison& comparison)
      : comparison_(comparison), parting_(comparison.parting().value()) {}

  [[nodiscard]] Location of_module() const {
    Location location = outline();
    if (right_.role.starts_with("parameter")) {
      location.kind = "parameter";
      location.name = right_.path;
    } else if (is_callers_work()) {
      location.kind = call_.parent.empty() ? "" : "module";
      location.name = !call_.parent.empty() ? call_.parent : right_.is_gradient() ? "the loss" : "the batch";
    } else if (!call_.defined_at.empty()) {
      location.source = call_.defined_at;
    }
    location.details = {cat(tensor_text(), ' ', difference_text())};
    return location;
  }

  /// Where the culprit calls a module more often on one side, that module says more. An engine may well replace a
  /// module by a right one, so such calls count only where a tensor differs.
  [[nodiscard]] std::optional<Location> of_one_sided_module() const {
    const std::string& culprit = is_callers_work() ? call_.parent : call_.name;
    if (!comparison_.rules().is_same_model) return std::nullopt;
    if (!CallCounts(comparison_, call_.step, culprit, rank_, call_.share).agree()) return std::nullopt;
    for (const Trace* side : {&comparison_.reference(), &comparison_.of_rank(rank_)}) {
      for (const TracedCall& call : side->calls()) {
        if (call.step != call_.step || call.parent != culprit) continue;
        if (auto location = one_sided_call(comparison_, call, rank_, call_.share)) return location;
      }
    }
    return std::nullopt;
  }

  [[nodiscard]] Location of_probe() const {
    Location location = outline();
    location.kind = "probe";
    if (const TracedTensor* own = parting_.distance.worst.tensor)
      location.source = comparison_.of_rank(rank_).calls()[own->call].called_at;
    location.details = {cat(right_.is_gradient() ? "its gradient " : "its value ", difference_text())};
    return location;
  }

  /// Only now do tensors travel, and only this one. Pieces of a mesh cannot be laid beside the whole.
  [[nodiscard]] std::vector<std::string> wrong_elements(const TracedSides& sides) const {
    constexpr std::int64_t most_elements = 1 << 22;
    const TracedTensor* own = parting_.distance.worst.tensor;
    if (own == nullptr || own->shape != right_.shape || element_count(right_.shape) > most_elements) return {};
    const auto wanting = [](const TracedTensor& tensor) {
      return Json{{"wanted", {{"call", tensor.call}, {"role", tensor.role}, {"path", tensor.path}}}};
    };
    const HostTensor right = sides.one_device(wanting(right_)).find("trace tensor");
    const HostTensor scaled =
        sides.ranks(wanting(*own)).at(static_cast<std::size_t>(rank_)).value().find("trace tensor");
    if (!right.defined() || !scaled.defined() || right.shape() != scaled.shape()) return {};
    const Numbers got = times(scaled.numbers(), 1 / parting_.factor);
    const double usual = length_of(right.numbers()) / std::sqrt(static_cast<double>(right.elements()));
    const HostTensor bound = HostTensor::filled(right.shape(), usual * parting_.bound);
    std::vector<std::string> lines = compare_elements(in_float32(right.shape(), got), {right, bound}).lines;
    const WrongChange change{right_.is_gradient() ? "gradient" : "value", got, right.numbers(), {}, bound.numbers()};
    if (std::string pattern = pattern_of(change); !pattern.empty()) lines.push_back(std::move(pattern));
    return lines;
  }

 private:
  static HostTensor in_float32(const Shape& shape, const Numbers& numbers) {
    return HostTensor::holding(Dtype::float32, shape, std::vector<float>(numbers.begin(), numbers.end()));
  }

  [[nodiscard]] Location outline() const {
    return {.step = call_.step,
            .phase = right_.is_gradient() ? "backward" : "forward",
            .kind = "module",
            .name = call_.name,
            .rank = rank_,
            .source = call_.called_at,
            .trace = comparison_.points()};
  }

  [[nodiscard]] std::string tensor_text() const {
    const std::string which = right_.path.empty() || right_.path == "0" ? "" : " " + right_.path;
    if (right_.role == "input") return cat("the input", which, " that it gives to ", call_.name);
    if (right_.role == "output gradient") return cat("the gradient that it gives to ", call_.name);
    if (right_.role == "output") return cat("its inputs agree, and its output", which);
    if (right_.role == "input gradient") return cat("its output's gradient agrees, and that of its input", which);
    if (right_.role == "parameter") return cat("the value with which ", call_.name, " computes");
    return "this rank's own gradient, before any reduction,";
  }

  [[nodiscard]] std::string difference_text() const {
    const TracedTensor* own = parting_.distance.worst.tensor;
    if (own == nullptr) return "never comes";
    if (comparison_.rules().is_same_model && own->shape != right_.shape)
      return cat("has the shape ", bracketed(own->shape), ", and on one device ", bracketed(right_.shape));
    if (!std::isfinite(own->digest.squares)) return "is not finite";
    if (!std::isfinite(right_.digest.squares)) return "is finite, and on one device it is not";
    if (!std::isfinite(parting_.distance.error)) return "should be zero";
    return cat(std::setprecision(3), "is ", parting_.distance.error * 100, "% off; rounding explains ",
               std::setprecision(2), parting_.bound * 100, '%');
  }

  [[nodiscard]] bool is_callers_work() const { return right_.role == "input" || right_.role == "output gradient"; }

  const TraceComparison& comparison_;
  TraceParting parting_;
  const TracedTensor& right_ = *parting_.right;
  const TracedCall& call_ = comparison_.call_of(right_);
  int rank_ = parting_.distance.worst.rank;
};

inline std::function<HostObservation(int)> noisy_runs_of(const TracedSides& sides) {
  return [&sides](int number) { return sides.one_device({{"noise", number}}); };
}

inline Location with_wrong_elements(Location location, const PartingLocator& locator, const TracedSides& sides) {
  for (std::string& line : locator.wrong_elements(sides)) location.details.push_back(std::move(line));
  return location;
}

/// `failure` is the judge's verdict on the traced run, in which the ranks have observed `seen`.
inline std::optional<Location> locate_in_training(const Outcome& failure, const HostObservations& seen,
                                                  TraceRules rules, const TracedSides& sides) {
  if (!failure.wrong_result || failure.wrong_result->step == 0) return location_of_result(failure);
  rules.last_step = failure.wrong_result->step;
  const TraceComparison comparison(std::move(rules), sides.one_device(Json::object()), seen, noisy_runs_of(sides));
  if (comparison.parting()) {
    const PartingLocator locator(comparison);
    if (auto one_sided = locator.of_one_sided_module()) return one_sided;
    return with_wrong_elements(locator.of_module(), locator, sides);
  }
  if (auto left_out = outermost_call_left_out(comparison)) return left_out;
  Location location = location_of_result(failure, comparison.clears_gradient_of(failure.wrong_result->name)).value();
  location.trace = comparison.points();
  if (!location.trace.empty()) location.details = {"every traced output and gradient agrees until then"};
  return location;
}

/// It gives nothing if the code has no probes, or if they all agree.
inline std::optional<Location> locate_by_probes(const TracedSides& sides) {
  const HostObservation reference = sides.one_device(Json::object());
  if (Trace(reference).tensors().empty()) return std::nullopt;
  const HostObservations seen = sides.ranks(Json::object());
  // All of the ranks work on the same data.
  const TraceRules rules{.mesh_of_step = [&](int /*step*/) { return Mesh{.tp = static_cast<int>(seen.size())}; },
                         .scales_gradients = false};
  const TraceComparison comparison(rules, reference, seen, noisy_runs_of(sides));
  if (!comparison.parting()) return std::nullopt;
  const PartingLocator locator(comparison);
  return with_wrong_elements(locator.of_probe(), locator, sides);
}

}  // namespace stridecheck::detail
