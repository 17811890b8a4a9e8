#pragma once

#include <cstddef>
#include <optional>
#include <stridecheck/search/verdict.hpp>
#include <stridecheck/tensor/compare_observations.hpp>
#include <stridecheck/training/curves.hpp>
#include <stridecheck/training/damage.hpp>
#include <stridecheck/training/engine_run.hpp>
#include <stridecheck/training/pattern.hpp>
#include <stridecheck/training/reference.hpp>
#include <string>
#include <vector>

namespace stridecheck::detail {

/// Finds the first step, and in it the first quantity, at which a rank differs from the reference.
class TrainingJudge {
 public:
  TrainingJudge(const TrainingCase& plan, const TrainingReference& reference)
      : plan_(plan), reference_(reference), places_(places_of(plan)), buffers_(Model(plan, 0, at::kCPU).buffers) {}

  Outcome judge(const Observations& observations) {
    if (auto damage = find_damage(observations)) return *damage;
    const Trace& trace = reference_.trace();
    for (snapshot_ = 0; snapshot_ < trace.size(); ++snapshot_) {
      lowest_ = nullptr;
      for (rank_ = 0; rank_ < static_cast<std::size_t>(world_at(plan_, std::max(static_cast<int>(snapshot_) - 1, 0)));
           ++rank_) {
        if (!observations[rank_]) continue;
        seen_ = &*observations[rank_];
        if (snapshot_ > 0) check_report();
        check_state();
        if (first_) {
          first_->curves = training_curves(plan_, trace, *seen_);
          return *first_;
        }
        if (lowest_ == nullptr) lowest_ = seen_;
      }
    }
    if (trace.size() <= plan_.steps.size()) return {.verdict = Verdict::inconclusive};
    const bool updates = !std::ranges::equal(trace.front().weights, trace.back().weights,
                                             [](const auto& a, const auto& b) { return a.equal(b); });
    return {.exact = exact_weights_, .updates = updates};
  }

 private:
  [[nodiscard]] const Snapshot& expected() const { return reference_.trace()[snapshot_]; }

  void fail(const std::string& what, const std::string& problem, std::vector<std::string> details = {}) {
    const std::string when = snapshot_ == 0 ? "after initialisation" : cat("step ", snapshot_);
    if (!first_)
      first_ = {Verdict::mismatch, static_cast<int>(rank_), cat(when, ", rank ", rank_, ", ", what, ": ", problem),
                std::move(details)};
  }

  [[nodiscard]] at::Tensor find(const Observation& observation, std::string_view what, std::size_t index) const {
    const auto found = observation.tensors.find(observed_name(snapshot_, what, index));
    return found == observation.tensors.end() ? at::Tensor() : found->second;
  }

  /// False if it differs. With no `ulp` it must be equal; otherwise it may lie a few of them, and the spread, away.
  bool check(const std::string& what, const at::Tensor& got, const TrainingReference::Quantity& quantity,
             std::optional<Dtype> ulp) {
    if (first_) return true;
    const at::Tensor right = quantity(expected()).to(at::kCPU, at::kDouble);
    if (got.sizes() != right.sizes()) {
      fail(what, cat("shape ", got.sizes(), ", expected ", right.sizes()));
      return true;
    }
    Expected bounded{right};
    if (ulp && compare_elements(got, bounded).wrong.empty()) return true;
    if (ulp) bounded.bound = TrainingReference::floor_for(right, *ulp);
    if (ulp && !compare_elements(got, bounded).wrong.empty())
      bounded.bound = bounded.bound + reference_.spread(snapshot_, quantity);
    const Comparison comparison = compare_elements(got, bounded);
    if (!comparison.wrong.empty()) fail(what, wrong_count_text(comparison, got), comparison.lines);
    return comparison.wrong.empty();
  }

  void add_pattern(std::string_view what, const at::Tensor& got, const at::Tensor& right, std::size_t place) {
    std::vector<at::Tensor> local;
    for (const auto& of_rank : expected().local_gradients) local.push_back(of_rank[place]);
    if (std::string pattern = pattern_of(what, got, right, local); !pattern.empty())
      first_->details.push_back(std::move(pattern));
  }

  void check_report() {
    const Json& notes = seen_->notes.at("steps").at(std::to_string(snapshot_));
    const auto check_equal = [&](const char* key, const char* what, const Json& right) {
      if (notes.contains(key) && notes[key] != right) fail(what, cat("got ", notes[key], ", expected ", right));
    };
    if (const auto losses = notes["losses"].get<std::vector<double>>(); !losses.empty()) {
      check("losses", at::tensor(losses), [&](const Snapshot& s) { return s.losses[rank_]; }, Dtype::float32);
    }
    check_equal("skipped", "skipped", expected().skipped);
    check_equal("loss_scale", "loss scale", expected().scale);
    check_equal("optimizer_steps", "optimizer steps", expected().optimizer_steps);
    if (expected().skipped) return;
    for (std::size_t place = 0; place < places_.size() && notes["has_gradients"] == true; ++place)
      check_gradient(place);
    if (notes.contains("gradient_norm")) {
      const Dtype precision = plan_.master_weights ? Dtype::float32 : Dtype::bfloat16;
      check("gradient norm", at::scalar_tensor(notes["gradient_norm"].get<double>(), at::kDouble), &Snapshot::norm,
            precision);
    }
  }

  void check_gradient(std::size_t place) {
    const auto gradient = [place](const Snapshot& s) {
      return s.gradients[place].defined() ? s.gradients[place] : at::zeros_like(s.weights[place]);
    };
    const at::Tensor found = find(*seen_, "gradient", place);
    const at::Tensor got = found.defined() ? real_view(found) : at::zeros(expected().weights[place].sizes());
    const auto ulp = exact_gradients_ ? std::nullopt : std::optional(part_dtype(places_[place].dtype));
    if (!check("gradient of " + places_[place].name, got, gradient, ulp))
      add_pattern("gradient", got, gradient(expected()), place);
  }

  void check_weight(std::size_t place) {
    const std::string& name = places_[place].name;
    const Dtype dtype = places_[place].dtype;
    const at::Tensor got = find(*seen_, "weight", place);
    if (!got.defined()) return fail(name, "missing");
    if (dtype_of(got) != dtype)
      return fail(name, cat("dtype ", stridecheck::name(dtype_of(got)), ", expected ", stridecheck::name(dtype)));
    const bool exact = exact_weights_ || snapshot_ == 0 || places_[place].spec.frozen;
    const auto weight = [place](const Snapshot& s) { return s.weights[place]; };
    if (!check(name, real_view(got), weight, exact ? std::nullopt : std::optional(part_dtype(dtype))) &&
        snapshot_ > 0) {
      const at::Tensor before = weight(reference_.trace()[snapshot_ - 1]).to(at::kCPU, at::kDouble);
      add_pattern("update", real_view(got) - before, weight(expected()).cpu() - before, place);
    }
    // Within the bound is not enough for copies of one tensor.
    const auto check_copy = [&](const at::Tensor& other, const std::string& problem) {
      const Comparison comparison = first_ || !other.defined() ? Comparison{} : compare_elements(got, {other});
      if (!comparison.wrong.empty()) fail(name, problem, comparison.lines);
    };
    check_copy(find(*seen_, "weight", places_[place].owner), "no longer tied to " + places_[places_[place].owner].name);
    if (lowest_ != nullptr) check_copy(find(*lowest_, "weight", place), "differs from a lower rank's");
    if (snapshot_ == 0 || !expected().skipped) return;
    const auto before = seen_->tensors.find(observed_name(snapshot_ - 1, "weight", place));
    if (before != seen_->tensors.end()) check_copy(before->second, "changed in a skipped step");
  }

  void check_state() {
    for (std::size_t place = 0; place < places_.size(); ++place) check_weight(place);
    for (std::size_t index = 0; index < buffers_.size(); ++index) {
      const at::Tensor got = find(*seen_, "buffer", index);
      const std::string what = cat("buffer ", index);
      if (!got.defined() || got.dtype() != buffers_[index].dtype()) return fail(what, "missing, or of another dtype");
      check(what, got, [&](const Snapshot& /*any*/) { return buffers_[index]; }, std::nullopt);
    }
  }

  const TrainingCase& plan_;
  const TrainingReference& reference_;
  std::vector<Place> places_;
  std::vector<at::Tensor> buffers_;
  bool exact_gradients_ = has_exact_gradients(plan_);
  bool exact_weights_ = has_exact_weights(plan_);
  std::size_t snapshot_ = 0;
  std::size_t rank_ = 0;
  const Observation* seen_ = nullptr;
  const Observation* lowest_ = nullptr;
  std::optional<Outcome> first_;
};

}  // namespace stridecheck::detail
