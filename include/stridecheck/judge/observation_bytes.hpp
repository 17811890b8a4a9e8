#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <stridecheck/judge/observation.hpp>
#include <stridecheck/support/error.hpp>
#include <stridecheck/support/json_structure.hpp>
#include <string>
#include <string_view>
#include <utility>

// An observation as it travels from a rank: a length, a CBOR header of that length, then each tensor's bytes.
namespace stridecheck::detail {

inline std::string encode(const HostObservation& observation) {
  Json entries = Json::array();
  std::size_t data_size = 0;
  for (const auto& [name, tensor] : observation.tensors) {
    entries.push_back({name, static_cast<int>(tensor.dtype()), tensor.shape()});
    data_size += tensor.bytes().size();
  }
  std::string header;
  Json::to_cbor(Json::array({entries, observation.notes}), header);
  const auto header_size = static_cast<std::uint32_t>(header.size());
  std::string bytes;
  bytes.reserve(sizeof header_size + header.size() + data_size);
  bytes.append(reinterpret_cast<const char*>(&header_size), sizeof header_size).append(header);
  for (const auto& [name, tensor] : observation.tensors)
    bytes.append(reinterpret_cast<const char*>(tensor.bytes().data()), tensor.bytes().size());
  return bytes;
}

/// The tensors view `payload`, and keep it alive.
inline HostObservation decode_observation(std::string payload) {
  const auto owner = std::make_shared<const std::string>(std::move(payload));
  std::string_view rest = *owner;
  const auto take = [&](std::size_t count) {
    if (count > rest.size()) throw Error("a rank's observation is cut short");
    const std::string_view taken = rest.substr(0, count);
    rest.remove_prefix(count);
    return taken;
  };
  std::uint32_t header_size = 0;
  take(sizeof header_size).copy(reinterpret_cast<char*>(&header_size), sizeof header_size);
  const std::string_view header_bytes = take(header_size);
  StructureCheck::of(header_bytes, Json::input_format_t::cbor);
  const Json header = Json::from_cbor(header_bytes);
  HostObservation observation{.notes = header.at(1)};
  for (const Json& entry : header.at(0)) {
    const Dtype dtype = all_dtypes[Field(entry.at(1), "dtype").integer<std::size_t>(0, all_dtypes.size() - 1)];
    Shape shape = Field(entry.at(2), "shape").integers(0, std::int64_t{1} << 53);
    // The size is found in floating point, since integers could wrap.
    auto size = static_cast<double>(item_size(dtype));
    for (const std::int64_t extent : shape) size *= static_cast<double>(extent);
    const std::string_view data = take(size < 0x1p53 ? static_cast<std::size_t>(size) : std::string_view::npos);
    observation.tensors.emplace(entry.at(0).get<std::string>(),
                                HostTensor(dtype, std::move(shape), std::as_bytes(std::span(data)), owner));
  }
  return observation;
}

}  // namespace stridecheck::detail
