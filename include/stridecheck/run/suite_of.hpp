#pragma once

#include <set>
#include <stridecheck/run/check.hpp>
#include <stridecheck/search/suite.hpp>
#include <stridecheck/support/error.hpp>
#include <stridecheck/support/text.hpp>
#include <string>
#include <vector>

namespace stridecheck::detail {

/// The search's view of a check's properties.
inline Suite suite_of(const std::string& name, const std::vector<AnyProperty>& properties) {
  Suite suite{name, {}};
  for (const AnyProperty& property : properties) suite.kinds.push_back(property.cases);
  return suite;
}

/// The error for a required operation that is not among the subject's.
inline Error missing_operation(const Check& check, const std::string& operation,
                               const std::vector<std::string>& offered) {
  std::string text = cat(check.subject, " has no operation \"", printable(operation),
                         "\" here, and it is required. It has: ", join(std::set(offered.begin(), offered.end())),
                         ". Add the operation, or correct its name");
  for (const std::string& warning : check.parts.warnings) text += "\n" + warning;
  return Error(text);
}

}  // namespace stridecheck::detail
