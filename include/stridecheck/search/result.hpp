#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <numeric>
#include <optional>
#include <set>
#include <stridecheck/search/finding.hpp>
#include <stridecheck/search/profile.hpp>
#include <stridecheck/search/shard.hpp>
#include <stridecheck/search/verdict.hpp>
#include <stridecheck/support/device.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace stridecheck {

/// What was tested, and on what. Known lists and case files are matched on it.
struct Target {
  std::string suite{};
  std::string subject{};
  std::string backend{};
  Device device = Device::cpu;

  bool operator==(const Target&) const = default;
};

struct Result;

namespace detail {

/// How many cases ran, and how many of them were compared with the reference.
struct Tally {
  std::int64_t cases = 0;
  std::int64_t compared = 0;

  /// A run that compared little has shown little. Stored cases may well be ones that must be rejected.
  [[nodiscard]] bool shows_enough(bool replayed) const { return cases > 0 && (replayed || 2 * compared >= cases); }
};

/// The counts that decide whether a result compared enough, where it is one of several in a run.
struct WholeRun {
  Tally of_subject{};                  ///< Over all the suites of the result's subject.
  std::int64_t compared = 0;           ///< Over all subjects.
  std::set<std::string> operations{};  ///< Those that any suite of the subject has compared.
};

inline WholeRun whole_run_of(const Result& result);

}  // namespace detail

/// By dtype and parameter, the smallest relative error in that gradient that would have shown. It is infinite if none
/// would have.
using Sensitivity = std::map<std::string, std::map<std::string, double>>;

/// What came of one case file.
struct Replay {
  std::string case_file{};
  Verdict verdict = Verdict::match;
  std::string summary{};
  double seconds = 0;
};

/// What came of one suite on one subject.
struct Result {
  Target target{};
  std::string placement{};                        ///< Where the ranks ran, in words.
  std::map<std::string, std::string> versions{};  ///< Of the packages of a subject in Python.
  std::vector<std::string> notes{};               ///< Versions, and warnings about the input.
  std::vector<std::string> workarounds{};         ///< What was changed to make the subject run.
  int world = 0;
  std::uint64_t seed = 0;
  double seconds = 0;
  bool replayed = false;  ///< The cases came from files.
  bool interrupted = false;
  std::string problem{};  ///< Why the run could not go on, if it could not.
  std::map<Verdict, std::int64_t> verdicts{};
  std::int64_t exact_matches = 0;
  std::int64_t updating_matches = 0;  ///< Training cases in which some weight changed.
  std::int64_t exact_updating_matches = 0;
  std::int64_t steered = 0;
  std::int64_t unconfirmed = 0;  ///< Failures that fresh ranks did not show.
  std::int64_t repeats = 0;      ///< Cases that showed a finding of an earlier suite.
  std::vector<Replay> replays{};
  std::vector<Replay> saved{};  ///< Failures that an earlier run saved, and how they went now.
  std::vector<Finding> findings{};
  std::vector<Finding> fixed{};                      ///< Known findings whose witness now passes.
  std::map<std::string, std::int64_t> coverage{};    ///< Compared cases by "topic/name".
  std::map<std::string, std::int64_t> refusals{};    ///< Refused cases by reason.
  std::map<std::string, std::int64_t> not_run{};     ///< Inconclusive cases that could not be run, by reason.
  std::map<std::string, std::int64_t> rejections{};  ///< Invalid cases by the reference's reason.
  /// Cases by operation, "topic/name" and verdict.
  std::map<std::string, std::map<std::string, std::map<Verdict, std::int64_t>>> grid{};
  std::int64_t min_cases = 0;           ///< The fewest compared cases that the options asked for.
  std::vector<std::string> required{};  ///< The operations that the options required.
  std::vector<std::string> warnings{};  ///< What the subject seems to offer, but was not tested as it is written.
  std::optional<detail::WholeRun> whole_run{};  ///< The program sets it once all of its suites have run.
  Sensitivity sensitivity{};
  std::vector<std::string> excluded{};  ///< What the subject's declarations kept from being drawn or compared.
  int jobs = 1;
  Profile profile{};
  std::vector<std::string> not_replayed{};  ///< The entries of known lists for which there was no time, and no need.
  std::vector<detail::Trial> handed_on{};   ///< Failures that the next suite is to shrink, for lack of time.
  bool verbose = false;                     ///< Its text lists the coverage and the workarounds too.

  [[nodiscard]] std::int64_t count(Verdict verdict) const {
    const auto found = verdicts.find(verdict);
    return found == verdicts.end() ? 0 : found->second;
  }

  [[nodiscard]] std::int64_t cases() const {
    return std::accumulate(verdicts.begin(), verdicts.end(), std::int64_t{0},
                           [](std::int64_t sum, const auto& entry) { return sum + entry.second; });
  }

  [[nodiscard]] std::int64_t compared() const {
    return count(Verdict::match) + count(Verdict::mismatch) + count(Verdict::corruption);
  }

  [[nodiscard]] std::int64_t new_findings() const { return std::ranges::count(findings, false, &Finding::known); }

  [[nodiscard]] bool compared_enough() const {
    const detail::WholeRun run = detail::whole_run_of(*this);
    const auto was_compared = [&](const std::string& operation) { return run.operations.contains(operation); };
    return run.of_subject.shows_enough(replayed) && run.compared >= min_cases &&
           std::ranges::all_of(required, was_compared);
  }

  [[nodiscard]] bool passed() const {
    return new_findings() == 0 && compared_enough() && !interrupted && problem.empty();
  }
};

namespace detail {

/// A result that is not one of several is a whole run by itself.
inline WholeRun whole_run_of(const Result& result) {
  if (result.whole_run) return *result.whole_run;
  WholeRun run{{result.cases(), result.compared()}, result.compared()};
  constexpr std::string_view topic = "operations/";
  for (const auto& [label, count] : result.coverage) {
    if (label.starts_with(topic)) run.operations.insert(label.substr(topic.size()));
  }
  return run;
}

/// The operations of which some case was refused, and none was compared.
inline std::vector<std::string> always_refused(const Result& result) {
  std::vector<std::string> operations;
  for (const auto& [operation, cells] : result.grid) {
    const auto has_refusal = [](const auto& cell) { return cell.second.contains(Verdict::refused); };
    if (!result.coverage.contains("operations/" + operation) && std::ranges::any_of(cells, has_refusal))
      operations.push_back(operation);
  }
  return operations;
}

/// Whether this suite, taken alone, compared too few of its cases.
inline bool shows_little(const Result& result) {
  return !Tally{result.cases(), result.compared()}.shows_enough(result.replayed);
}

}  // namespace detail
}  // namespace stridecheck
