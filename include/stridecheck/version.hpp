#pragma once

#include <string_view>

namespace stridecheck {

inline constexpr std::string_view version = "0.2.0";

/// The `"format"` of the case files, known lists and reports that this version writes.
inline constexpr int file_format = 1;

}  // namespace stridecheck
