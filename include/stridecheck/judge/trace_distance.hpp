#pragma once

// How far the ranks' digests of one tensor are from that of one device, as a share of the tensor's length.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <stridecheck/judge/bounds.hpp>
#include <stridecheck/judge/trace.hpp>
#include <vector>

namespace stridecheck::detail {

/// One rank's tensor in the place of one of the reference's.
struct Counterpart {
  int rank = 0;
  const TracedTensor* tensor = nullptr;  ///< It is null for a gradient that never came, which counts as zero.
};

struct Distance {
  double error = 0;
  Counterpart worst{};
};

/// Two tensors that have both overflowed agree.
inline double relative_distance(const Numbers& got, const Numbers& right) {
  const double length = length_of(right);
  if (!std::isfinite(length) || !std::isfinite(length_of(got)))
    return std::isfinite(length) == std::isfinite(length_of(got)) ? 0 : unbounded;
  const double distance = length_of(minus(got, right));
  return distance == 0 ? 0 : distance / length;
}

/// `factor` is by how much the ranks' tensors should be larger, as their gradients are under another loss scale.
inline Distance distance_of_copies(const std::vector<Counterpart>& held, const TracedTensor& right, double factor) {
  Distance furthest{0, held.front()};
  for (const Counterpart& copy : held) {
    const Numbers got = copy.tensor == nullptr ? Numbers(sketch_length) : times(copy.tensor->digest.sketch, 1 / factor);
    const bool has_its_shape = copy.tensor == nullptr || copy.tensor->shape == right.shape;
    const double error = has_its_shape ? relative_distance(got, right.digest.sketch) : unbounded;
    if (error > furthest.error) furthest = {error, copy};
  }
  return furthest;
}

/// The ranks hold terms of a sum, and may hold that sum several times over.
inline double distance_of_terms(const std::vector<Counterpart>& held, const TracedTensor& right, double factor) {
  Numbers sum(sketch_length);
  for (const Counterpart& term : held) sum = minus(sum, term.tensor->digest.sketch, -1 / factor);
  double least = unbounded;
  for (std::size_t copies = 1; copies <= held.size(); ++copies) {
    if (held.size() % copies != 0) continue;
    least = std::min(least, relative_distance(times(sum, 1.0 / static_cast<double>(copies)), right.digest.sketch));
  }
  return least;
}

/// The ranks hold shards, along any dimension and in any order.
inline double distance_of_shards(const std::vector<Counterpart>& held, const TracedTensor& right, double factor) {
  double elements = 0;
  double magnitudes = 0;
  double squares = 0;
  for (const Counterpart& shard : held) {
    elements += static_cast<double>(element_count(shard.tensor->shape));
    magnitudes += shard.tensor->digest.magnitudes / std::abs(factor);
    squares += shard.tensor->digest.squares / (factor * factor);
  }
  const double copies = elements / static_cast<double>(element_count(right.shape));
  // Pieces that are padded, or hold other tokens, cannot be compared.
  if (!(copies >= 1) || copies != std::floor(copies)) return 0;
  return std::max(relative_distance({magnitudes / copies}, {right.digest.magnitudes}),
                  relative_distance({std::sqrt(squares / copies)}, {std::sqrt(right.digest.squares)}));
}

/// A module does not say how the ranks of a mesh hold its tensors, so the placement that fits best is taken.
inline Distance distance_of_pieces(const std::vector<Counterpart>& held, const TracedTensor& right, double factor) {
  const auto is_whole = [&](const Counterpart& piece) { return piece.tensor->shape == right.shape; };
  if (!std::ranges::all_of(held, is_whole)) return {distance_of_shards(held, right, factor), held.front()};
  Distance distance = distance_of_copies(held, right, factor);
  distance.error = std::min(distance.error, distance_of_terms(held, right, factor));
  return distance;
}

}  // namespace stridecheck::detail
