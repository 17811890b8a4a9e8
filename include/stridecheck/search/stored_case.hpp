#pragma once

#include <optional>
#include <stridecheck/search/verdict.hpp>
#include <stridecheck/support/device.hpp>
#include <stridecheck/support/json.hpp>
#include <string>
#include <vector>

namespace stridecheck {

/// A case file, or one entry of a known list. Both have the same keys.
struct StoredCase {
  std::string origin;  ///< The file, and the place in it, for messages.
  std::string suite;
  std::string subject;
  std::string backend;
  std::optional<Device> device;
  std::optional<int> world;  ///< For a case type that has no `world` of its own.
  std::optional<Verdict> verdict;
  std::vector<std::string> trigger;
  bool flaky = false;
  std::string note;
  Json content;
  std::string signature;  ///< If it is empty, the entry holds for a failure of any signature.
  Json history{};         ///< The cases that the same ranks must run first, if there are any.
  std::string cause{};    ///< The id of the catalogued fault that it shows, if there is one.
  bool shrunk = true;     ///< If not, the next run that meets the file shrinks it further.
};

using KnownList = std::vector<StoredCase>;

}  // namespace stridecheck
