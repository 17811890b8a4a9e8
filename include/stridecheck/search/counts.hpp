#pragma once

#include <cstdint>
#include <stridecheck/search/result.hpp>
#include <stridecheck/search/verdict.hpp>
#include <stridecheck/support/text.hpp>
#include <string>
#include <vector>

namespace stridecheck::detail {

inline void count_case(Result& result, const Outcome& outcome, const std::string& operation,
                       const std::vector<std::string>& labels) {
  const std::int64_t compared_before = result.compared();
  ++result.verdicts[outcome.verdict];
  if (outcome.verdict == Verdict::match && outcome.exact) ++result.exact_matches;
  if (outcome.updates) ++result.updating_matches;
  if (outcome.updates && outcome.exact) ++result.exact_updating_matches;
  if (outcome.verdict == Verdict::refused) ++result.refusals[outcome.summary];
  if (!outcome.ran) ++result.not_run[outcome.summary];
  if (outcome.verdict == Verdict::invalid) ++result.rejections[outcome.summary];
  for (const std::string& warning : outcome.warnings) {
    if (!contains(result.warnings, warning)) result.warnings.push_back(warning);
  }
  const bool compared = result.compared() > compared_before;
  if (compared) ++result.coverage["operations/" + operation];
  auto& cells = result.grid[operation];
  for (const std::string& label : labels) {
    ++cells[label][outcome.verdict];
    if (compared) ++result.coverage[label];
  }
}

}  // namespace stridecheck::detail
