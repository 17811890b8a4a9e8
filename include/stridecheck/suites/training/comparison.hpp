#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <memory>
#include <optional>
#include <stridecheck/judge/judge.hpp>
#include <stridecheck/judge/pattern.hpp>
#include <stridecheck/suites/training/curves.hpp>
#include <stridecheck/suites/training/engine_results.hpp>
#include <stridecheck/suites/training/gradient_probes.hpp>
#include <stridecheck/suites/training/outline.hpp>
#include <stridecheck/suites/training/reported_loss.hpp>
#include <string>
#include <utility>
#include <vector>

namespace stridecheck::detail {

/// Takes the judge through one snapshot of a training run, and stops at the first quantity that differs.
class SnapshotComparison {
 public:
  SnapshotComparison(const TrainingCase& drawn, const ModelOutline& model, const TrainingRequirements& right,
                     const EngineResults& results, std::size_t snapshot)
      : drawn_(drawn),
        model_(model),
        right_(right),
        results_(results),
        snapshot_(snapshot),
        mesh_(results.mesh_of(snapshot)),
        judge_(mesh_, results.observations()),
        returned_(results.returned(snapshot)) {}

  std::optional<Outcome> first_mismatch() {
    if (returned_.empty()) return std::nullopt;
    if (snapshot_ > 0) check_step();
    for (std::size_t place = 0; place < model_.parameters.size() && !first_; ++place) check_weight(place);
    for (std::size_t index = 0; index < model_.buffers.size() && !first_; ++index)
      record(judge_.check(right_.buffer(snapshot_, index)), Kind::buffer, cat(index));
    for (const int rank : returned_) check_own_buffers(rank);
    return first_;
  }

 private:
  using Kind = WrongResult::Kind;

  [[nodiscard]] const Json& report_of(int rank) const { return results_.report_of(rank, snapshot_); }
  [[nodiscard]] bool is_skipped() const { return right_.report(snapshot_).at("skipped") == true; }
  [[nodiscard]] std::size_t share_of(int rank) const { return static_cast<std::size_t>(mesh_.data_index(rank)); }

  void record(const std::optional<Difference>& difference, Kind kind, const std::string& name) {
    if (!difference || first_) return;
    const char* prefix = kind == Kind::gradient ? "gradient of " : kind == Kind::buffer ? "buffer " : "";
    first_ = difference->outcome(snapshot_ == 0 ? "after initialisation" : cat("step ", snapshot_), prefix + name);
    first_->wrong_result = {static_cast<int>(snapshot_), kind, name, has_right_gradients_};
  }

  /// `stored` is the tensor whose rounding blurs the change.
  void add_pattern(WrongChange change, const HostTensor& stored, std::size_t place) {
    const double roundoff = model_.exact_gradients ? 0 : right_.gradient_roundoff(place);
    for (std::int64_t index = 0; const double right : change.right) {
      const double of_storing = std::abs(stored.number(index++)) * unit_roundoff(stored.dtype());
      change.rounding.push_back(2 * (of_storing + std::abs(right) * roundoff));
    }
    const bool has_rows = !stored.shape().empty() && !model_.parameters[place].excerpt;
    change.rows = has_rows ? stored.shape().front() : 1;
    change.terms = right_.terms(snapshot_, place);
    if (std::string pattern = pattern_of(change); !pattern.empty()) first_->details.push_back(std::move(pattern));
  }

  void check_step() {
    for (const int rank : returned_) check_report(rank);
    if (is_skipped()) return;
    const HostObservations with_gradients = results_.with_gradients(snapshot_);
    Judge judge(mesh_, with_gradients);
    for (std::size_t place = 0; place < model_.parameters.size() && !first_; ++place) check_gradient(judge, place);
    has_right_gradients_ = std::ranges::any_of(with_gradients, [](const auto& seen) { return seen.has_value(); });
    for (const int rank : returned_) {
      if (first_ || !report_of(rank).contains("gradient_norm")) continue;
      const HostTensor norm = HostTensor::of_numbers({}, {report_of(rank)["gradient_norm"].get<double>()});
      record(judge_.check_value(rank, norm, right_.gradient_norm(snapshot_)), Kind::gradient_norm, "gradient norm");
    }
  }

  /// What the rank reports under the key. A joined reference has the mean over all ranks, so that is taken for it, and
  /// there are no numbers unless every rank has reported as many.
  [[nodiscard]] Numbers reported_losses(int rank, const char* key) const {
    const auto numbers_of = [&](int other) {
      const Json reported = report_of(other).value(key, Json::array());
      return reported.is_array() ? reported.get<Numbers>() : Numbers{reported.get<double>()};
    };
    if (!model_.is_joined) return numbers_of(rank);
    if (std::ssize(returned_) < mesh_.world()) return {};
    Numbers mean(numbers_of(rank).size());
    for (const int other : returned_) {
      if (numbers_of(other).size() != mean.size()) return {};
      mean = minus(mean, numbers_of(other), -1.0 / mesh_.world());
    }
    return mean;
  }

  void check_report(int rank) {
    if (first_) return;
    const std::size_t share = model_.is_joined ? 0 : share_of(rank);
    if (Numbers losses = reported_losses(rank, "losses"); !losses.empty()) {
      const Shape shape{std::ssize(losses)};
      record(
          judge_.check_value(rank, HostTensor::of_numbers(shape, std::move(losses)), right_.losses(snapshot_, share)),
          Kind::loss, model_.is_joined ? "the mean of all ranks' losses" : "losses");
    }
    for (const double loss : reported_losses(rank, "loss")) check_single_loss(rank, share, loss);
    const Json& report = report_of(rank);
    for (const auto& item : right_.report(snapshot_).items()) {
      if (!report.contains(item.key()) || report[item.key()] == item.value()) continue;
      std::string what = item.key();
      std::ranges::replace(what, '_', ' ');
      record(Difference{rank, cat("got ", report[item.key()], ", expected ", item.value())}, Kind::scaler, what);
    }
  }

  void check_single_loss(int rank, std::size_t own_share, double got) {
    std::vector<std::vector<BoundedNumber>> by_share;
    for (int share = 0; share < (model_.is_joined ? 1 : mesh_.data_size()); ++share) {
      const RightValues losses = right_.losses(snapshot_, static_cast<std::size_t>(share));
      by_share.push_back(loss_summaries(losses, drawn_.accumulation, model_.loss_dtype));
    }
    if (is_loss_summary(got, by_share, own_share)) return;
    const Numbers losses = right_.losses(snapshot_, own_share).value.numbers();
    record(Difference{rank, cat("got ", got, ", which is not the mean, the sum or the last of ", bracketed(losses))},
           Kind::loss, "loss");
  }

  void check_gradient(Judge& judge, std::size_t place) {
    const Requirement required = results_.placed(right_.gradient(snapshot_, place), snapshot_, place);
    const std::optional<Difference> difference = judge.check(required);
    record(difference, Kind::gradient, model_.parameters[place].name);
    if (difference && difference->got.defined())
      add_pattern({"gradient", difference->got.numbers(), required.right.value.numbers()}, required.right.value, place);
  }

  [[nodiscard]] Copy whole_weight(std::size_t snapshot, std::size_t place) const {
    return results_.whole_weight(snapshot, place, right_.plain_weight(0, place));
  }

  void check_weight(std::size_t place) {
    const Requirement required = results_.placed(right_.weight(snapshot_, place), snapshot_, place);
    const auto difference = judge_.check(required);
    record(difference, Kind::weight, model_.parameters[place].name);
    if (difference && difference->got.defined() && snapshot_ > 0) {
      const HostTensor right_before = right_.plain_weight(snapshot_ - 1, place);
      const HostTensor got_before = whole_weight(snapshot_ - 1, place).tensor;
      const Numbers got =
          minus(difference->got.numbers(), (got_before.defined() ? got_before : right_before).numbers());
      const Numbers expected = minus(required.right.value.numbers(), right_before.numbers());
      add_pattern({"update", got, expected}, required.right.value, place);
    }
    // Being within the bound is not enough for what must be a copy.
    const std::size_t owner = model_.parameters[place].owner;
    if (owner != place) check_equal(place, snapshot_, owner, "no longer tied to " + model_.parameters[owner].name);
    if (is_skipped()) check_equal(place, snapshot_ - 1, place, "changed in a skipped step");
  }

  /// The weight must equal another. Wholes are compared, since a rank may hold other pieces of the two.
  void check_equal(std::size_t place, std::size_t other_snapshot, std::size_t other_place, const std::string& problem) {
    if (first_) return;
    const Copy weight = whole_weight(snapshot_, place);
    const Copy other = whole_weight(other_snapshot, other_place);
    if (!weight.tensor.defined() || !other.tensor.defined()) return;
    const RightValues right{.value = other.tensor, .excerpt = model_.parameters[place].excerpt};
    if (const auto difference = judge_.check_value(weight.rank, weight.tensor, right))
      record(Difference{weight.rank, problem, difference->lines}, Kind::weight, model_.parameters[place].name);
  }

  /// A rank reports no buffers if its engine trains a copy of the module.
  void check_own_buffers(int rank) {
    const std::vector<std::string> names = right_.own_buffer_names(snapshot_);
    if (first_ || names.empty() || !report_of(rank).value("has_buffers", false)) return;
    for (std::size_t index = 0; index < names.size() && !first_; ++index)
      record(judge_.check_on(rank, right_.own_buffer(snapshot_, share_of(rank), index)), Kind::buffer, names[index]);
  }

  const TrainingCase& drawn_;
  const ModelOutline& model_;
  const TrainingRequirements& right_;
  const EngineResults& results_;
  std::size_t snapshot_;
  Mesh mesh_;
  Judge judge_;
  std::vector<int> returned_;
  bool has_right_gradients_ = false;
  std::optional<Outcome> first_;
};

/// Finds the first step, and in it the first quantity, at which the ranks differ from the reference. The outcome's
/// probes refer to the case.
inline Outcome compare_training(const TrainingCase& drawn, ModelOutline model,
                                std::shared_ptr<const ReferenceRuns> runs, const HostObservations& observations) {
  if (auto damage = find_damage(observations)) return *damage;
  const auto compared =
      std::make_shared<const ComparedTraining>(drawn, std::move(model), std::move(runs), observations);
  const TrainingRequirements& right = compared->right;
  const std::size_t places = compared->model.parameters.size();
  for (std::size_t snapshot = 0; snapshot < right.snapshots(); ++snapshot) {
    auto mismatch = SnapshotComparison(drawn, compared->model, right, compared->results, snapshot).first_mismatch();
    if (!mismatch) continue;
    mismatch->curves = training_curves(drawn, right, places, *observations[static_cast<std::size_t>(mismatch->rank)]);
    return *mismatch;
  }
  if (right.snapshots() <= drawn.steps.size()) return {.verdict = Verdict::inconclusive};
  bool updates = false;
  for (std::size_t place = 0; place < places && !updates; ++place)
    updates = right.plain_weight(0, place).numbers() != right.plain_weight(drawn.steps.size(), place).numbers();
  return {.exact = compared->model.exact_weights, .updates = updates, .probes = [compared] {
            return gradient_probes(compared);
          }};
}

}  // namespace stridecheck::detail
