#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <stridecheck/layout/host_tensor.hpp>
#include <stridecheck/support/json.hpp>
#include <string>
#include <vector>

namespace stridecheck::detail {

/// What one rank, or one run of a reference, saw.
struct HostObservation {
  std::map<std::string, HostTensor> tensors{};
  Json notes{};

  /// The tensor of that name, or one that is not defined.
  [[nodiscard]] HostTensor find(const std::string& name) const {
    const auto found = tensors.find(name);
    return found == tensors.end() ? HostTensor() : found->second;
  }
};

/// By rank. A rank that did not return has none.
using HostObservations = std::vector<std::optional<HostObservation>>;

}  // namespace stridecheck::detail
