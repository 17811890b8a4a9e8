#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <limits>
#include <stridecheck/search/case_file.hpp>
#include <stridecheck/search/counts.hpp>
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
  double overtime = 0;  ///< Seconds that the last shrink may borrow from what runs next.
  Shard shard{};
};

/// What the search must know of a subject beside its contract.
template <class Case>
struct Quirks {
  Json declared{};
  bool leaks_state = false;  ///< A failure counts only once ranks that have run nothing else show it.
  /// Throws if the fault in a failing case is stridecheck's own.
  std::function<void(const Case&)> vouch = [](const Case& /*drawn*/) {};
};

/// Draws cases, runs them, and records in a `Result` what came of them.
template <CaseSpace P>
class Search {
 public:
  using Case = typename P::Case;

  /// `on_progress` is called after each case.
  Search(
      Executor<Case> execute, Contract<Case> contract, bool strict, Result& result,
      std::function<void()> on_progress = [] {}, Quirks<Case> quirks = {})
      : trials_(std::move(execute), strict),
        contract_(std::move(contract)),
        result_(result),
        found_(result.findings, contract_),
        investigator_(trials_, found_, contract_, result.world, result.target.device, quirks.leaks_state),
        on_progress_(std::move(on_progress)),
        quirks_(std::move(quirks)) {}

  Search(const Search&) = delete;
  Search& operator=(const Search&) = delete;
  ~Search() = default;

  /// An entry counts as known only while its witness still fails as the entry says.
  void recall(const StoredCase& entry) {
    const Verdict verdict = entry.verdict.value();
    if (!trials_.fails({verdict})) return;
    Failure<Case> witness{entry.content.get<Case>(), {}};
    try {
      witness.drawn = entry.read<P>(quirks_.declared);
    } catch (const BeyondSubject&) {
      result_.fixed.push_back({Space<P>::operation(witness.drawn), {verdict}, entry.trigger});
      return;
    }
    witness.outcome =
        confirming_trials().first_failure(witness.drawn, attempts_for(entry), Trials<Case>::patience_for(verdict));
    if (!witness.outcome.ran) return;
    next_ranks_ = Ranks::fresh;
    Finding finding = make_finding<P>(witness, result_.world);
    finding.trigger = trigger_of(entry, witness.drawn);
    finding.known = true;
    if (witness.outcome.verdict != verdict) {
      finding.outcome = {verdict};
      if (trials_.fails(witness.outcome)) {
        changed_witnesses_.push_back(std::move(witness));
      } else {
        result_.fixed.push_back(std::move(finding));
      }
    } else if (found_.find(witness.drawn, verdict, finding.trigger) == nullptr) {
      if (entry.flaky) note_recurrence(finding, witness);
      result_.findings.push_back(std::move(finding));
    }
    on_progress_();
  }

  /// A failure that an earlier run saved is a finding again if it still fails, unless a known one accounts for it.
  void revisit(const StoredCase& saved) {
    const double start = now();
    Failure<Case> run{saved.read<P>(quirks_.declared), {}};
    const Trigger trigger = trigger_of(saved, run.drawn);
    if (found_.find(run.drawn, saved.verdict.value_or(Verdict::match), trigger) != nullptr) return;
    run.outcome = trials_.run(run.drawn, Patience::patient, Ranks::fresh);
    if (saved.flaky && !trials_.fails(run.outcome))
      run.outcome = confirming_trials().first_failure(run.drawn, attempts_for(saved), Patience::patient);
    result_.saved.push_back({saved.origin, run.outcome.verdict, run.outcome.summary, now() - start});
    next_ranks_ = Ranks::fresh;
    if (!trials_.fails(run.outcome)) return;
    // With no trigger it may be one that was never shrunk.
    if (run.outcome.verdict != saved.verdict || trigger.empty()) return changed_witnesses_.push_back(std::move(run));
    Failure<Case> copy = run;
    if (const Finding* cause = investigator_.explain(copy, 0); cause != nullptr && cause->known) return;
    quirks_.vouch(run.drawn);
    Finding finding = make_finding<P>(run, result_.world);
    finding.trigger = trigger;
    finding.case_file = saved.origin;
    if (saved.flaky) note_recurrence(finding, run);
    result_.findings.push_back(std::move(finding));
    on_progress_();
  }

  void explore(const Drawer<P>& drawer, Budget budget) {
    const double until = budget.until + budget.overtime;
    for (Failure<Case>& witness : std::exchange(changed_witnesses_, {})) investigate(witness, 0, until);
    // Drawing stops early enough for a last failure to be shrunk in time, but not before each operation has had a turn.
    const double most_reserve = std::max(0.0, budget.until - now()) / 4;
    const auto has_time = [&] {
      return now() < std::min(budget.until, until - std::min(most_reserve, 2 * longest_shrink_));
    };
    for (std::int64_t index = budget.shard.index;
         index < budget.cases && (index < drawer.operation_count() || has_time()); index += budget.shard.count) {
      if (InterruptGuard::interrupted()) throw Interrupted{};
      auto [drawn, may_steer, salt] = drawer.draw(static_cast<std::uint64_t>(index));
      if (may_steer && !found_.held_by(drawn).empty()) {
        drawn = found_.steer(std::move(drawn), salt);
        ++result_.steered;
      }
      try_drawn(std::move(drawn), salt, until);
      on_progress_();
    }
  }

  /// Runs a stored case as it is, with no shrinking.
  void replay(const StoredCase& stored) {
    const double start = now();
    Failure<Case> run{stored.read<P>(quirks_.declared), {}};
    const bool starts_fresh = quirks_.leaks_state && std::exchange(next_ranks_, Ranks::reused) == Ranks::fresh;
    run.outcome = (starts_fresh ? confirming_trials() : trials_)
                      .first_failure(run.drawn, attempts_for(stored), Patience::patient);
    if (quirks_.leaks_state && !starts_fresh && trials_.fails(run.outcome))
      run.outcome = confirming_trials().first_failure(run.drawn, attempts_for(stored), Patience::patient);
    if (!run.outcome.ran) throw Error(cat(stored.origin, ": ", run.outcome.summary));
    tally(run);
    result_.replays.push_back({stored.origin, run.outcome.verdict, run.outcome.summary, now() - start});
    if (trials_.fails(run.outcome)) {
      quirks_.vouch(run.drawn);
      next_ranks_ = Ranks::fresh;
      Finding finding = make_finding<P>(run, result_.world);
      if (stored.verdict == run.outcome.verdict) finding.trigger = trigger_of(stored, run.drawn);
      if (stored.flaky) note_recurrence(finding, run);
      finding.occurrences = 1;
      finding.case_file = stored.origin;
      result_.findings.push_back(std::move(finding));
    }
    on_progress_();
  }

 private:
  static int attempts_for(const StoredCase& stored) { return Recurrence{stored.flaky ? 1 : 0, 0}.attempts(); }

  /// In the letter case of the case's own features.
  static Trigger trigger_of(const StoredCase& stored, const Case& drawn) {
    Trigger trigger = stored.trigger;
    for (const std::string& feature : Space<P>::feature_names(drawn))
      std::ranges::replace_if(trigger, [&](const std::string& name) { return same_name(name, feature); }, feature);
    std::ranges::sort(trigger);
    return trigger;
  }

  [[nodiscard]] Trials<Case> confirming_trials() const {
    return quirks_.leaks_state ? trials_.in_fresh_ranks() : trials_;
  }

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
    if (!quirks_.leaks_state || !trials_.fails(run.outcome)) {
      tally(run);
      if (trials_.fails(run.outcome)) investigate(run, salt, until);
      return;
    }
    constexpr int attempts = 3;
    const Patience patience = Trials<Case>::patience_for(run.outcome.verdict);
    run.outcome = confirming_trials().first_failure(run.drawn, attempts, patience);
    tally(run);
    if (trials_.fails(run.outcome)) {
      investigate(run, salt, until);
    } else {
      ++result_.unconfirmed;
    }
  }

  void tally(const Failure<Case>& run) {
    count_case(result_, run.outcome, Space<P>::operation(run.drawn), Space<P>::labels(run.drawn));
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
      const Case shrunk = Space<P>::bound(finding.witness.get<Case>(), quirks_.declared);
      const Trigger trigger = finding.trigger;
      const Verdict verdict = finding.outcome.verdict;
      quirks_.vouch(shrunk);
      result_.findings.push_back(std::move(finding));
      on_progress_();
      try_other_choices(shrunk, trigger, salt, until);
      if (verdict == Verdict::crash || verdict == Verdict::hang) try_silent_neighbours(shrunk, salt, until);
    }
  }

  // Ranks that fall out of step crash if their sizes differ, and may be silently wrong if they agree. That is the
  // worse fault, and steering is about to hide it.
  void try_silent_neighbours(const Case& shrunk, std::uint32_t salt, double until) {
    for (Case& smaller : Space<P>::shrink(shrunk)) {
      if (now() > until) return;
      Failure<Case> neighbour{std::move(smaller), {}};
      neighbour.outcome = trials_.run(neighbour.drawn, Patience::brief, Ranks::fresh);
      const Verdict verdict = neighbour.outcome.verdict;
      if (verdict == Verdict::mismatch || verdict == Verdict::corruption) return investigate(neighbour, salt, until);
    }
  }

  // Code paths often share a fault. Trying the shrunk case on the others is cheaper than shrinking each afresh.
  void try_other_choices(const Case& shrunk, const Trigger& trigger, std::uint32_t salt, double until) {
    for (const auto& feature : Space<P>::features(shrunk)) {
      if (feature.other_repairs.empty() || !contains(trigger, feature.name)) continue;
      for (const auto& repair : repairs_of(feature)) {
        Failure<Case> sibling{Space<P>::repaired(shrunk, {feature.name, repair}), {}};
        if (now() > until || !found_.held_by(sibling.drawn).empty() || excludes(contract_, sibling.drawn)) continue;
        sibling.outcome = trials_.run(sibling.drawn, Patience::patient, Ranks::fresh);
        if (trials_.fails(sibling.outcome)) investigate(sibling, salt, until);
      }
    }
  }

  Trials<Case> trials_;
  Contract<Case> contract_;
  Result& result_;
  FoundSet<P> found_;
  Investigator<P> investigator_;
  std::function<void()> on_progress_;
  Quirks<Case> quirks_;
  std::vector<Failure<Case>> changed_witnesses_;  // Stored cases that must be shrunk anew.
  double longest_shrink_ = 0.5;
  // After a mismatch a message may be left over, and the next case would get the blame.
  Ranks next_ranks_ = Ranks::fresh;
};

}  // namespace stridecheck::detail
