#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <stridecheck/judge/judge.hpp>
#include <stridecheck/judge/pattern.hpp>
#include <stridecheck/suites/training/curves.hpp>
#include <stridecheck/suites/training/outline.hpp>
#include <stridecheck/suites/training/reported_loss.hpp>
#include <string>
#include <vector>

namespace stridecheck::detail {

/// Takes the judge through one snapshot of a training run, and stops at the first quantity that differs.
class SnapshotComparison {
 public:
  SnapshotComparison(const TrainingCase& drawn, const ModelOutline& model, const TrainingRequirements& right,
                     const HostObservations& observations, std::size_t snapshot)
      : drawn_(drawn),
        model_(model),
        right_(right),
        observations_(observations),
        snapshot_(snapshot),
        mesh_(mesh_of(snapshot)),
        judge_(mesh_, observations) {
    for (int rank = 0; rank < mesh_.world(); ++rank) {
      if (observations[static_cast<std::size_t>(rank)]) returned_.push_back(rank);
    }
  }

  std::optional<Outcome> first_mismatch() {
    if (returned_.empty()) return std::nullopt;
    if (snapshot_ > 0) check_step();
    for (std::size_t place = 0; place < model_.parameters.size() && !first_; ++place) check_weight(place);
    for (std::size_t index = 0; index < model_.buffers.size() && !first_; ++index)
      record(judge_.check(right_.buffer(snapshot_, index)), cat("buffer ", index));
    return first_;
  }

 private:
  [[nodiscard]] const HostObservation& seen(int rank) const { return *observations_[static_cast<std::size_t>(rank)]; }
  [[nodiscard]] const Json& report_of(int rank) const {
    return seen(rank).notes.at("steps").at(std::to_string(snapshot_));
  }
  [[nodiscard]] bool is_skipped() const { return right_.report(snapshot_).at("skipped") == true; }

  [[nodiscard]] Mesh mesh_of(std::size_t snapshot) const {
    return drawn_.mesh_at(std::max(static_cast<int>(snapshot) - 1, 0));
  }

  /// An engine that does not say how it holds its parameters reports them whole. A resumed one may hold them otherwise.
  [[nodiscard]] Placements placements_of(std::size_t snapshot, std::size_t place) const {
    const Json& notes = seen(returned_.front()).notes;
    const std::string key = std::to_string(snapshot);
    if (!notes.contains("placements") || !notes["placements"].contains(key)) return {};
    const std::vector<Field> listed = Field(notes["placements"][key], "placements()").items();
    if (listed.size() != model_.parameters.size()) throw Error("placements() must have one item for each parameter");
    return read_placements(listed[place]);
  }

  [[nodiscard]] Requirement placed_weight(std::size_t snapshot, std::size_t place) const {
    Requirement required = right_.weight(snapshot, place);
    required.placements = placements_of(snapshot, place);
    return required;
  }

  void record(const std::optional<Difference>& difference, const std::string& what) {
    if (difference && !first_)
      first_ = difference->outcome(snapshot_ == 0 ? "after initialisation" : cat("step ", snapshot_), what);
  }

  void add_pattern(std::string_view what, const Numbers& got, const Numbers& expected, std::size_t place) {
    std::string pattern = pattern_of(what, got, expected, right_.local_gradients(snapshot_, place));
    if (!pattern.empty()) first_->details.push_back(std::move(pattern));
  }

  void check_step() {
    for (const int rank : returned_) check_report(rank);
    if (is_skipped()) return;
    check_gradients();
    for (const int rank : returned_) {
      if (first_ || !report_of(rank).contains("gradient_norm")) continue;
      const HostTensor norm = HostTensor::of_numbers({}, {report_of(rank)["gradient_norm"].get<double>()});
      record(judge_.check_value(rank, norm, right_.gradient_norm(snapshot_)), "gradient norm");
    }
  }

  void check_report(int rank) {
    if (first_) return;
    const Json& report = report_of(rank);
    if (auto losses = report.at("losses").get<Numbers>(); !losses.empty()) {
      const Shape shape{std::ssize(losses)};
      const RightValues expected = right_.losses(snapshot_, static_cast<std::size_t>(mesh_.data_index(rank)));
      record(judge_.check_value(rank, HostTensor::of_numbers(shape, std::move(losses)), expected), "losses");
    }
    if (report.contains("loss")) check_single_loss(rank, report["loss"].get<double>());
    for (const auto& item : right_.report(snapshot_).items()) {
      if (!report.contains(item.key()) || report[item.key()] == item.value()) continue;
      std::string what = item.key();
      std::ranges::replace(what, '_', ' ');
      record(Difference{rank, cat("got ", report[item.key()], ", expected ", item.value())}, what);
    }
  }

  void check_single_loss(int rank, double got) {
    std::vector<std::vector<BoundedNumber>> by_share;
    for (int share = 0; share < mesh_.data_size(); ++share) {
      const RightValues losses = right_.losses(snapshot_, static_cast<std::size_t>(share));
      by_share.push_back(loss_summaries(losses, drawn_.accumulation, model_.loss_dtype));
    }
    const auto own = static_cast<std::size_t>(mesh_.data_index(rank));
    if (is_loss_summary(got, by_share, own)) return;
    const Numbers losses = right_.losses(snapshot_, own).value.numbers();
    record(Difference{rank, cat("got ", got, ", which is not the mean, the sum or the last of ", bracketed(losses))},
           "loss");
  }

  /// Some engines gather the gradients on one rank alone, and a stage may have none. Such ranks are left out.
  void check_gradients() {
    HostObservations with_gradients = observations_;
    for (const int rank : returned_) {
      if (report_of(rank).at("has_gradients") != true) with_gradients[static_cast<std::size_t>(rank)].reset();
    }
    Judge judge(mesh_, with_gradients);
    for (std::size_t place = 0; place < model_.parameters.size() && !first_; ++place) check_gradient(judge, place);
  }

  void check_gradient(Judge& judge, std::size_t place) {
    Requirement required = right_.gradient(snapshot_, place);
    required.placements = placements_of(snapshot_, place);
    const std::optional<Difference> difference = judge.check(required);
    record(difference, "gradient of " + model_.parameters[place].name);
    if (difference && difference->got.defined())
      add_pattern("gradient", difference->got.numbers(), required.right.value.numbers(), place);
  }

  void check_weight(std::size_t place) {
    const Requirement required = placed_weight(snapshot_, place);
    const auto difference = judge_.check(required);
    record(difference, model_.parameters[place].name);
    if (difference && difference->got.defined() && snapshot_ > 0) {
      const Numbers before = right_.plain_weight(snapshot_ - 1, place).numbers();
      add_pattern("update", minus(difference->got.numbers(), before), minus(required.right.value.numbers(), before),
                  place);
    }
    // Being within the bound is not enough for what must be a copy.
    const std::size_t owner = model_.parameters[place].owner;
    if (owner != place) check_equal(place, snapshot_, owner, "no longer tied to " + model_.parameters[owner].name);
    if (is_skipped()) check_equal(place, snapshot_ - 1, place, "changed in a skipped step");
  }

  /// One whole copy of a weight. Any will do, because the copies have been compared with each other.
  [[nodiscard]] Copy whole_weight(std::size_t snapshot, std::size_t place) const {
    for (const Copy& copy : Judge(mesh_of(snapshot), observations_).copies_of(placed_weight(snapshot, place))) {
      if (copy.tensor.defined()) return copy;
    }
    return {};
  }

  /// The weight must equal another. Wholes are compared, since a rank may hold other pieces of the two.
  void check_equal(std::size_t place, std::size_t other_snapshot, std::size_t other_place, const std::string& problem) {
    if (first_) return;
    const Copy weight = whole_weight(snapshot_, place);
    const Copy other = whole_weight(other_snapshot, other_place);
    if (!weight.tensor.defined() || !other.tensor.defined()) return;
    if (const auto difference = judge_.check_value(weight.rank, weight.tensor, {other.tensor}))
      record(Difference{weight.rank, problem, difference->lines}, model_.parameters[place].name);
  }

  const TrainingCase& drawn_;
  const ModelOutline& model_;
  const TrainingRequirements& right_;
  const HostObservations& observations_;
  std::size_t snapshot_;
  Mesh mesh_;
  Judge judge_;
  std::vector<int> returned_;
  std::optional<Outcome> first_;
};

/// Finds the first step, and in it the first quantity, at which the ranks differ from the reference.
inline Outcome compare_training(const TrainingCase& drawn, const ModelOutline& model, const ReferenceRuns& runs,
                                const HostObservations& observations) {
  if (auto damage = find_damage(observations)) return *damage;
  const TrainingRequirements right(drawn, model, runs);
  for (std::size_t snapshot = 0; snapshot < right.snapshots(); ++snapshot) {
    auto mismatch = SnapshotComparison(drawn, model, right, observations, snapshot).first_mismatch();
    if (!mismatch) continue;
    const HostObservation& seen = *observations[static_cast<std::size_t>(mismatch->rank)];
    mismatch->curves = training_curves(drawn, right, model.parameters.size(), seen);
    return *mismatch;
  }
  if (right.snapshots() <= drawn.steps.size()) return {.verdict = Verdict::inconclusive};
  bool updates = false;
  for (std::size_t place = 0; place < model.parameters.size() && !updates; ++place)
    updates = right.plain_weight(0, place).numbers() != right.plain_weight(drawn.steps.size(), place).numbers();
  return {.exact = model.exact_weights, .updates = updates};
}

}  // namespace stridecheck::detail
