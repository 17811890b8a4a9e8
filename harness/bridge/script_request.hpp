#pragma once

#include <algorithm>
#include <cstddef>
#include <set>
#include <stridecheck/collectives.hpp>
#include <stridecheck/training.hpp>
#include <string>
#include <vector>

#include "plans.hpp"

// What harness/python/stridecheck/worker/export/ needs to write a script: the plan, and the bounds.
namespace stridecheck::program {

/// Rounded up to two digits. A complex element gets the sum of its parts' bounds.
inline Json bounds_json(const at::Tensor& bound, bool is_complex = false) {
  Json list = flat_json(is_complex ? bound.sum(-1) : bound);
  for (Json& item : list) {
    if (item.is_number_float()) item = std::stod(detail::cat(std::setprecision(2), item.get<double>() * 1.05));
  }
  return list;
}

inline void add_bounds(Json& script, const TrainingCase& plan) {
  using detail::Snapshot;
  const detail::TrainingReference reference(plan, at::kCPU);
  const auto places = detail::places_of(plan);
  script["last_step"] = reference.trace().size() - 1;
  for (std::size_t step = 1; step < reference.trace().size() && !detail::has_exact_weights(plan); ++step) {
    const auto bound = [&](const detail::TrainingReference::Quantity& quantity, Dtype dtype) {
      return detail::TrainingReference::floor_for(quantity(reference.trace()[step]), dtype) +
             reference.spread(step, quantity);
    };
    const at::Tensor losses = bound([](const Snapshot& s) { return at::stack(s.losses); }, Dtype::float32).amax(0);
    for (std::int64_t i = 0; i < losses.numel(); ++i)
      script["tolerances"][detail::cat("step ", step, " losses[", i, ']')] = bounds_json(losses[i]);
    for (std::size_t i = 0; i < places.size(); ++i) {
      const Dtype dtype = places[i].dtype;
      script["tolerances"][detail::cat("step ", step, " weights[", i, ']')] = bounds_json(
          bound([i](const Snapshot& s) { return s.weights[i]; }, detail::part_dtype(dtype)), is_complex(dtype));
    }
  }
}

inline void add_bounds(Json& script, const EmbeddingCase& drawn) {
  const auto expectations = detail::EmbeddingPart::reference(drawn, {drawn.world, at::kCPU});
  for (const auto& [name, expected] : expectations.front()) {
    if (expected.bound.defined()) script["tolerances"][name] = bounds_json(expected.bound.max());
  }
}

/// One for a whole storage. The script's own result rounds once more, which at most doubles it.
inline void add_bounds(Json& script, const CollectiveCase& own) {
  detail::reject_mistakes(own);
  std::map<std::string, double> largest;
  for (std::size_t index = 0; const CollectiveCase& call : detail::calls_of(own)) {
    const std::string label = "storage of " + detail::call_label(own.sequence, index++);
    const detail::CollectiveReference reference(call, at::kCPU);
    for (std::size_t rank = 0; rank < static_cast<std::size_t>(call.world); ++rank) {
      for (const auto& [buffer, before, after] : reference.of_rank(rank)) {
        if (!after || !after->bound.defined() || after->bound.numel() == 0) continue;
        double& bound = largest[label + detail::argument_text(call, buffer.slot)];
        bound = std::max(bound, 2 * after->bound.nan_to_num(0, 0).max().item<double>());
      }
    }
  }
  for (const auto& [what, bound] : largest)
    script["tolerances"][what] = bounds_json(at::scalar_tensor(bound, at::kDouble));
}

/// The storage as numbers, up to its dense size and one guard more. Guards get a value that reads well.
inline Json storage_values(const detail::Buffer& buffer, const detail::StorageImage& image) {
  const Layout& layout = buffer.layout;
  const Dtype part = detail::part_dtype(image.dtype());
  const int parts = detail::part_count(image.dtype());
  const std::int64_t size = layout.offset + std::max(layout.required_span_size(), layout.size()) + 1;
  Json values(static_cast<std::size_t>(size * parts), Json(40 + 10 * buffer.slot.rank + buffer.slot.index));
  detail::for_each_element(layout, [&](std::int64_t index, std::int64_t position) {
    for (int i = 0; i < parts && buffer.filled.holds(index); ++i) {
      const std::uint64_t bits = detail::load_bits(
          image.bytes().data() + image.byte_index(position) + static_cast<std::ptrdiff_t>(i) * item_size(part), part);
      values[static_cast<std::size_t>(position * parts + i)] =
          is_floating(part) ? number_json(detail::decode(part, bits)) : Json(detail::decode_integer(part, bits));
    }
  });
  return values;
}

template <class Case>
Json script_request(const Case& drawn, const char* kind, Json plan, Json script) {
  script["tolerances"] = Json::object();
  script["rejection"] = "";
  try {
    add_bounds(script, drawn);
  } catch (const InvalidInput& invalid) {
    script["rejection"] = invalid.what();
  }
  return {{"kind", kind}, {"plan", std::move(plan)}, {"script", std::move(script)}};
}

}  // namespace stridecheck::program
