#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <span>
#include <stridecheck/search/edit_list.hpp>
#include <stridecheck/support/choices.hpp>
#include <string_view>

namespace stridecheck {

/// A step with an infinite or NaN gradient on any rank is skipped on all. If the scale is dynamic, such a step uses
/// up one unit of hysteresis, or halves the scale when one is left; `growth_window` good steps in a row double the
/// scale and restore the hysteresis.
struct LossScaling {
  double initial = 1;
  bool dynamic = false;
  int growth_window = 1000;
  int hysteresis = 1;
  double minimum = 1;

  bool operator==(const LossScaling&) const = default;

  static void members(auto& self, auto& visit) {
    visit("initial", self.initial, {1, 0x1p32});
    visit("dynamic", self.dynamic);
    visit("growth_window", self.growth_window, {1, 1e6});
    visit("hysteresis", self.hysteresis, {1, 100});
    visit("minimum", self.minimum, {1, 0x1p32});
  }
};

/// What is put into one element of a gradient.
enum class SpikeKind : std::uint8_t { inf, negative_inf, nan, huge };

inline std::span<const std::string_view> names_of(SpikeKind /*kind*/) {
  static constexpr std::array<std::string_view, 4> names{"inf", "negative_inf", "nan", "huge"};
  return names;
}

/// One element of one gradient on one rank.
struct Spike {
  SpikeKind kind = SpikeKind::inf;
  int rank = 0;
  int tensor = 0;   ///< In a training case, the layer whose first parameter it is.
  int element = 0;  ///< It is taken modulo the tensor's element count.
  int micro_batch = 0;

  bool operator==(const Spike&) const = default;

  static void members(auto& self, auto& visit) {
    visit("kind", self.kind);
    visit("rank", self.rank);
    visit("tensor", self.tensor);
    visit("element", self.element);
    visit("micro_batch", self.micro_batch);
  }
};

namespace detail {

/// A huge value is finite, and so is its square in float32.
inline double spike_value(SpikeKind kind, bool is_float16) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  return std::array{infinity, -infinity, std::numeric_limits<double>::quiet_NaN(),
                    is_float16 ? 0x1p13 : 0x1p50}[static_cast<std::size_t>(kind)];
}

/// The reference's state machine.
class ScaleMachine {
 public:
  explicit ScaleMachine(const LossScaling& scaling, bool grows_late = false)
      : scaling_(scaling), scale_(scaling.initial), hysteresis_(scaling.hysteresis), restart_(grows_late ? -1 : 0) {}

  [[nodiscard]] double scale() const { return scale_; }

  void advance(bool overflowed) {
    if (!scaling_.dynamic) return;
    good_steps_ = overflowed ? restart_ : good_steps_ + 1;
    if (overflowed && hysteresis_ > 1) {
      --hysteresis_;
    } else if (overflowed) {
      scale_ = std::max(scale_ / 2, scaling_.minimum);
    } else if (good_steps_ == scaling_.growth_window) {
      scale_ *= 2;
      good_steps_ = 0;
      hysteresis_ = scaling_.hysteresis;
    }
  }

 private:
  LossScaling scaling_;
  double scale_;
  int hysteresis_;
  int restart_;
  int good_steps_ = restart_;
};

inline LossScaling draw_scaling(Choices& choices) {
  LossScaling scaling{.initial = choices.pick({1.0, 2.0, 4.0, 8.0, 16.0, 64.0, 256.0}), .dynamic = choices.percent(80)};
  if (!scaling.dynamic) return scaling;
  scaling.growth_window = choices.pick({1, 2, 2, 3, 4, 1000});
  scaling.hysteresis = choices.pick({1, 1, 2, 3});
  scaling.minimum = std::max(1.0, scaling.initial / choices.pick({1, 2, 4, 256}));
  return scaling;
}

inline void normalise_scaling(LossScaling& scaling) {
  if (!scaling.dynamic) scaling = {.initial = scaling.initial};
  scaling.minimum = std::min(scaling.minimum, scaling.initial);
}

/// `scaling_of(Case&)` is the case's `LossScaling`.
template <class Case>
void add_scaling_features(FeatureList<Case>& features, const LossScaling& scaling) {
  features.add(scaling.dynamic, "dynamic_scale", [](Case& c) { scaling_of(c).dynamic = false; });
  features.add(scaling.growth_window < 1000, "growth", [](Case& c) { scaling_of(c).growth_window = 1000; });
  features.add(scaling.hysteresis > 1, "hysteresis", [](Case& c) { scaling_of(c).hysteresis = 1; });
  features.add(scaling.minimum > 1, "minimum_scale", [](Case& c) { scaling_of(c).minimum = 1; });
}

template <class Case>
void offer_plainer_scaling(ShrinkList<Case>& shrinks, const LossScaling& scaling) {
  for (const double initial : {2.0, 4.0, scaling.initial / 2}) {
    if (initial < scaling.initial && initial >= 2) shrinks.offer([&](Case& c) { scaling_of(c).initial = initial; });
  }
  if (scaling.growth_window > 1 && scaling.growth_window < 1000)
    shrinks.offer([](Case& c) { --scaling_of(c).growth_window; });
  if (scaling.hysteresis > 2) shrinks.offer([](Case& c) { --scaling_of(c).hysteresis; });
}

}  // namespace detail
}  // namespace stridecheck
