#pragma once

#include <cstddef>
#include <functional>
#include <stridecheck/training/exactness.hpp>
#include <stridecheck/training/one_device.hpp>
#include <vector>

namespace stridecheck::detail {

/// Backward runs on the calling thread, so that the thread's settings, such as no TF32, hold for it too.
class AutogradScope {
 private:
  c10::AutogradState before_ = c10::AutogradState::get_tls_state();

 public:
  AutogradScope() {
    c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
    c10::AutogradState::get_tls_state().set_grad_mode(true);
  }
  AutogradScope(const AutogradScope&) = delete;
  AutogradScope& operator=(const AutogradScope&) = delete;
  ~AutogradScope() { c10::AutogradState::set_tls_state(before_); }
};

/// A run on one device in the case's own precision, and how far from it another right run may lie.
class TrainingReference {
 public:
  /// Picks one quantity out of a snapshot.
  using Quantity = std::function<at::Tensor(const Snapshot&)>;

  TrainingReference(const TrainingCase& plan, at::Device device) : plan_(plan) {
    reject_bad_input(plan);
    const AutogradScope scope;
    trace_ = OneDeviceRun(plan_, device).run();
  }

  [[nodiscard]] const Trace& trace() const { return trace_; }

  /// A few roundings of `dtype`.
  static at::Tensor floor_for(const at::Tensor& right, Dtype dtype) {
    return (right.to(at::kCPU, at::kDouble).abs() * (4 * unit_roundoff(dtype)) + smallest_subnormal(dtype))
        .nan_to_num(0, 0);
  }

  /// Per element, four times the furthest that any shadow run lies. The shadows run only when first asked for,
  /// which is when a difference is above the floor. They need no GPU kernel's rounding, so they run on the CPU.
  [[nodiscard]] at::Tensor spread(std::size_t snapshot, const Quantity& quantity) const {
    constexpr int shadow_count = 12;
    constexpr double margin = 4;
    const AutogradScope scope;
    while (std::ssize(shadows_) < shadow_count) {
      shadows_.push_back(
          OneDeviceRun(plan_, at::kCPU, OneDeviceRun::Shadow{&trace_, static_cast<int>(shadows_.size())}).run());
    }
    const at::Tensor centre = quantity(trace_[snapshot]).to(at::kCPU, at::kDouble);
    at::Tensor furthest = at::zeros_like(centre);
    for (const Trace& shadow : shadows_) furthest = at::maximum(furthest, (quantity(shadow[snapshot]) - centre).abs());
    const double infinity = std::numeric_limits<double>::infinity();
    return (furthest * margin).nan_to_num(infinity, infinity);
  }

 private:
  TrainingCase plan_;
  Trace trace_;
  mutable std::vector<Trace> shadows_;
};

}  // namespace stridecheck::detail
