#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <stridecheck/ranks/cleanliness.hpp>
#include <stridecheck/search/any_case.hpp>
#include <stridecheck/search/symptom.hpp>
#include <stridecheck/search/verdict.hpp>
#include <stridecheck/support/clock.hpp>
#include <utility>

namespace stridecheck::detail {

/// How long a case may take. A `hang` counts only once the same run has missed a long deadline too. Running the case
/// again instead would excuse a deadlock that strikes now and then.
enum class Patience : std::uint8_t {
  brief,    ///< A short deadline, for a case that is expected to hang.
  patient,  ///< The long deadline, unless the ranks' records show sooner that they can never meet.
  full,     ///< Even then the ranks get the deadline that the user has stated.
};

/// A case that is expected to hang gets the short deadline, since waiting out the long one would tell nothing new.
constexpr Patience patience_for(Verdict expected) {
  return expected == Verdict::hang ? Patience::brief : Patience::patient;
}

/// Runs a case once, on ranks that are at least as clean as it is asked.
using Executor = std::function<Outcome(const AnyCase&, Patience, Ranks)>;

/// How often a failure came again.
struct Recurrence {
  int reruns = 0;
  int recurrences = 0;
  bool signature_varies = false;  ///< Some rerun had the same verdict and another signature.

  [[nodiscard]] bool is_steady() const { return recurrences == reruns; }

  /// How many runs it takes to miss this failure only once in a thousand times.
  [[nodiscard]] int attempts() const {
    constexpr double most = 100;
    if (is_steady()) return 1;
    const double rate = static_cast<double>(recurrences) / (reruns + 1);
    return static_cast<int>(recurrences == 0 ? most : std::min(most, std::ceil(std::log(0.001) / std::log1p(-rate))));
  }
};

/// Thrown by trials that were asked for a run after their time.
struct TooLate {};

/// Runs cases in the ways that tell a race from a cause, and a slow machine from a hang.
class Trials {
 public:
  Trials(Executor execute, bool strict) : execute_(std::move(execute)), strict_(strict) {}

  [[nodiscard]] bool fails(const Outcome& outcome) const { return is_failure(outcome.verdict, strict_); }

  /// The same trials, each on ranks that are at least this clean.
  [[nodiscard]] Trials on(Ranks least) const {
    return {[execute = execute_, least](const AnyCase& drawn, Patience patience, Ranks asked) {
              return execute(drawn, patience, std::max(asked, least));
            },
            strict_};
  }

  /// The same trials, which throw `TooLate` rather than start a run after that time.
  [[nodiscard]] Trials ending_at(double time) const {
    return {[execute = execute_, time](const AnyCase& drawn, Patience patience, Ranks ranks) {
              if (now() > time) throw TooLate{};
              return execute(drawn, patience, ranks);
            },
            strict_};
  }

  /// The same trials, in which a case fails only if it does so several times in a row.
  [[nodiscard]] Trials insisting(int times) const {
    return {[*this, times](const AnyCase& drawn, Patience patience, Ranks ranks) {
              Outcome outcome = run(drawn, patience, ranks);
              for (int time = 1; time < times && fails(outcome); ++time) outcome = run(drawn, patience);
              return outcome;
            },
            strict_};
  }

  [[nodiscard]] Outcome run(const AnyCase& drawn, Patience patience = Patience::patient,
                            Ranks ranks = Ranks::any) const {
    return execute_(drawn, patience, ranks);
  }

  /// The first failure in up to `attempts` runs, or else the last outcome.
  [[nodiscard]] Outcome first_failure(const AnyCase& drawn, int attempts, Patience patience) const {
    for (;;) {
      Outcome outcome = run(drawn, patience);
      if (fails(outcome) || --attempts <= 0) return outcome;
    }
  }

  /// An earlier error may have broken the ranks, so a failure after one is in doubt unless it is the expected one.
  [[nodiscard]] bool is_doubtful(const Outcome& outcome, const Symptom& expected) const {
    return outcome.follows_error && fails(outcome) && !expected.shows_in(outcome);
  }

  /// Runs a case that may well have that symptom, in any ranks. A doubtful failure is tried again in clean ranks.
  [[nodiscard]] Outcome run_expecting(const AnyCase& drawn, const Symptom& symptom, Patience patience) const {
    Outcome outcome = run(drawn, patience);
    return is_doubtful(outcome, symptom) ? run(drawn, patience, Ranks::clean) : outcome;
  }

  /// Reruns a failure. It starts in fresh ranks, so that nothing an earlier case left behind can be the cause. One that
  /// sometimes passes is rerun many times, but not after the time `until`. `seen` has the reruns that are already made.
  [[nodiscard]] Recurrence measure(const Trial& failure, double until = never, Recurrence seen = {}) const {
    constexpr int reruns_if_steady = 3;
    constexpr int reruns_if_flaky = 60;
    const Verdict verdict = failure.outcome.verdict;
    const int most_reruns = verdict == Verdict::hang ? reruns_if_flaky / 3 : reruns_if_flaky;
    const auto wants_another = [&] {
      if (seen.reruns < reruns_if_steady) return true;
      return !seen.is_steady() && seen.reruns < most_reruns && now() <= until;
    };
    while (wants_another()) {
      const bool is_first = seen.reruns++ == 0;
      const Outcome outcome = run(*failure.drawn, patience_for(verdict), is_first ? Ranks::fresh : Ranks::any);
      if (outcome.verdict != verdict) continue;
      ++seen.recurrences;
      if (!Symptom::of(failure.outcome).shows_in(outcome)) seen.signature_varies = true;
    }
    return seen;
  }

 private:
  Executor execute_;
  bool strict_;
};

}  // namespace stridecheck::detail
