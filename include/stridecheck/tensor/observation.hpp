#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <stridecheck/judge/observation.hpp>
#include <stridecheck/support/json.hpp>
#include <stridecheck/tensor/libtorch.hpp>
#include <stridecheck/tensor/scalar_type.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace stridecheck {

/// What one rank saw. Tensors reach the driver packed, on the CPU.
struct Observation {
  std::map<std::string, at::Tensor> tensors{};
  Json notes{};
};

/// By rank. Empty for a rank that did not return.
using Observations = std::vector<std::optional<Observation>>;

namespace detail {

inline HostObservation host_view(const Observation& observation) {
  HostObservation viewed{.notes = observation.notes};
  for (const auto& [name, tensor] : observation.tensors) {
    if (tensor.defined()) viewed.tensors.emplace(name, host_view(tensor));
  }
  return viewed;
}

inline HostObservations host_view(const Observations& observations) {
  HostObservations viewed;
  for (const auto& observation : observations)
    viewed.push_back(observation ? std::optional(host_view(*observation)) : std::nullopt);
  return viewed;
}

/// For a property that has a `compare` of its own.
inline Observations torch_observations(const HostObservations& observations) {
  Observations copies(observations.size());
  for (std::size_t rank = 0; rank < observations.size(); ++rank) {
    if (!observations[rank]) continue;
    Observation& copy = copies[rank].emplace(Observation{.notes = observations[rank]->notes});
    for (const auto& [name, tensor] : observations[rank]->tensors) copy.tensors.emplace(name, torch_tensor(tensor));
  }
  return copies;
}

}  // namespace detail
}  // namespace stridecheck
