#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>

#include <stridecheck/search/verdict.hpp>
#include <stridecheck/support/clock.hpp>
#include <utility>

namespace stridecheck::detail {

/// How long a case may take. A `hang` counts only once the same run has missed the longer deadline too. Running the
/// case again instead would excuse a deadlock that strikes now and then.
enum class Patience : std::uint8_t { brief, patient };

enum class Ranks : std::uint8_t { reused, fresh };

template <class Case>
using Executor = std::function<Outcome(const Case&, Patience, Ranks)>;

struct Recurrence {
  int reruns = 0;
  int recurrences = 0;
  bool in_fresh_ranks = false;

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

  /// The same trials, each on ranks that have run nothing else.
  [[nodiscard]] Trials in_fresh_ranks() const {
    return {[execute = execute_](const Case& drawn, Patience patience, Ranks /*asked*/) {
              return execute(drawn, patience, Ranks::fresh);
            },
            strict_};
  }

  /// The same trials, in which a case fails only if it does so several times in a row.
  [[nodiscard]] Trials insisting(int times) const {
    return {[*this, times](const Case& drawn, Patience patience, Ranks ranks) {
              Outcome outcome = run(drawn, patience, ranks);
              for (int time = 1; time < times && fails(outcome); ++time) outcome = run(drawn, patience);
              return outcome;
            },
            strict_};
  }

  [[nodiscard]] Outcome run(const Case& drawn, Patience patience = Patience::patient,
                            Ranks ranks = Ranks::reused) const {
    return execute_(drawn, patience, ranks);
  }

  /// The first failure in up to `attempts` runs, or else the last outcome.
  [[nodiscard]] Outcome first_failure(const Case& drawn, int attempts, Patience patience) const {
    for (;;) {
      Outcome outcome = run(drawn, patience);
      if (fails(outcome) || --attempts <= 0) return outcome;
    }
  }

  /// Starts in fresh ranks, so that nothing an earlier case left behind can be the cause.
  [[nodiscard]] Recurrence measure(const Case& drawn, Verdict verdict, double until = never) const {
    constexpr int reruns_if_steady = 3;
    constexpr int reruns_if_flaky = 60;
    const int most = verdict == Verdict::hang ? reruns_if_flaky / 3 : reruns_if_flaky;
    Recurrence seen;
    while (seen.reruns < (seen.recurrences == seen.reruns || now() > until ? reruns_if_steady : most)) {
      const Ranks ranks = seen.reruns++ == 0 ? Ranks::fresh : Ranks::reused;
      if (run(drawn, patience_for(verdict), ranks).verdict == verdict) ++seen.recurrences;
      if (ranks == Ranks::fresh) seen.in_fresh_ranks = seen.recurrences > 0;
    }
    return seen;
  }

  static Patience patience_for(Verdict expected) {
    return expected == Verdict::hang ? Patience::brief : Patience::patient;
  }

 private:
  Executor<Case> execute_;
  bool strict_;
};

}  // namespace stridecheck::detail
