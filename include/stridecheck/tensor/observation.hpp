#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <stridecheck/support/error.hpp>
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

/// A length, a CBOR header of that length, then each tensor's bytes.
inline std::string encode(const Observation& observation) {
  Json entries = Json::array();
  std::vector<at::Tensor> packed;
  std::size_t data_size = 0;
  for (const auto& [name, tensor] : observation.tensors) {
    if (!tensor.defined()) continue;
    packed.push_back(packed_on_host(tensor));
    entries.push_back({name, static_cast<int>(dtype_of(tensor)), tensor.sizes().vec()});
    data_size += packed.back().nbytes();
  }
  std::string header;
  Json::to_cbor(Json::array({entries, observation.notes}), header);
  const auto header_size = static_cast<std::uint32_t>(header.size());
  std::string bytes;
  bytes.reserve(sizeof header_size + header.size() + data_size);
  bytes.append(reinterpret_cast<const char*>(&header_size), sizeof header_size).append(header);
  for (const at::Tensor& tensor : packed)
    bytes.append(static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes());
  return bytes;
}

inline Observation decode_observation(std::string_view bytes) {
  const auto take = [&](std::size_t count) {
    if (count > bytes.size()) throw Error("a rank's observation is cut short");
    const std::string_view taken = bytes.substr(0, count);
    bytes.remove_prefix(count);
    return taken;
  };
  std::uint32_t header_size = 0;
  take(sizeof header_size).copy(reinterpret_cast<char*>(&header_size), sizeof header_size);
  const Json header = Json::from_cbor(take(header_size));
  Observation observation{.notes = header.at(1)};
  for (const Json& entry : header.at(0)) {
    const at::Tensor tensor = at::empty(entry.at(2).get<Shape>(), scalar_types.at(entry.at(1).get<std::size_t>()));
    take(tensor.nbytes()).copy(static_cast<char*>(tensor.mutable_data_ptr()), tensor.nbytes());
    observation.tensors.emplace(entry.at(0).get<std::string>(), tensor);
  }
  return observation;
}

}  // namespace detail
}  // namespace stridecheck
