#pragma once

// The dimension of how many ranks there are, and how they are arranged.

#include <stridecheck/suites/training/dimensions/dimension.hpp>
#include <vector>

namespace stridecheck::detail {

/// Gives the axis's ranks to `dp`.
inline void fold_into_dp(Mesh& mesh, Axis axis) { mesh.dp *= std::exchange(mesh.*Mesh::member(axis), 1); }

inline void draw_mesh(TrainingDraw& draw) {
  Mesh mesh{.dp = draw.drawn.world};
  for (const Axis axis : draw.spec.axes) {
    if (axis == Axis::dp || mesh.size(axis) > 1) continue;
    std::vector<int> divisors;
    for (int size = 1; size <= mesh.dp; ++size) {
      if (mesh.dp % size == 0) divisors.push_back(size);
    }
    mesh.*Mesh::member(axis) = draw.choices.pick(divisors);
    mesh.dp /= mesh.size(axis);
  }
  if (mesh.dp != draw.drawn.world) draw.drawn.mesh = mesh;
}

inline void offer_smaller_meshes(TrainingShrinks& shrinks, const TrainingCase& drawn) {
  if (!drawn.mesh) return shrinks.offer_lower(&TrainingCase::world, 2);
  for (const Axis axis : all_axes) {
    for (int size = 1; size < drawn.mesh->size(axis); ++size) {
      Mesh smaller = *drawn.mesh;
      smaller.*Mesh::member(axis) = size;
      if (smaller.world() < 2) continue;
      shrinks.offer([&](TrainingCase& c) {
        c.mesh = smaller;
        c.world = smaller.world();
      });
    }
  }
}

inline constexpr Dimension mesh_dimension{
    .name = "ranks",
    .draw = draw_mesh,
    .normalise =
        [](TrainingCase& c) {
          if (c.mesh && (c.mesh->world() != c.world || c.mesh->dp == c.world)) c.mesh.reset();
        },
    .features =
        [](TrainingFeatures& features, const TrainingCase& drawn) {
          for (const Axis axis : all_axes) {
            if (axis == Axis::dp) continue;
            features.add(drawn.mesh && drawn.mesh->size(axis) > 1, name(axis),
                         [axis](TrainingCase& c) { fold_into_dp(*c.mesh, axis); });
          }
        },
    .shrink = offer_smaller_meshes,
    .lacks =
        [](const EngineSpec& spec, Conditions& lacked) {
          for (const Axis axis : all_axes) {
            if (axis != Axis::dp && !contains(spec.axes, axis)) lacked.push_back({std::string(name(axis))});
          }
        },
};

}  // namespace stridecheck::detail
