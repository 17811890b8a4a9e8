#pragma once

// Placed tensors as a rank or a reference reads them, with every value filled in.

#include <algorithm>
#include <functional>
#include <stridecheck/judge/spread.hpp>
#include <stridecheck/layout/placed_edits.hpp>
#include <vector>

namespace stridecheck::detail {

inline Json piece_plan(const Layout& layout, const TensorValues& values) {
  return {{"shape", layout.shape}, {"strides", layout.strides}, {"offset", layout.offset}, {"values", values}};
}

/// The whole tensor for one device, and each rank's piece.
inline Json placed_plan(const PlacedTensor& tensor, const MeshShape& shape, bool needs_gradient) {
  const Mesh mesh = mesh_of(shape);
  Json pieces = Json::array();
  for (int rank = 0; rank < mesh.world(); ++rank) {
    const Piece piece = piece_of(tensor, mesh, rank);
    pieces.push_back(piece_plan(piece.layout, piece.values));
  }
  return {{"dtype", name(tensor.dtype)},
          {"placements", write_value(tensor.placements)},
          {"needs_gradient", needs_gradient},
          {"whole", piece_plan(tensor.layout, tensor.values)},
          {"pieces", pieces}};
}

/// Each axis with its size, from the outermost on.
inline Json mesh_plan(const MeshShape& mesh) {
  Json axes = Json::array();
  for (const auto& [axis, size] : mesh) axes.push_back(Json::array({name(axis), size}));
  return axes;
}

/// Whether the ranks hold it as terms that are yet to be added.
inline bool has_terms(const PlacedTensor& tensor) {
  return std::ranges::any_of(tensor.placements, [](const auto& on_axis) {
    return on_axis.second.kind == Placement::pending_sum || on_axis.second.kind == Placement::pending_average;
  });
}

/// Runs a request on one device.
using AskReference = std::function<HostObservation(const Json& request)>;

/// Has the reference answer a request again and again, under noise in its "inputs" or its "results".
inline std::vector<HostObservation> runs_with_noise(const AskReference& ask, Json request, const char* where,
                                                    double roundoff) {
  std::vector<HostObservation> runs;
  for (int seed = 0; seed < noisy_run_count; ++seed) {
    request["noise"] = {{"where", where}, {"seed", seed}, {"roundoff", roundoff}};
    runs.push_back(ask(request));
  }
  return runs;
}

/// The runs under noise in these inputs. In 16 bits magnified noise is as large as the values, so it shows no slope.
inline NoisyRuns runs_with_noisy_inputs(const AskReference& ask, const Json& request,
                                        const std::vector<PlacedTensor>& inputs, double roundoff) {
  NoisyRuns runs{runs_with_noise(ask, request, "inputs", roundoff)};
  if (std::ranges::any_of(inputs, has_terms) && roundoff <= unit_roundoff(Dtype::float32))
    runs.magnified_in_inputs = runs_with_noise(ask, request, "inputs", noise_magnification * roundoff);
  return runs;
}

}  // namespace stridecheck::detail
