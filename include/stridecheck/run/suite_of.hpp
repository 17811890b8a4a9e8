#pragma once

#include <stridecheck/run/check.hpp>
#include <stridecheck/search/suite.hpp>
#include <string>
#include <vector>

namespace stridecheck::detail {

/// The search's view of a check's properties.
inline Suite suite_of(const std::string& name, const std::vector<AnyProperty>& properties) {
  Suite suite{name, {}};
  for (const AnyProperty& property : properties) suite.kinds.push_back(property.cases);
  return suite;
}

}  // namespace stridecheck::detail
