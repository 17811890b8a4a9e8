#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace stridecheck {

enum class Device : std::uint8_t { cpu, cuda };

namespace detail {
inline constexpr std::array<std::string_view, 2> device_names{"cpu", "cuda"};

constexpr std::string_view default_backend(Device device) { return device == Device::cuda ? "nccl" : "gloo"; }
}  // namespace detail

constexpr std::string_view name(Device device) { return detail::device_names[static_cast<std::size_t>(device)]; }

inline constexpr int max_world = 16;

}  // namespace stridecheck
