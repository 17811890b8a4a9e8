#pragma once

// Finds the first tensor of a trace in which the ranks differ from one device by more than rounding.
//
// Invariants:
// - Tensors are taken in the order in which one device computed them. So all that the first wrong one was made from
//   has agreed.
// - An engine scales the loss as it likes. So a pass's gradients are compared after the factor is taken out that the
//   first of them shows.
// - The bound is two roundings of the coarsest dtype so far, plus four times the spread of noisy runs. Those nudge
//   every output by one rounding.
// - In 16 bits that spread would hide an error of a few percent. It is left out while both sides run the same kernels
//   and have agreed to the last bit.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <stridecheck/judge/trace_distance.hpp>
#include <stridecheck/layout/mesh.hpp>
#include <stridecheck/search/location.hpp>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

namespace stridecheck::detail {

struct TraceRules {
  std::function<Mesh(int step)> mesh_of_step = [](int /*step*/) { return Mesh{}; };
  int last_step = 0;
  /// Each rank runs the reference's own modules on whole tensors. Otherwise it may hold pieces, and lack modules.
  bool is_same_model = false;
  bool has_same_kernels = false;
  bool scales_gradients = true;
  /// Says of a module that the ranks give it other data than one device does, though they are right.
  std::function<bool(const std::string& name)> is_left_out = [](const std::string& /*name*/) { return false; };
};

/// The first tensor that differs.
struct TraceParting {
  const TracedTensor* right = nullptr;
  Distance distance{};
  double bound = 0;
  double factor = 1;
};

class TraceComparison {
 public:
  static constexpr int noisy_run_count = 3;

  /// `noisy_run` gives the reference's trace under the noise of that number.
  TraceComparison(TraceRules rules, const HostObservation& reference, const HostObservations& ranks,
                  std::function<HostObservation(int number)> noisy_run)
      : rules_(std::move(rules)), reference_(reference), noisy_run_(std::move(noisy_run)) {
    for (const auto& seen : ranks) ranks_.emplace_back(seen.value_or(HostObservation{}));
    for (const TracedTensor& right : reference_.tensors()) {
      const TracedCall& call = call_of(right);
      if (call.step > rules_.last_step || (parting_ && !is_same_pass(call, call_of(*parting_->right)))) break;
      if (!rules_.is_left_out(call.name)) compare(right);
    }
  }
  TraceComparison(const TraceComparison&) = delete;
  TraceComparison& operator=(const TraceComparison&) = delete;
  ~TraceComparison() = default;

  [[nodiscard]] const TraceRules& rules() const { return rules_; }
  [[nodiscard]] const Trace& reference() const { return reference_; }
  [[nodiscard]] const Trace& of_rank(int rank) const { return ranks_.at(static_cast<std::size_t>(rank)); }
  [[nodiscard]] const TracedCall& call_of(const TracedTensor& right) const { return reference_.calls()[right.call]; }
  [[nodiscard]] const std::optional<TraceParting>& parting() const { return parting_; }

  /// The pass in which the ranks part, or else the last one.
  [[nodiscard]] const std::vector<TracePoint>& points() const { return points_; }

  /// Whether the parameter's own gradient has agreed in the last step, so closely that an error of 2% would have shown.
  [[nodiscard]] bool clears_gradient_of(const std::string& parameter) const {
    const auto bound = bounds_of_gradients_.find(parameter);
    return bound != bounds_of_gradients_.end() && bound->second <= 0.02;
  }

 private:
  using Calls = std::vector<std::size_t>;
  using Share = std::pair<int, int>;  // A step, and a share of its data.

  static bool is_same_pass(const TracedCall& one, const TracedCall& other) {
    return std::tie(one.step, one.share, one.pass) == std::tie(other.step, other.share, other.pass);
  }

  void compare(const TracedTensor& right) {
    // A float32 kernel may lose this much in a long sum.
    constexpr double finest_roundoff = 0x1p-18;
    const TracedCall& call = call_of(right);
    const std::vector<Counterpart> held = counterparts_of(right);
    if (held.empty()) return;
    roundoff_ = std::max({roundoff_, right.roundoff, finest_roundoff});
    for (const Counterpart& each : held) roundoff_ = std::max(roundoff_, each.tensor ? each.tensor->roundoff : 0);

    const double factor = right.is_gradient() ? factor_of_pass(right, held) : 1;
    const Distance distance = (rules_.is_same_model ? distance_of_copies : distance_of_pieces)(held, right, factor);
    bool& has_same_bits = has_same_bits_.try_emplace({call.step, call.share}, rules_.has_same_kernels).first->second;
    const bool needs_spread = !has_same_bits || roundoff_ == finest_roundoff;
    const double bound = 2 * roundoff_ + (needs_spread ? 4 * spread_of(right) : 0);
    add_point(right, distance.error, bound);
    if (parting_) return;
    if (distance.error > bound) {
      parting_ = {&right, distance, bound, factor};
    } else if (distance.error > 1e-12) {
      has_same_bits = false;
    }
    if (right.role == "parameter gradient" && call.step == rules_.last_step)
      bounds_of_gradients_[right.path] = std::max(bounds_of_gradients_[right.path], bound);
  }

  [[nodiscard]] std::vector<Counterpart> counterparts_of(const TracedTensor& right) {
    const TracedCall& call = call_of(right);
    const Mesh mesh = rules_.mesh_of_step(call.step);
    std::vector<Counterpart> held;
    for (int rank = 0; rank < mesh.world(); ++rank) {
      if (mesh.data_index(rank) != call.share || !is_used_alike(rank, call)) continue;
      const auto own_call = matching_call(rank, right.call);
      const TracedTensor* tensor = own_call ? of_rank(rank).find(*own_call, right) : nullptr;
      if (tensor != nullptr || (own_call && is_lost_gradient(rank, *own_call, right))) held.push_back({rank, tensor});
    }
    return held;
  }

  /// It is for a tensor that the rank's call lacks. A rank notes no gradient of a tensor that it has left out itself.
  [[nodiscard]] bool is_lost_gradient(int rank, std::size_t call, const TracedTensor& right) const {
    if (!rules_.is_same_model || !right.is_gradient()) return false;
    const TracedTensor value{.role = right.role.substr(0, right.role.find(' ')), .path = right.path};
    return value.role == "parameter" || of_rank(rank).find(call, value) != nullptr;
  }

  /// The rank's call in the place of this one of the reference's.
  [[nodiscard]] std::optional<std::size_t> matching_call(int rank, std::size_t position) {
    const TracedCall& call = reference_.calls()[position];
    const Calls right = reference_.calls_of(call.step, call.share, call.name);
    const Calls own = of_rank(rank).calls_of(call.step, 0, call.name);
    auto number = static_cast<std::size_t>(std::ranges::find(right, position) - right.begin());
    if (own.size() > right.size()) {
      const auto [offset, is_new] = offsets_.try_emplace({rank, right.front()});
      if (is_new) offset->second = best_offset(rank, right, own);
      number += offset->second;
    }
    return number < own.size() ? std::optional(own[number]) : std::nullopt;
  }

  /// An engine may make passes of its own, as a pipeline does to learn its shapes. So the rank's real calls are taken
  /// to be the run that is most like the reference's, and among equals the last.
  [[nodiscard]] std::size_t best_offset(int rank, const Calls& right_calls, const Calls& own_calls) const {
    Numbers errors(own_calls.size() - right_calls.size() + 1);
    for (const TracedTensor& right : reference_.tensors()) {
      const auto number = static_cast<std::size_t>(std::ranges::find(right_calls, right.call) - right_calls.begin());
      for (std::size_t offset = 0; offset < errors.size() && number < right_calls.size(); ++offset) {
        const TracedTensor* own = of_rank(rank).find(own_calls[number + offset], right);
        const bool is_comparable = own != nullptr && !right.is_gradient() && own->shape == right.shape;
        if (own == nullptr) errors[offset] += 1;
        if (is_comparable) errors[offset] += std::min(1.0, relative_distance(own->digest.sketch, right.digest.sketch));
      }
    }
    return static_cast<std::size_t>(errors.rend() - std::min_element(errors.rbegin(), errors.rend())) - 1;
  }

  /// An engine that has replaced a module may use its parts in other ways, as one with experts of its own does. A pass
  /// of the engine's own may add to a parameter's gradient.
  [[nodiscard]] bool is_used_alike(int rank, const TracedCall& call) const {
    if (call.parent.empty()) return true;
    const Calls right = reference_.calls_of(call.step, call.share, call.parent);
    const Calls own = of_rank(rank).calls_of(call.step, 0, call.parent);
    if (right.empty() || own.empty() || (call.pass < 0 && own.size() != right.size())) return false;
    return is_used_alike(rank, reference_.calls()[right.front()]);
  }

  /// A parameter's gradient is summed over the passes, and has the factor of the first.
  double factor_of_pass(const TracedTensor& right, const std::vector<Counterpart>& held) {
    if (!rules_.scales_gradients) return 1;
    const TracedCall& call = call_of(right);
    const std::tuple pass(call.step, call.share, right.role == "parameter gradient" ? 0 : call.pass);
    if (const auto known = factors_.find(pass); known != factors_.end()) return known->second;
    double elements = 0;
    double squares = 0;
    for (const Counterpart& each : held) {
      if (each.tensor == nullptr) continue;
      elements += static_cast<double>(element_count(each.tensor->shape));
      squares += each.tensor->digest.squares;
    }
    const auto right_elements = static_cast<double>(element_count(right.shape));
    const double factor = std::sqrt(squares / elements / (right.digest.squares / right_elements));
    if (!std::isnormal(factor)) return 1;
    return factors_[pass] = factor;
  }

  /// A noisy run may make other calls, as when it routes a token otherwise. Nothing can then be said of the tensor.
  double spread_of(const TracedTensor& right) {
    while (std::ssize(noisy_) < noisy_run_count) noisy_.emplace_back(noisy_run_(static_cast<int>(noisy_.size())));
    double spread = 0;
    for (const Trace& noisy : noisy_) {
      const TracedTensor* other = noisy.find(right.call, right);
      if (other == nullptr || other->shape != right.shape) return unbounded;
      spread = std::max(spread, relative_distance(other->digest.sketch, right.digest.sketch));
    }
    return spread;
  }

  /// A module has one point for each phase, which is that of the tensor that is nearest to its bound.
  void add_point(const TracedTensor& right, double error, double bound) {
    const TracedCall& call = call_of(right);
    const bool is_new_pass = pass_of_points_ == nullptr || !is_same_pass(call, *pass_of_points_);
    if (is_new_pass && right.role != "parameter gradient") {
      points_.clear();
      pass_of_points_ = &call;
    }
    const bool is_result = right.role == "output" || right.role == "input gradient";
    if (!is_result && (parting_ || error <= bound) && !(right.is_gradient() && call.name == right.path)) return;
    const TracePoint point{right.is_gradient() ? "backward" : "forward", call.name, error, bound};
    const auto same = std::ranges::find_if(
        points_, [&](const TracePoint& other) { return other.phase == point.phase && other.name == point.name; });
    if (same == points_.end()) {
      points_.push_back(point);
    } else if (error / bound > same->error / same->bound) {
      *same = point;
    }
  }

  TraceRules rules_;
  Trace reference_;
  std::vector<Trace> ranks_;
  std::function<HostObservation(int number)> noisy_run_;
  std::vector<Trace> noisy_;
  double roundoff_ = 0;
  std::map<Share, bool> has_same_bits_;
  std::map<std::tuple<int, int, int>, double> factors_;
  std::map<std::pair<int, std::size_t>, std::size_t> offsets_;
  std::map<std::string, double> bounds_of_gradients_;
  std::optional<TraceParting> parting_;
  std::vector<TracePoint> points_;
  const TracedCall* pass_of_points_ = nullptr;
};

}  // namespace stridecheck::detail
