#pragma once

#include <string_view>
#include <vector>

namespace stridecheck::program {

struct ShippedList {
  std::string_view name;
  std::string_view text;
};

/// The files of properties/known, as they were when the program was built.
std::vector<ShippedList> shipped_lists();

/// The text of properties/causes.json, from the same time.
std::string_view shipped_causes();

}  // namespace stridecheck::program
