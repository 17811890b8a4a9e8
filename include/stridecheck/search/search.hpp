#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <limits>
#include <stridecheck/search/case_file.hpp>
#include <stridecheck/search/drawer.hpp>
#include <stridecheck/search/found_set.hpp>
#include <stridecheck/search/investigator.hpp>
#include <stridecheck/search/result.hpp>
#include <stridecheck/search/trials.hpp>
#include <stridecheck/support/clock.hpp>
#include <stridecheck/support/interrupt.hpp>
#include <utility>
#include <vector>

namespace stridecheck::detail {

struct Budget {
  std::int64_t cases = std::numeric_limits<std::int64_t>::max();
  double until = never;
};

/// Draws cases, runs them, and records in a `Result` what came of them.
template <CaseSpace P>
class Search {
 public:
  using Case = typename P::Case;

  /// `on_progress` is called after each case.
  Search(
      Executor<Case> execute, Contract<Case> contract, bool strict, Result& result,
      std::function<void()> on_progress = [] {})
      : trials_(std::move(execute), strict),
        contract_(std::move(contract)),
        result_(result),
        found_(result.findings, contract_),
        investigator_(trials_, found_, contract_, result.world),
        on_progress_(std::move(on_progress)) {}

  Search(const Search&) = delete;
  Search& operator=(const Search&) = delete;
  ~Search() = default;

  /// An entry counts as known only while its witness still fails as the entry says.
  void recall(const StoredCase& entry) {
    Failure<Case> witness{entry.read<Case>(), {}};
    const Verdict verdict = entry.verdict.value();
    if (!trials_.fails({verdict})) return;
    witness.outcome = trials_.first_failure(witness.drawn, attempts_for(entry), Trials<Case>::patience_for(verdict));
    next_ranks_ = Ranks::fresh;
    Finding finding = make_finding<P>(witness, result_.world);
    finding.trigger = entry.trigger;
    finding.known = true;
    if (witness.outcome.verdict != verdict) {
      finding.outcome = {verdict};
      if (trials_.fails(witness.outcome)) {
        changed_witnesses_.push_back(std::move(witness));
      } else {
        result_.fixed.push_back(std::move(finding));
      }
    } else if (found_.find(witness.drawn, verdict, entry.trigger) == nullptr) {
      if (entry.flaky) note_recurrence(finding, witness);
      result_.findings.push_back(std::move(finding));
    }
    on_progress_();
  }

  void explore(const Drawer<P>& drawer, Budget budget) {
    for (Failure<Case>& witness : std::exchange(changed_witnesses_, {})) investigate(witness, 0, budget.until);
    // Drawing stops early enough for a last failure to be shrunk in time, but not before each operation has had a turn.
    const double most_reserve = std::max(0.0, budget.until - now()) / 4;
    const auto has_time = [&] { return now() + std::min(most_reserve, 2 * longest_shrink_) < budget.until; };
    for (std::int64_t index = 0; index < budget.cases && (index < drawer.operation_count() || has_time()); ++index) {
      if (InterruptGuard::interrupted()) throw Interrupted{};
      auto [drawn, may_steer, salt] = drawer.draw(static_cast<std::uint64_t>(index));
      if (may_steer && !found_.held_by(drawn).empty()) {
        drawn = found_.steer(std::move(drawn), salt);
        ++result_.steered;
      }
      try_drawn(std::move(drawn), salt, budget.until);
      on_progress_();
    }
  }

  /// Runs a stored case as it is, with no shrinking.
  void replay(const StoredCase& stored) {
    Failure<Case> run{stored.read<Case>(), {}};
    run.outcome = trials_.first_failure(run.drawn, attempts_for(stored), Patience::patient);
    tally(run);
    if (trials_.fails(run.outcome)) {
      Finding finding = make_finding<P>(run, result_.world);
      if (stored.verdict == run.outcome.verdict) finding.trigger = stored.trigger;
      if (stored.flaky) note_recurrence(finding, run);
      finding.occurrences = 1;
      finding.case_file = stored.origin;
      result_.findings.push_back(std::move(finding));
    }
    on_progress_();
  }

 private:
  static int attempts_for(const StoredCase& stored) { return Recurrence{stored.flaky ? 1 : 0, 0}.attempts(); }

  void note_recurrence(Finding& finding, const Failure<Case>& failure) const {
    const Recurrence seen = trials_.measure(failure.drawn, failure.outcome.verdict);
    finding.reruns = seen.reruns;
    finding.recurrences = seen.recurrences;
  }

  [[nodiscard]] bool expects_hang(const Case& drawn) const {
    const auto hangs = [](const Finding* finding) { return finding->outcome.verdict == Verdict::hang; };
    return found_.find(drawn, Verdict::hang, {}) != nullptr || std::ranges::any_of(found_.held_by(drawn), hangs);
  }

  void try_drawn(Case drawn, std::uint32_t salt, double until) {
    // Waiting out both deadlines for each case that holds a found hang would use up the run.
    const bool briefly = !result_.findings.empty() && expects_hang(drawn);
    Failure<Case> run{std::move(drawn), {}};
    run.outcome = trials_.run(run.drawn, briefly ? Patience::brief : Patience::patient,
                              std::exchange(next_ranks_, Ranks::reused));
    if (briefly && run.outcome.verdict == Verdict::hang) {
      Failure<Case> copy = run;
      if (Finding* finding = investigator_.explain(copy, salt)) {
        ++finding->occurrences;
        tally(run);
        return;
      }
      run.outcome = trials_.run(run.drawn);
    }
    tally(run);
    if (trials_.fails(run.outcome)) investigate(run, salt, until);
  }

  void tally(const Failure<Case>& run) {
    const Outcome& outcome = run.outcome;
    const std::int64_t compared_before = result_.compared();
    ++result_.verdicts[outcome.verdict];
    if (outcome.verdict == Verdict::match && outcome.exact) ++result_.exact_matches;
    if (outcome.updates) ++result_.updating_matches;
    if (outcome.updates && outcome.exact) ++result_.exact_updating_matches;
    if (outcome.verdict == Verdict::refused) ++result_.refusals[outcome.summary];
    if (outcome.verdict == Verdict::invalid) ++result_.rejections[outcome.summary];
    if (result_.compared() == compared_before) return;
    ++result_.coverage["operations/" + Space<P>::operation(run.drawn)];
    for (const std::string& label : Space<P>::labels(run.drawn)) ++result_.coverage[label];
  }

  void investigate(Failure<Case>& failure, std::uint32_t salt, double until) {
    next_ranks_ = Ranks::fresh;
    if (Finding* finding = investigator_.explain(failure, salt)) {
      ++finding->occurrences;
      return;
    }
    Finding finding = make_finding<P>(failure, result_.world);
    finding.shrunk = false;
    finding.occurrences = 1;
    const double start = now();
    try {
      investigator_.shrink(failure, until, finding);
    } catch (...) {
      result_.findings.push_back(std::move(finding));
      throw;
    }
    longest_shrink_ = std::max(longest_shrink_, now() - start);
    if (Finding* same = found_.find(failure.drawn, finding.outcome.verdict, finding.trigger)) {
      ++same->occurrences;
    } else {
      result_.findings.push_back(std::move(finding));
    }
  }

  Trials<Case> trials_;
  Contract<Case> contract_;
  Result& result_;
  FoundSet<P> found_;
  Investigator<P> investigator_;
  std::function<void()> on_progress_;
  std::vector<Failure<Case>> changed_witnesses_;  // Known entries that now fail in another way.
  double longest_shrink_ = 0.5;
  Ranks next_ranks_ =
      Ranks::reused;  // After a mismatch a message may be left over, and the next case would get the blame.
};

}  // namespace stridecheck::detail
