#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <stridecheck/training.hpp>
#include <string>
#include <utility>
#include <vector>

#include "host.hpp"

namespace stridecheck::program {

/// Plain PyTorch on a user's model, in a process that has never run an engine.
class OwnModelReference {
 public:
  OwnModelReference(std::shared_ptr<const PythonHost> host, Json plan)
      : host_(std::move(host)), plan_(std::move(plan)) {
    runs_.push_back(run(0));
  }

  [[nodiscard]] const Observation& plain() const { return runs_.front(); }
  [[nodiscard]] std::string parameter_name(std::size_t index) const {
    return host_->about()["parameters"].at(index).at(0);
  }
  [[nodiscard]] std::size_t parameter_count() const { return host_->about()["parameters"].size(); }

  /// Runs that are nudged by as much as the case's dtypes may round. They are made when first asked for.
  [[nodiscard]] std::span<const Observation> shadows() const {
    constexpr std::size_t shadow_count = 8;
    while (runs_.size() <= shadow_count) runs_.push_back(run(runs_.size()));
    return std::span(runs_).subspan(1);
  }

 private:
  [[nodiscard]] Observation run(std::size_t shadow) const {
    return detail::decode_observation(
        host_->ask_one_rank({{"kind", "train"}, {"plan", plan_}, {"on_one_device", true}, {"shadow", shadow}}));
  }

  std::shared_ptr<const PythonHost> host_;
  Json plan_;
  mutable std::vector<Observation> runs_;
};

/// Finds the first step at which a rank's losses, scale or weights differ from the reference's.
class OwnModelJudge {
 public:
  OwnModelJudge(const TrainingCase& plan, const OwnModelReference& reference) : plan_(plan), reference_(reference) {}

  Outcome judge(const Observations& observations) {
    for (step_ = 0; step_ <= plan_.steps.size(); ++step_) {
      if (detail::contains(reference_.plain().notes["may_overflow_in"], step_)) return {Verdict::inconclusive};
      for (rank_ = 0; rank_ < observations.size(); ++rank_) {
        if (!observations[rank_]) continue;
        auto outcome = check_rank(*observations[rank_], observations[0] ? *observations[0] : *observations[rank_]);
        if (outcome) return shadows_skip_alike() ? *outcome : Outcome{Verdict::inconclusive};
      }
    }
    const auto applied = [](const Json& step) { return !step["losses"].empty() && step["skipped"] == false; };
    return {.updates = std::ranges::any_of(reference_.plain().notes["steps"], applied)};
  }

 private:
  using Quantity = std::function<at::Tensor(const Observation&)>;

  static const Json& report_of(const Observation& observation, std::size_t step) {
    return observation.notes.at("steps").at(std::to_string(step));
  }

  [[nodiscard]] bool shadows_skip_alike() const {
    for (const Observation& shadow : reference_.shadows()) {
      for (std::size_t step = 1; step <= step_; ++step) {
        if (report_of(shadow, step)["skipped"] != report_of(reference_.plain(), step)["skipped"]) return false;
      }
    }
    return true;
  }

  [[nodiscard]] Outcome mismatch(const std::string& what, const std::string& problem,
                                 std::vector<std::string> lines = {}) const {
    const std::string when = step_ == 0 ? "after initialisation" : detail::cat("step ", step_);
    return {Verdict::mismatch, static_cast<int>(rank_), detail::cat(when, ", rank ", rank_, ", ", what, ": ", problem),
            std::move(lines)};
  }

  /// Among thousands of elements some have a small spread by chance, so none gets less than the tensor's median.
  [[nodiscard]] at::Tensor spread(const Quantity& quantity, const at::Tensor& right) const {
    constexpr double margin = 4;
    at::Tensor furthest = at::zeros_like(right);
    for (const Observation& shadow : reference_.shadows())
      furthest = at::maximum(furthest, (quantity(shadow).to(at::kDouble) - right).abs());
    const double infinity = std::numeric_limits<double>::infinity();
    return (at::maximum(furthest, furthest.median()) * margin).nan_to_num(infinity, infinity);
  }

  [[nodiscard]] std::optional<Outcome> check(const std::string& what, const at::Tensor& got,
                                             const Quantity& quantity) const {
    const at::Tensor value = quantity(reference_.plain());
    if (got.sizes() != value.sizes() || got.dtype() != value.dtype())
      return mismatch(what, detail::cat(got.dtype(), got.sizes(), ", expected ", value.dtype(), value.sizes()));
    Expected expected{value.to(at::kDouble)};
    if (step_ > 0) expected.bound = detail::TrainingReference::floor_for(value, plan_.dtype);
    if (step_ > 0 && !detail::compare_elements(got, expected).wrong.empty())
      expected.bound = expected.bound + spread(quantity, expected.value);
    const detail::Comparison comparison = detail::compare_elements(got, expected);
    if (comparison.wrong.empty()) return std::nullopt;
    return mismatch(what, detail::wrong_count_text(comparison, got), comparison.lines);
  }

  [[nodiscard]] std::optional<Outcome> check_report(const Observation& seen) const {
    const Json& report = report_of(seen, step_);
    const auto losses_of = [&](const Observation& observation) {
      return at::tensor(report_of(observation, step_)["losses"].get<std::vector<double>>());
    };
    if (step_ == 0 || !report["losses"].empty()) {
      const std::int64_t window = step_ == 0 ? 0 : detail::window_at(plan_, static_cast<int>(step_) - 1);
      const auto own = [&](const Observation& all) {
        return losses_of(all).narrow(0, static_cast<std::int64_t>(rank_) * window, window);
      };
      if (auto outcome = check("losses", losses_of(seen), own)) return outcome;
    }
    const Json& right = report_of(reference_.plain(), step_);
    for (const char* key : {"skipped", "loss_scale", "optimizer_steps"}) {
      if (report.contains(key) && right.contains(key) && report[key] != right[key])
        return mismatch(key, detail::cat("got ", report[key], ", expected ", right[key]));
    }
    return std::nullopt;
  }

  [[nodiscard]] std::optional<Outcome> check_rank(const Observation& seen, const Observation& lowest) const {
    if (auto outcome = check_report(seen)) return outcome;
    for (std::size_t index = 0; index < reference_.parameter_count(); ++index) {
      const std::string key = detail::observed_name(step_, "weight", index);
      const std::string name = reference_.parameter_name(index);
      const auto weight = [&](const Observation& observation) {
        return detail::real_view(observation.tensors.at(key));
      };
      if (!seen.tensors.contains(key)) return mismatch(name, "missing");
      if (auto outcome = check(name, weight(seen), weight)) return outcome;
      if (const auto copy = detail::compare_elements(weight(seen), {weight(lowest)}); !copy.wrong.empty())
        return mismatch(name, "differs from rank 0's", copy.lines);
    }
    return std::nullopt;
  }

  const TrainingCase& plan_;
  const OwnModelReference& reference_;
  std::size_t step_ = 0;
  std::size_t rank_ = 0;
};

}  // namespace stridecheck::program
