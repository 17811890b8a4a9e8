#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <exception>
#include <memory>
#include <stridecheck/judge/observation_bytes.hpp>
#include <stridecheck/ranks/rank_pool.hpp>
#include <stridecheck/run/blame.hpp>
#include <stridecheck/run/oracle.hpp>
#include <stridecheck/search/trials.hpp>
#include <stridecheck/support/error.hpp>
#include <string>
#include <utility>

namespace stridecheck::detail {

/// Runs a case on the ranks and on the reference, and gives the verdict.
class RankExecutor {
 public:
  struct Deadlines {
    double seconds;  ///< As the user gave it. Shrinking waits for a fifth of it, and any other run for three times.
    double stall;    ///< For how long all ranks must sleep to count as hung, or 0 to wait for the deadline.
  };

  RankExecutor(RankPool& pool, std::string suite, Setting of_the_run, Deadlines deadlines)
      : pool_(&pool), suite_(std::move(suite)), of_the_run_(of_the_run), deadlines_(deadlines) {}

  [[nodiscard]] Setting setting_for(const AnyCase& drawn) const {
    return {drawn.world(of_the_run_.world), of_the_run_.device};
  }

  [[nodiscard]] Outcome run(const AnyCase& drawn, const Oracle& oracle, Patience patience, Ranks ranks) const {
    try {
      const Setting setting = setting_for(drawn);
      const double gibibytes = oracle.gibibytes(drawn, setting);
      if (ranks == Ranks::lasting && !lets_ranks_last(drawn, oracle)) ranks = Ranks::clean;
      return run({drawn, oracle, setting, oracle.request(drawn, setting), gibibytes, patience}, ranks);
    } catch (const BeyondSubject& beyond) {
      return {.verdict = Verdict::inconclusive, .summary = cat("not run: ", beyond.what()), .ran = false};
    }
  }

  /// Has fresh ranks answer another request than the oracle's own, and judges them by the same reference.
  [[nodiscard]] Outcome run_instead(const AnyCase& drawn, const Oracle& oracle, std::string request) const {
    return run({drawn, oracle, setting_for(drawn), std::move(request), 0, Patience::patient}, Ranks::fresh);
  }

 private:
  /// One run of one case.
  struct Run {
    const AnyCase& drawn;
    const Oracle& oracle;
    Setting setting;
    std::string request;
    double gibibytes;
    Patience patience;
    Comparer compare{};       ///< It is empty if the reference has rejected the input.
    std::string rejection{};  ///< Why the reference has rejected it.
    bool is_bloated = false;  ///< A rank has said that it has leaked much memory.
  };

  [[nodiscard]] bool lets_ranks_last(const AnyCase& drawn, const Oracle& oracle) const {
    try {
      oracle.reject_early(drawn);
      return setting_for(drawn).world == of_the_run_.world;
    } catch (const InvalidInput&) {
      return false;
    }
  }

  /// Shrinking takes any ranks, and has no use for their history.
  static void note_history(Lease& ranks, Ranks wanted, const AnyCase& drawn, Outcome& outcome) {
    if (wanted != Ranks::any && is_failure(outcome.verdict, /*strict=*/false)) {
      for (const auto& earlier : ranks.history())
        outcome.earlier_cases.push_back(std::static_pointer_cast<const AnyCase>(earlier));
    }
    if (drawn.history().empty()) ranks.history().push_back(drawn.shared_from_this());
  }

  [[nodiscard]] Outcome run(Run run, Ranks wanted) const {
    // On a GPU the reference would take turns with a rank's kernels, which spin while they wait for their peers.
    const bool reference_goes_first = run.setting.device == Device::cuda;
    if (reference_goes_first) run_reference(run);
    Outcome outcome;
    {
      Lease ranks = pool_->lease(run.setting.world, wanted);
      ranks.start(std::move(run.request));
      if (!reference_goes_first) run_reference(run);
      const Wait wait = wait_for(run);
      outcome = judge(run, ranks.finish(wait), wait.deadline);
      outcome.in_fresh_ranks = ranks.was_fresh();
      note_history(ranks, wanted, run.drawn, outcome);
      if (is_failure(outcome.verdict, /*strict=*/false)) ranks.mark_failed();
      // A call on input that it should have rejected may have written anywhere, even if it returned.
      if (!run.compare || outcome.verdict == Verdict::corruption || run.is_bloated) ranks.mark_damaged();
    }
    pool_->retire(run.setting.world);
    return outcome;
  }

  [[nodiscard]] Wait wait_for(const Run& run) const {
    constexpr double seconds_per_gibibyte = 5;
    const bool is_brief = run.patience == Patience::brief;
    const double seconds = is_brief ? deadlines_.seconds / 5 : deadlines_.seconds * 3;
    // An expected error teaches little, and its peers usually wait for ever. A lost connection has a cause to come.
    const auto grace = [&run, is_brief](const RankReport& failed) {
      if (!run.compare || run.drawn.excuse(failed.payload)) return 0.02;
      return is_brief && !is_consequence(failed.payload) ? 0.05 : 0.25;
    };
    return {.deadline = seconds + std::floor(run.gibibytes) * seconds_per_gibibyte,
            .stall = is_brief ? deadlines_.stall / 10 : deadlines_.stall,
            .grace = grace};
  }

  void run_reference(Run& run) const {
    try {
      run.compare = run.oracle.run_reference(run.drawn, run.setting);
    } catch (const InvalidInput& invalid) {
      run.rejection = invalid.what();
    } catch (const std::exception& error) {
      throw own_failure("reference", run.drawn, error);
    }
  }

  [[nodiscard]] Outcome judge(Run& run, RankReports reports, double deadline) const {
    // How many copies a right subject makes cannot be known beforehand.
    const auto ran_out = [](const RankReport& rank) {
      return rank.failed() && contains_text(rank.payload, "out of memory");
    };
    if (run.gibibytes > 1 && std::ranges::any_of(reports, ran_out))
      throw BeyondSubject("a GPU ran out of memory; use smaller tensors or fewer ranks");
    if (!run.compare) return judge_rejection(reports, run.rejection, deadline);
    if (auto crash = find_crash(reports)) return *crash;
    Outcome outcome = compare(run, reports);
    if (is_failure(outcome.verdict, /*strict=*/false)) {
      if (outcome.rank >= 0) outcome.output = reports.at(static_cast<std::size_t>(outcome.rank)).output;
      return outcome;
    }
    if (auto error = find_error(reports, [&](std::string_view text) { return run.drawn.excuse(text); })) return *error;
    return find_hang(reports, deadline).value_or(std::move(outcome));
  }

  /// Takes the results out of `reports`.
  [[nodiscard]] Outcome compare(Run& run, RankReports& reports) const {
    try {
      const std::vector<int> members = run.drawn.members(run.setting.world);
      HostObservations observations;
      for (const int member : members) {
        RankReport& report = reports.at(static_cast<std::size_t>(member));
        observations.emplace_back();
        if (report.state != RankReport::State::returned) continue;
        observations.back() = decode_observation(std::move(report.payload));
        if (observations.back()->notes.contains("is_bloated")) run.is_bloated = true;
      }
      Outcome outcome = run.compare(observations);
      if (outcome.rank >= 0) outcome.rank = members.at(static_cast<std::size_t>(outcome.rank));
      return outcome;
    } catch (const std::exception& error) {
      throw own_failure("comparison", run.drawn, error);
    }
  }

  [[nodiscard]] Error own_failure(std::string_view part, const AnyCase& drawn, const std::exception& error) const {
    return Error(cat("the ", part, " of ", suite_, " failed, which says nothing about the subject: ",
                     first_line(error.what()), "\nThe case: ", compact_text(drawn.json())));
  }

  RankPool* pool_;
  std::string suite_;
  Setting of_the_run_;
  Deadlines deadlines_;
};

}  // namespace stridecheck::detail
