#pragma once

#include <algorithm>
#include <stridecheck/run/rank_executor.hpp>
#include <stridecheck/run/run_inputs.hpp>
#include <stridecheck/run/subject.hpp>
#include <stridecheck/search/known_list.hpp>
#include <string>
#include <vector>

// What a run starts out knowing: from known lists, and from the suites before it.
namespace stridecheck::detail {

/// The earlier runs on this subject that had an operation in common with this suite.
template <Property P>
std::vector<const Result*> relatives(const Target& target, const RunInputs& inputs) {
  std::vector<const Result*> found;
  for (const Result& earlier : inputs.earlier) {
    const auto is_shared = [](const auto& covered) {
      return covered.first.starts_with("operations/") &&
             Space<P>::is_shared(covered.first.substr(covered.first.find('/') + 1));
    };
    const bool is_same = earlier.target == Target{earlier.target.suite, target.subject, target.backend, target.device};
    if (is_same && std::ranges::any_of(earlier.coverage, is_shared)) found.push_back(&earlier);
  }
  return found;
}

/// What relatives have found steers this search too, and is not reported again.
template <Property P>
std::vector<Finding> inherited_findings(const Target& target, const RunInputs& inputs) {
  std::vector<Finding> inherited;
  for (const Result* earlier : relatives<P>(target, inputs)) {
    for (const Finding& finding : earlier->findings) {
      if (!Space<P>::is_shared(finding.operation)) continue;
      inherited.push_back(finding);
      inherited.back().known = true;
      inherited.back().occurrences = 0;
    }
  }
  return inherited;
}

/// The entries whose cases this run replays. Those of a shared operation fall to the first suite that has it.
template <Property P>
KnownList known_for(const SubjectFacts<typename P::Case>& subject, const Result& result, const RunInputs& inputs) {
  const auto operations = subject.operations(result.world);
  const bool is_first = relatives<P>(result.target, inputs).empty();
  KnownList known;
  for (const StoredCase& entry : inputs.known) {
    if (!is_about(entry, result.target)) continue;
    const Json written = entry.content.is_object() ? entry.content.value("operation", Json()) : Json();
    const std::string operation = written.is_string() ? lowercase(written.get<std::string>()) : "";
    if (Space<P>::is_shared(operation) ? !is_first || !contains(operations, operation)
                                       : !same_name(entry.suite, P::name))
      continue;
    naming_file(entry.origin, [&] { return entry.content.get<typename P::Case>(); });
    known.push_back(entry);
  }
  return known;
}

}  // namespace stridecheck::detail
