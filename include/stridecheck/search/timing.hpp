#pragma once

#include <algorithm>
#include <optional>
#include <stridecheck/support/choices.hpp>
#include <stridecheck/support/device.hpp>
#include <stridecheck/support/text.hpp>
#include <string>
#include <vector>

namespace stridecheck {

/// Bad timing around a call, which turns a race into a certainty. Only `late_rank` has an effect on the CPU.
struct Timing {
  bool late_inputs = false;        ///< The current stream produces the tensors only after a delay.
  bool late_streams = false;       ///< Every other stream of LibTorch's pool is held up for twice as long.
  bool side_stream = false;        ///< The current stream is not the default one.
  bool recycled_memory = false;    ///< What the allocator hands out next is overwritten, before and after the call.
  std::optional<int> late_rank{};  ///< It sleeps before the call.
  int microseconds = 4000;

  bool operator==(const Timing&) const = default;

  static void members(auto& self, auto& visit) {
    visit("late_inputs", self.late_inputs);
    visit("late_streams", self.late_streams);
    visit("side_stream", self.side_stream);
    visit("recycled_memory", self.recycled_memory);
    visit("late_rank", self.late_rank, {0, max_world - 1});
    visit("microseconds", self.microseconds, {0, 100'000});
  }
};

namespace detail {

/// A timed case costs several plain ones, so few are.
inline Timing draw_timing(Choices& choices, int world) {
  if (!choices.percent(15)) return {};
  Timing timing{choices.percent(70), choices.percent(50), choices.percent(40), choices.percent(70)};
  if (world > 1 && choices.percent(30)) timing.late_rank = choices.between(0, world - 1);
  return timing;
}

inline void normalise_timing(Timing& timing, int world) {
  if (timing.late_rank) timing.late_rank = std::min(*timing.late_rank, world - 1);
}

/// The case with all the timing that holds up a stream.
template <class Case>
Case with_late_streams(Case drawn) {
  drawn.timing.late_inputs = drawn.timing.late_streams = drawn.timing.recycled_memory = true;
  return drawn;
}

inline bool holds_up_a_stream(const std::vector<std::string>& features) {
  return contains(features, "late_inputs") || contains(features, "late_streams");
}

/// Calls `add(present, name, repair)` for each feature of the case's `timing`.
template <class Case, class Add>
void add_timing_features(const Case& drawn, Add add) {
  const Timing& timing = drawn.timing;
  add(timing.late_inputs, "late_inputs", [](Case& c) { c.timing.late_inputs = false; });
  add(timing.late_streams, "late_streams", [](Case& c) { c.timing.late_streams = false; });
  add(timing.side_stream, "side_stream", [](Case& c) { c.timing.side_stream = false; });
  add(timing.recycled_memory, "recycled_memory", [](Case& c) { c.timing.recycled_memory = false; });
  add(timing.late_rank.has_value(), "late_rank", [](Case& c) { c.timing.late_rank.reset(); });
}

template <class Case>
std::vector<std::string> timing_names(const Case& drawn) {
  std::vector<std::string> names;
  add_timing_features(drawn, [&](bool present, const char* name, auto /*repair*/) {
    if (present) names.emplace_back(name);
  });
  return names;
}

}  // namespace detail
}  // namespace stridecheck
