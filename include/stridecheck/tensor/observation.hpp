#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <stridecheck/support/error.hpp>
#include <stridecheck/support/json.hpp>
#include <stridecheck/support/json_structure.hpp>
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
  const std::string_view header_bytes = take(header_size);
  StructureCheck::of(header_bytes, Json::input_format_t::cbor);
  const Json header = Json::from_cbor(header_bytes);
  Observation observation{.notes = header.at(1)};
  for (const Json& entry : header.at(0)) {
    const at::ScalarType dtype =
        scalar_types[Field(entry.at(1), "dtype").integer<std::size_t>(0, scalar_types.size() - 1)];
    const Shape shape = Field(entry.at(2), "shape").integers(0, std::int64_t{1} << 53);
    // In floating point, which cannot wrap, and before anything is allocated.
    auto size = static_cast<double>(at::elementSize(dtype));
    for (const std::int64_t extent : shape) size *= static_cast<double>(extent);
    const std::string_view data = take(size < 0x1p53 ? static_cast<std::size_t>(size) : std::string_view::npos);
    const at::Tensor tensor = at::empty(shape, dtype);
    data.copy(static_cast<char*>(tensor.mutable_data_ptr()), data.size());
    observation.tensors.emplace(entry.at(0).get<std::string>(), tensor);
  }
  return observation;
}

}  // namespace detail
}  // namespace stridecheck
