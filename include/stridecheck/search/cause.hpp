#pragma once

#include <string>
#include <vector>

namespace stridecheck {

/// One fault in a catalogue. Several findings may be variants of it.
struct Cause {
  std::string id{};
  std::string title{};
  bool is_stated_limit = false;  ///< Upstream says that it does not support this. Otherwise it is a defect.
  std::string why{};
  std::vector<std::string> seen{};  ///< Releases.
  std::string fixed{};              ///< The first release without it, if one is known.
  std::string link{};
  std::string workaround{};
  std::vector<std::string> messages{};  ///< For an error, parts of its text, of which it has one.
};

}  // namespace stridecheck
