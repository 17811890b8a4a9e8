#pragma once

// The values that a generated model starts with. They are part of the file format.

#include <cstddef>
#include <stridecheck/layout/host_tensor.hpp>
#include <stridecheck/suites/training/engine_spec.hpp>
#include <stridecheck/suites/training/exactness.hpp>
#include <stridecheck/suites/training/structure.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace stridecheck::detail {

/// The `start` of a model that is about to load a checkpoint. It has values of its own, so that whatever the
/// checkpoint lacks shows.
inline constexpr int before_loading = -1;

/// The `start` of a rank's model in the first step.
inline int start_of_rank(const TrainingCase& drawn, int rank) { return drawn.ranks_start_apart ? rank : 0; }

/// Which stream of values a model starts from. Stored cases depend on these numbers.
constexpr int stream_of_start(int start) {
  constexpr int stream_before_loading = 8;
  if (start == before_loading) return stream_before_loading;
  return start < stream_before_loading ? start : start + 1;
}

inline constexpr std::string_view float32_buffer_name = "the float32 buffer";

/// A parameter or a buffer of a model that has not yet trained.
struct StartingTensor {
  std::string name;
  std::size_t place;
  bool is_buffer;
  Layout layout;
  Dtype dtype;
  Values values;
  ValueKey key;

  [[nodiscard]] HostTensor elements() const {
    StorageImage image(layout, dtype, key);
    image.fill(values, {0, layout.size()});
    return elements_of(image, image.bytes());
  }
};

/// In the order of the places, with a tied parameter only once, and with the float32 buffer last. Models with the same
/// `start` have the same values.
inline std::vector<StartingTensor> starting_tensors(const TrainingCase& drawn, int start) {
  const Values weights{Pattern::integers, 1 << weight_fraction_bits, -weight_fraction_bits};
  const Values factors{Pattern::nonzero, weighting_limit};
  const bool buffers_differ = start == before_loading || spec_of(drawn).spreads_buffers;
  std::vector<StartingTensor> tensors;
  const auto next_key = [&](int of_start) {
    return ValueKey{drawn.seed, stream_of_start(of_start), static_cast<int>(tensors.size())};
  };
  const std::vector<Place> places = places_of(drawn);
  for (std::size_t index = 0; index < places.size(); ++index) {
    const Place& place = places[index];
    const Layout& layout = place.spec.layout;
    if (place.owner == index)
      tensors.push_back({place.name, index, false, layout, place.dtype, weights, next_key(start)});
    if (!facts(drawn.layers[place.layer].kind).has_buffer) continue;
    tensors.push_back({"buffer of " + place.name, index, true, layout, part_dtype(place.dtype), factors,
                       next_key(buffers_differ ? start : 0)});
  }
  if (drawn.float32_buffers) {
    // No layer reads it. Its values have more digits than any 16-bit dtype, so that a cast shows even if it is undone.
    const Values many_digits{Pattern::integers, 1 << 20, -20};
    tensors.push_back({std::string(float32_buffer_name), 0, true, Layout::contiguous({3}), Dtype::float32, many_digits,
                       next_key(buffers_differ ? start : 0)});
  }
  return tensors;
}

}  // namespace stridecheck::detail
