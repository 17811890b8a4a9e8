#pragma once

#include <cstdint>
#include <functional>
#include <stridecheck/support/device.hpp>
#include <stridecheck/support/json.hpp>
#include <string>
#include <vector>

namespace stridecheck {

/// What a generator is asked for.
struct DrawRequest {
  int world = 2;
  Device device = Device::cpu;
  std::string operation{};       ///< One of the property's operations, or empty if it names none.
  Json declared{};               ///< What the property's `declared<Subject>()` says of the subject.
  std::int64_t large_bytes = 0;  ///< From `Options::large`, or 0.
};

/// Something notable about a case, and the edit that takes it away.
template <class Case>
struct Feature {
  std::string name;
  std::function<void(Case&)> repair;
  /// For one choice among equals: the edits that make the other choices. It is in a trigger if any of them cures.
  std::vector<std::function<void(Case&)>> other_repairs{};
};

/// Cases that are one step smaller in one respect, boldest first. A finding counts the steps that each pass made.
template <class Case>
struct ShrinkPass {
  std::string name;
  std::vector<Case> candidates;
};

}  // namespace stridecheck
