#pragma once

// Compares what the ranks of a mesh report with one device, step by step.
//
// Invariants:
// - A rank reports only what it holds, so most tensors are absent on some ranks. But every weight must be whole
//   somewhere, and so must every trained weight's gradient if the engine reports any.
// - Every copy of a weight or gradient is compared, and the copies must be equal to each other.
// - Within a step the order is that of cause and effect: losses, the scaler, gradients, their norm, and weights.

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <ranges>
#include <stridecheck/judge/judge.hpp>
#include <stridecheck/judge/pattern.hpp>
#include <stridecheck/suites/parallel/masks.hpp>
#include <stridecheck/suites/parallel/requirements.hpp>
#include <string>
#include <utility>
#include <vector>

namespace stridecheck::detail {

/// A weight's name without its numbers, so that a run's sensitivity has one figure for all blocks and experts.
inline std::string kind_of_weight(std::string name) {
  std::erase_if(name, [](char letter) { return letter >= '0' && letter <= '9'; });
  if (const std::size_t dots = name.find(".."); dots != std::string::npos) name.erase(dots, 1);
  return name;
}

class ParallelComparison {
 public:
  ParallelComparison(const ParallelCase& drawn, std::shared_ptr<const ReferenceRuns> runs,
                     HostObservations observations)
      : drawn_(drawn), runs_(std::move(runs)), observations_(std::move(observations)) {}

  [[nodiscard]] Outcome outcome() const {
    bool has_compared = !drawn_.model.dropout;
    for (int step = 0; step <= std::ssize(drawn_.steps); ++step) {
      if (auto failure = first_difference(step))
        return right_.is_decided(step) ? *failure : Outcome{Verdict::inconclusive};
      Outcome of_masks = judge_masks(mesh_of_step(step), observations_, of_step(step, ""));
      if (of_masks.verdict == Verdict::mismatch) return of_masks;
      has_compared = has_compared || of_masks.verdict == Verdict::match;
    }
    return {.verdict = has_compared ? Verdict::match : Verdict::inconclusive};
  }

  /// They ask about the first step. `self` keeps the comparison alive.
  static std::vector<GradientProbe> probes(const std::shared_ptr<const ParallelComparison>& self) {
    const ParallelCase& drawn = self->drawn_;
    std::vector<GradientProbe> probes;
    if (drawn.model.dropout || !self->right_.has(of_step(1, "gradient norm"))) return probes;
    for (const WeightFacts& weight : self->weights_) {
      if (weight.is_statistic || drawn.model.is_frozen(weight.name)) continue;
      probes.push_back({std::string(name(drawn.dtype)), kind_of_weight(weight.name), weight.name,
                        [self, weight](double factor) { return self->shows_factor(weight, factor); }});
    }
    return probes;
  }

 private:
  using Kind = WrongResult::Kind;

  [[nodiscard]] const Mesh& mesh_of_step(int step) const { return drawn_.mesh_at(std::max(step - 1, 0)); }

  [[nodiscard]] bool some_rank_reports(const std::string& prefix) const {
    return std::ranges::any_of(observations_, [&](const std::optional<HostObservation>& seen) {
      if (!seen) return false;
      const auto next = seen->tensors.lower_bound(prefix);
      return next != seen->tensors.end() && next->first.starts_with(prefix);
    });
  }

  [[nodiscard]] bool reports_gradients(int step) const {
    const auto is_reported = [&](const WeightFacts& weight) {
      return some_rank_reports(of_step(step, "gradient " + weight.name));
    };
    return right_.has(of_step(step, "gradient norm")) && std::ranges::any_of(weights_, is_reported);
  }

  /// The ranks that hold pieces of a weight must say the same of it, so the first is asked.
  [[nodiscard]] Requirement requirement(int step, const std::string& what, const WeightFacts& weight,
                                        RightValues right) const {
    Requirement required{.name = of_step(step, what + " " + weight.name), .right = std::move(right)};
    required.replicas_agree = true;
    required.may_be_absent = true;
    const Json::json_pointer place = Json::json_pointer("/placements") / std::to_string(step) / weight.name;
    for (const auto& seen : observations_) {
      if (!seen || !seen->notes.contains(place)) continue;
      required.placements = read_placements({seen->notes.at(place), "the placements of " + weight.name});
      break;
    }
    return required;
  }

  [[nodiscard]] std::optional<Outcome> first_difference(int step) const {
    Judge judge(mesh_of_step(step), observations_);
    for (auto& [what, right] : numbers_before_gradients(step)) {
      if (auto failure = check_numbers(judge, step, what, std::move(right))) return failure;
    }
    const bool has_gradients = reports_gradients(step);
    // Backward begins at the head, so the first gradient to be wrong is nearest to the cause.
    for (const WeightFacts& weight : std::views::reverse(weights_)) {
      if (!has_gradients || weight.is_statistic || drawn_.model.is_frozen(weight.name)) continue;
      const Requirement required = requirement(step, "gradient", weight, right_.gradient(step, weight));
      if (const auto difference = judge.check(required))
        return with_pattern(*difference, {step, Kind::gradient, weight.name}, required.right, {});
    }
    if (const std::string norm = of_step(step, "gradient norm"); right_.has(norm)) {
      if (auto failure = check_numbers(judge, step, "gradient norm", right_.numbers(norm))) return failure;
    }
    for (const WeightFacts& weight : std::views::reverse(weights_)) {
      const Requirement required = requirement(step, "weight", weight, right_.weight(step, weight));
      const WrongResult result{step, weight.is_statistic ? Kind::buffer : Kind::weight, weight.name, has_gradients};
      if (const auto difference = judge.check(required))
        return with_pattern(*difference, result, required.right, starting_value(drawn_, weight));
    }
    return std::nullopt;
  }

  [[nodiscard]] std::vector<std::pair<std::string, RightValues>> numbers_before_gradients(int step) const {
    std::vector<std::pair<std::string, RightValues>> numbers;
    if (step == 0) return numbers;
    const auto add = [&](const std::string& what) { numbers.emplace_back(what, right_.numbers(of_step(step, what))); };
    for (int share = 0; share < mesh_of_step(step).data_size(); ++share) add(cat("losses of share ", share));
    add("mean loss");
    const auto index = static_cast<std::size_t>(step) - 1;
    numbers.emplace_back("skipped", RightValues{HostTensor::filled({}, drawn_.steps[index].overflow ? 1 : 0)});
    numbers.emplace_back("loss scale", RightValues{HostTensor::filled({}, scales_after_steps(drawn_)[index])});
    return numbers;
  }

  /// An engine need not report these at all.
  std::optional<Outcome> check_numbers(Judge& judge, int step, const std::string& what, RightValues right) const {
    Requirement required{.name = of_step(step, what), .right = std::move(right)};
    for (int rank = 0; const auto& seen : observations_) {
      const bool is_reported = seen && seen->tensors.contains(required.name);
      if (const auto difference = is_reported ? judge.check_on(rank, required) : std::nullopt)
        return outcome_of(*difference, {step, kind_of_number(what), what, reports_gradients(step)});
      ++rank;
    }
    return std::nullopt;
  }

  static Kind kind_of_number(const std::string& what) {
    if (what == "gradient norm") return Kind::gradient_norm;
    return what == "skipped" || what == "loss scale" ? Kind::scaler : Kind::loss;
  }

  static Outcome outcome_of(const Difference& difference, const WrongResult& result) {
    Outcome outcome = difference.outcome(result.step == 0 ? "at the start" : cat("step ", result.step),
                                         (result.kind == Kind::gradient ? "gradient of " : "") + result.name);
    outcome.wrong_result = result;
    return outcome;
  }

  /// `origin` is a weight's starting value, and is not defined for a gradient.
  static Outcome with_pattern(const Difference& difference, const WrongResult& result, const RightValues& right,
                              const HostTensor& origin) {
    Outcome outcome = outcome_of(difference, result);
    if (!difference.got.defined()) return outcome;
    const auto change = [&](const HostTensor& value) {
      return origin.defined() ? minus(value.numbers(), origin.numbers()) : value.numbers();
    };
    const Numbers rounding = right.bound.defined() ? right.bound.numbers() : Numbers(right.value.numbers().size());
    const std::string pattern = pattern_of({origin.defined() ? "update" : "gradient",
                                            change(difference.got),
                                            change(right.value),
                                            {},
                                            rounding,
                                            right.value.shape().front()});
    if (!pattern.empty()) outcome.details.push_back(pattern);
    return outcome;
  }

  /// Without gradients, only plain SGD says what the weight would have become.
  [[nodiscard]] bool shows_factor(const WeightFacts& weight, double factor) const {
    const bool has_gradients = reports_gradients(1);
    if (!right_.is_decided(1) || (!has_gradients && (drawn_.adam || drawn_.clip > 0))) return false;
    const Requirement required = has_gradients ? requirement(1, "gradient", weight, right_.gradient(1, weight))
                                               : requirement(1, "weight", weight, right_.weight(1, weight));
    Judge judge(mesh_of_step(1), observations_);
    for (const Copy& copy : judge.copies_of(required)) {
      if (!copy.tensor.defined()) continue;
      const Numbers got = copy.tensor.numbers();
      const Numbers change = has_gradients ? got : minus(got, starting_value(drawn_, weight).numbers());
      const HostTensor wrong = HostTensor::of_numbers(weight.shape, minus(got, change, 1 - factor));
      return judge.check_value(copy.rank, wrong, required.right).has_value();
    }
    return false;
  }

  ParallelCase drawn_;
  std::shared_ptr<const ReferenceRuns> runs_;
  HostObservations observations_;
  ParallelRequirements right_{drawn_, *runs_};
  std::vector<WeightFacts> weights_ = weights_of(drawn_);
};

inline Outcome compare_parallel(const ParallelCase& drawn, std::shared_ptr<const ReferenceRuns> runs,
                                const HostObservations& observations) {
  const auto comparison = std::make_shared<const ParallelComparison>(drawn, std::move(runs), observations);
  Outcome outcome = comparison->outcome();
  if (outcome.verdict == Verdict::match)
    outcome.probes = [comparison] { return ParallelComparison::probes(comparison); };
  return outcome;
}

}  // namespace stridecheck::detail
