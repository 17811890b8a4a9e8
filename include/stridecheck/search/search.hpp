#pragma once

#include <functional>
#include <stridecheck/search/counts.hpp>
#include <stridecheck/search/found_set.hpp>
#include <stridecheck/search/result.hpp>
#include <stridecheck/search/sensitivity.hpp>
#include <stridecheck/search/suite.hpp>
#include <stridecheck/search/trials.hpp>
#include <utility>
#include <vector>

namespace stridecheck::detail {

/// What the jobs of one search share. Each job has a file: known_entries, saved_failures, replay, explore and triage.
struct Search {
  const Suite& suite;
  Trials trials;
  Result& result;
  bool leaks_state = false;  ///< What one case leaves in the ranks may well change the next, as in Python.
  /// Throws if the fault in a failing case is stridecheck's own.
  std::function<void(const AnyCase&)> cross_check = [](const AnyCase& /*drawn*/) {};
  std::function<void()> on_progress = [] {};  ///< It is called after each case.

  FoundSet found{result.findings};
  std::vector<Trial> awaiting_triage{};  ///< Stored cases that fail in another way than they record.
  double longest_shrink = 0.5;           ///< In seconds.
  SensitivityMeter meter{};

  /// Trials whose failures need no further confirmation.
  [[nodiscard]] Trials confirming_trials() const { return trials.on(leaks_state ? Ranks::fresh : Ranks::clean); }

  void count(const Trial& trial) { count_case(result, trial.outcome, trial.drawn->operation(), trial.drawn->labels()); }

  /// A finding for the case as it is, with no trigger yet.
  [[nodiscard]] Finding finding_for(const Trial& failure) const {
    Finding finding{.operation = failure.drawn->operation(),
                    .outcome = failure.outcome,
                    .elements = failure.drawn->elements(),
                    .world = failure.drawn->world(result.world),
                    .witness = failure.drawn->json(),
                    .description = failure.drawn->describe(),
                    .history = history_json(*failure.drawn),
                    .pinned_features = pinned_features(*failure.drawn)};
    finding.outcome.earlier_cases.clear();
    return finding;
  }
};

}  // namespace stridecheck::detail
