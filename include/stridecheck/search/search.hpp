#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <stridecheck/search/counts.hpp>
#include <stridecheck/search/experiments.hpp>
#include <stridecheck/search/found_set.hpp>
#include <stridecheck/search/result.hpp>
#include <stridecheck/search/sensitivity.hpp>
#include <stridecheck/search/suite.hpp>
#include <stridecheck/search/trials.hpp>
#include <string>
#include <utility>
#include <vector>

namespace stridecheck::detail {

/// An entry of a known list. It is replayed at the start if there is time, and else once a failure needs it.
struct KnownEntry {
  enum class State : std::uint8_t { waiting, running, replayed };

  StoredCase stored;
  std::string operation;
  State state = State::waiting;
};

/// The operation that the trial's verdict is about.
inline std::string operation_of(const Trial& trial) {
  return trial.outcome.operation.empty() ? trial.drawn->operation() : trial.outcome.operation;
}

/// What the parts of one search share. Each has a file: known_entries, saved_failures, replay, explore and triage.
struct Search {
  const Suite& suite;
  Trials trials;
  Result& result;
  bool leaks_state = false;  ///< What one case leaves in the ranks may well change the next, as in Python.
  int jobs = 1;              ///< How many cases may run at once.
  int shrink_width = jobs;   ///< How many candidates of one shrink may. Some of those runs turn out to be of no use.
  bool groups_take_turns = false;  ///< They share a GPU, so running ahead only helps where each run needs new ranks.
  /// Throws if the fault in a failing case is stridecheck's own.
  std::function<void(const AnyCase&)> cross_check = [](const AnyCase& /*drawn*/) {};
  std::function<void()> on_progress = [] {};  ///< It is called after each case.
  /// Finds where a failing case first goes wrong.
  std::function<std::optional<Location>(const Trial&)> locate = [](const Trial& /*failure*/) { return std::nullopt; };
  /// Trials of the same subject on a cheaper device, or null.
  std::function<const Trials*()> cheaper_trials = [] { return nullptr; };
  double start = now();
  bool are_ranks_dear = false;  ///< A fresh group costs as much as many cases, as in Python and on a GPU.
  bool has_earlier_suite_failed = false;
  double longest_shrink = 60;  ///< In seconds.

  FoundSet found{result.findings};
  std::vector<KnownEntry> known{};
  std::vector<Trial> awaiting_triage{};  ///< Failures that no finding accounted for when they came.
  RunCache cache{};
  RunCache cache_of_cheaper_trials{};
  SensitivityMeter meter{};
  int draws_left_in_used_ranks = 0;  ///< So many more draws do without clean ranks.

  /// Whether a failure in used ranks may wait for triage to confirm it. It is dropped if the time ends first, which
  /// must not let a run pass.
  [[nodiscard]] bool lets_doubts_wait() const {
    return are_ranks_dear && (has_earlier_suite_failed || result.new_findings() > 0);
  }

  /// Trials whose failures need no further confirmation.
  [[nodiscard]] Trials confirming_trials() const { return trials.on(leaks_state ? Ranks::fresh : Ranks::clean); }

  void count(const Trial& trial) { count_case(result, trial.outcome, operation_of(trial), trial.drawn->labels()); }

  /// A finding for the case as it is, with no trigger yet.
  [[nodiscard]] Finding finding_for(const Trial& failure) const {
    Finding finding{.operation = operation_of(failure),
                    .outcome = failure.outcome,
                    .elements = failure.drawn->elements(),
                    .world = failure.drawn->world(result.world),
                    .witness = failure.drawn->json(),
                    .description = failure.drawn->describe(),
                    .history = history_json(*failure.drawn),
                    .pinned_features = pinned_features(*failure.drawn),
                    .paths = path_features(*failure.drawn)};
    finding.outcome.earlier_cases.clear();
    finding.outcome.simpler_cases.clear();
    return finding;
  }

  /// Adds a finding of this run, and says when it came.
  void add(Finding finding) {
    finding.seconds = now() - start;
    result.findings.push_back(std::move(finding));
    on_progress();
  }

  /// It is for the last finding, whose case this is. That one is listed first, since the time may end during the trace.
  void add_location(const CasePtr& drawn) {
    const std::size_t index = result.findings.size() - 1;
    std::optional<Location> location = locate({drawn, result.findings[index].outcome});
    result.findings[index].location = std::move(location);
  }
};

}  // namespace stridecheck::detail
