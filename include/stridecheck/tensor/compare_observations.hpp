#pragma once

#include <stridecheck/judge/expectations.hpp>
#include <stridecheck/tensor/expected.hpp>
#include <stridecheck/tensor/observation.hpp>
#include <vector>

namespace stridecheck {
namespace detail {

inline Requirements requirements_of(const Expectation& expectation) {
  Requirements requirements;
  for (const auto& [name, expected] : expectation) {
    RightValues right{host_view(expected.value), host_view(expected.bound), host_view(expected.alternative),
                      expected.same_bits};
    requirements.push_back(requirement_for(name, std::move(right), expected.placements));
  }
  return requirements;
}

inline Outcome judge_expected(const Mesh& /*mesh*/, const std::vector<Expectation>& by_rank,
                              const HostObservations& observations) {
  std::vector<Requirements> requirements;
  for (const Expectation& expectation : by_rank) requirements.push_back(requirements_of(expectation));
  return judge_each_rank(requirements, observations);
}

inline Outcome judge_expected(const Mesh& mesh, const Expectation& wholes, const HostObservations& observations) {
  if (mesh.world() != std::ssize(observations))
    throw Error(cat("the mesh has ", mesh.world(), " ranks and the case ", observations.size(), "; correct the mesh"));
  return judge_wholes(mesh, requirements_of(wholes), observations);
}

}  // namespace detail

/// Compares each rank's tensors with that rank's expectation: shapes, dtypes, then elements.
inline Outcome compare_observations(const std::vector<Expectation>& expected, const Observations& observations) {
  return detail::judge_expected({}, expected, detail::host_view(observations));
}

/// Compares whole tensors, which the ranks of the mesh hold as their placements say.
inline Outcome compare_observations(const Expectation& wholes, const Observations& observations, const Mesh& mesh) {
  return detail::judge_expected(mesh, wholes, detail::host_view(observations));
}

/// The same on the default mesh, whose `dp` is the world.
inline Outcome compare_observations(const Expectation& of_every_rank, const Observations& observations) {
  return compare_observations(of_every_rank, observations, {.dp = static_cast<int>(observations.size())});
}

}  // namespace stridecheck
