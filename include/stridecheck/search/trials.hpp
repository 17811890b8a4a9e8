#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <optional>
#include <stridecheck/search/verdict.hpp>
#include <utility>

namespace stridecheck::detail {

/// How long a case may take: a fraction of the deadline, the deadline, or a multiple of it.
enum class Patience : std::uint8_t { brief, normal, patient };

enum class Ranks : std::uint8_t { reused, fresh };

template <class Case>
using Executor = std::function<Outcome(const Case&, Patience, Ranks)>;

struct Recurrence {
  int reruns = 0;
  int recurrences = 0;

  /// How many runs it takes to miss this failure only once in a thousand times.
  [[nodiscard]] int attempts() const {
    constexpr double most = 100;
    if (recurrences == reruns) return 1;
    const double rate = static_cast<double>(recurrences) / (reruns + 1);
    return static_cast<int>(recurrences == 0 ? most : std::min(most, std::ceil(std::log(0.001) / std::log1p(-rate))));
  }
};

/// Runs cases in the ways that tell a race from a cause, and a slow machine from a hang.
template <class Case>
class Trials {
 public:
  Trials(Executor<Case> execute, bool strict) : execute_(std::move(execute)), strict_(strict) {}

  [[nodiscard]] bool fails(const Outcome& outcome) const { return is_failure(outcome.verdict, strict_); }

  /// For a case that is expected to hang. Its `hang` proves nothing until confirmed.
  [[nodiscard]] Outcome run_briefly(const Case& drawn) const { return execute_(drawn, Patience::brief, Ranks::reused); }

  /// A `hang` stands only if the case also misses a longer deadline.
  [[nodiscard]] Outcome run(const Case& drawn) const {
    Outcome outcome = execute_(drawn, Patience::normal, Ranks::reused);
    return outcome.verdict == Verdict::hang ? run_patiently(drawn) : outcome;
  }

  [[nodiscard]] Outcome run_patiently(const Case& drawn) const {
    return execute_(drawn, Patience::patient, Ranks::reused);
  }

  /// The first failure in up to `attempts` runs, or else the last outcome.
  [[nodiscard]] Outcome first_failure(const Case& drawn, int attempts, Patience patience) const {
    for (;;) {
      Outcome outcome = patience == Patience::normal ? run(drawn) : execute_(drawn, patience, Ranks::reused);
      if (fails(outcome) || --attempts <= 0) return outcome;
    }
  }

  /// Starts in fresh ranks, so that nothing an earlier case left behind can be the cause.
  [[nodiscard]] Recurrence measure(const Case& drawn, Verdict verdict) const {
    constexpr int reruns_if_steady = 3;
    constexpr int reruns_if_flaky = 60;
    const int most = verdict == Verdict::hang ? reruns_if_flaky / 3 : reruns_if_flaky;
    Recurrence seen;
    while (seen.reruns < (seen.recurrences == seen.reruns ? reruns_if_steady : most)) {
      const Ranks ranks = seen.reruns++ == 0 ? Ranks::fresh : Ranks::reused;
      if (execute_(drawn, patience_for(verdict), ranks).verdict == verdict) ++seen.recurrences;
    }
    return seen;
  }

  static Patience patience_for(Verdict expected) {
    return expected == Verdict::hang ? Patience::brief : Patience::normal;
  }

 private:
  Executor<Case> execute_;
  bool strict_;
};

}  // namespace stridecheck::detail
