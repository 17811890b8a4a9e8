#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <exception>
#include <memory>
#include <optional>
#include <stridecheck/judge/observation_bytes.hpp>
#include <stridecheck/ranks/rank_pool.hpp>
#include <stridecheck/run/blame.hpp>
#include <stridecheck/run/oracle.hpp>
#include <stridecheck/search/profile.hpp>
#include <stridecheck/search/trials.hpp>
#include <stridecheck/support/error.hpp>
#include <string>
#include <utility>

namespace stridecheck::detail {

/// Runs a case on the ranks and on the reference, and gives the verdict.
class RankExecutor {
 public:
  struct Deadlines {
    double seconds;  ///< As the user gave it. A brief wait is a fifth of it, and any other three times.
    double stall;    ///< For how long all ranks must sleep to count as hung, or 0 to wait for the deadline.
  };

  RankExecutor(RankPool& pool, std::string suite, Setting of_the_run, Deadlines deadlines)
      : pool_(&pool), suite_(std::move(suite)), of_the_run_(of_the_run), deadlines_(deadlines) {}

  [[nodiscard]] const Profile& profile() const { return profile_; }

  [[nodiscard]] Setting setting_for(const AnyCase& drawn) const {
    return {drawn.world(of_the_run_.world), of_the_run_.device};
  }

  [[nodiscard]] Outcome run(const AnyCase& drawn, const Oracle& oracle, Patience patience, Ranks ranks) const {
    try {
      const Setting setting = setting_for(drawn);
      const double gibibytes = oracle.gibibytes(drawn, setting);
      if (ranks == Ranks::lasting) ranks = ranks_for_drawn_case(drawn, oracle);
      Question question = question_for(drawn, oracle, setting);
      return run(
          {drawn, oracle, setting, std::move(question.request), gibibytes, patience, std::move(question.compare)},
          ranks);
    } catch (const InvalidInput& invalid) {
      return {.verdict = Verdict::invalid, .summary = invalid.what()};
    } catch (const BeyondSubject& beyond) {
      return {.verdict = Verdict::inconclusive, .summary = cat("not run: ", beyond.what()), .ran = false};
    }
  }

  /// Has the ranks answer another request than the oracle's own, and judges them by the same reference.
  [[nodiscard]] Outcome run_instead(const AnyCase& drawn, const Oracle& oracle, std::string request,
                                    Ranks ranks) const {
    return run({drawn, oracle, setting_for(drawn), std::move(request), 0, Patience::patient}, ranks);
  }

  /// What the ranks answer to a request for a failing case, with no verdict. Throws `Error` unless they all answer.
  [[nodiscard]] HostObservations observe(const AnyCase& drawn, const Oracle& oracle, std::string request) const {
    HostObservations seen;
    const auto keep = [&seen](const HostObservations& observations) {
      seen = observations;
      return Outcome{Verdict::inconclusive};
    };
    Run unjudged{drawn, oracle, setting_for(drawn), std::move(request), 0, Patience::patient, keep};
    unjudged.is_known_to_fail = true;
    const Outcome outcome = run(std::move(unjudged), Ranks::any);
    if (outcome.verdict != Verdict::inconclusive) throw Error(outcome.summary);
    return seen;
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
    bool is_known_to_fail = false;
  };

  /// It has no comparer if the reference is yet to run.
  [[nodiscard]] Question question_for(const AnyCase& drawn, const Oracle& oracle, const Setting& setting) const {
    Stopwatch stopwatch(profile_);
    if (auto question = oracle.question_after_reference(drawn, setting)) {
      stopwatch.lap("reference");
      return *std::move(question);
    }
    std::string request = oracle.request(drawn, setting);
    // The request for a user's model takes the reference's plain run, which says what the model leaves unused.
    stopwatch.add_time_to("reference");
    return {std::move(request), nullptr};
  }

  /// Lasting ranks are only for a case that should pass, at the run's own world size.
  [[nodiscard]] Ranks ranks_for_drawn_case(const AnyCase& drawn, const Oracle& oracle) const {
    try {
      oracle.reject_early(drawn);
      return setting_for(drawn).world == of_the_run_.world ? Ranks::lasting : Ranks::clean;
    } catch (const InvalidInput&) {
      return Ranks::any;
    }
  }

  /// Only a failure in clean ranks has a use for their history.
  static void note_history(Lease& ranks, const AnyCase& drawn, Outcome& outcome) {
    if (!ranks.was_clean()) return;
    if (is_failure(outcome.verdict, /*strict=*/false)) {
      for (const auto& earlier : ranks.history())
        outcome.earlier_cases.push_back(std::static_pointer_cast<const AnyCase>(earlier));
    }
    if (drawn.history().empty()) ranks.history().push_back(drawn.shared_from_this());
  }

  /// The reference must have given its comparer.
  [[nodiscard]] Outcome run_and_end_ranks(Run& run) const {
    Stopwatch stopwatch(profile_);
    const Wait wait = wait_for(run);
    RankReports reports;
    {
      Lease ranks = pool_->lease(run.setting.world, Ranks::fresh);
      stopwatch.lap("starting ranks");
      ranks.start(std::move(run.request));
      reports = finish(ranks, wait);
      if (std::ranges::all_of(reports, has_returned)) ranks.add_records(reports);
      ranks.mark_damaged();
    }
    pool_->replace_spent_groups(run.setting.world);
    stopwatch.lap("fresh ranks");
    Outcome outcome = judge(run, reports, wait.deadline);
    stopwatch.lap("judging");
    outcome.in_fresh_ranks = true;
    const auto unmet = is_silent(outcome.verdict) ? find_parting(reports) : std::nullopt;
    if (unmet) add_parting(outcome, parting_text(reports, *unmet));
    return outcome;
  }

  [[nodiscard]] Outcome run(Run run, Ranks wanted) const {
    if (run.oracle.needs_much_memory()) return run_and_end_ranks(run);
    for (;; wanted = Ranks::clean) {
      std::optional<Outcome> outcome = run_in_kept_ranks(run, wanted);
      pool_->replace_spent_groups(run.setting.world);
      if (outcome) return *std::move(outcome);
    }
  }

  /// An error may leave ranks unable to finish any later case, as when it leaves a message in flight. On a GPU they
  /// then spin, and neither their records nor their sleep tell of it. So such ranks get only a short wait.
  static bool are_on_probation(const Lease& ranks, const Run& run, Ranks wanted) {
    const bool has_long_deadline = run.patience != Patience::brief;
    return wanted == Ranks::any && ranks.was_doubtful() && run.setting.device == Device::cuda && has_long_deadline;
  }

  /// Returns nothing if ranks on probation have not finished in time, which says nothing of the case.
  [[nodiscard]] std::optional<Outcome> run_in_kept_ranks(Run& run, Ranks wanted) const {
    // On a GPU the reference would take turns with a rank's kernels, which spin while they wait for their peers.
    const bool reference_goes_first = run.setting.device == Device::cuda;
    Stopwatch stopwatch(profile_);
    const auto run_timed_reference = [&] {
      if (run.compare || !run.rejection.empty()) return;
      run_reference(run);
      stopwatch.lap("reference");
    };
    if (reference_goes_first) run_timed_reference();
    Lease ranks = pool_->lease(run.setting.world, wanted);
    if (ranks.was_fresh()) stopwatch.lap("starting ranks");
    const bool is_probation = are_on_probation(ranks, run, wanted);
    // After a probation other ranks may need the request.
    ranks.start(is_probation ? run.request : std::exchange(run.request, {}));
    if (!reference_goes_first) run_timed_reference();
    Wait wait = wait_for(run);
    if (is_probation) wait.deadline = std::min(wait.deadline, deadlines_.seconds / 10 + seconds_for_size(run));
    const double deadline_ends = now() + wait.deadline;
    RankReports reports = finish(ranks, wait);
    const bool is_stuck = std::ranges::any_of(reports, &RankReport::busy);
    stopwatch.lap(is_stuck ? "stuck ranks" : ranks.was_fresh() ? "fresh ranks" : "live ranks");
    if (is_probation && is_stuck && now() >= deadline_ends) return std::nullopt;
    Outcome outcome = judge(run, reports, wait.deadline);
    stopwatch.lap("judging");
    outcome.in_fresh_ranks = ranks.was_fresh();
    outcome.follows_failure = !ranks.was_clean();
    outcome.follows_error = ranks.was_doubtful();
    note_history(ranks, run.drawn, outcome);
    if (is_failure(outcome.verdict, /*strict=*/false)) note_parting(ranks, reports, outcome);
    if (outcome.verdict == Verdict::match) ranks.mark_matched();
    if (is_failure(outcome.verdict, /*strict=*/false) || run.is_known_to_fail) ranks.mark_failed();
    // A call on input that it should have rejected may have written astray too.
    if (outcome.verdict == Verdict::corruption || outcome.verdict == Verdict::accepted) ranks.mark_doubtful();
    if (has_damaged_its_ranks(run, reports) || is_cheaper_to_replace(reports)) ranks.mark_damaged();
    return outcome;
  }

  static RankReports finish(Lease& ranks, const Wait& wait) {
    const double start = now();
    try {
      return ranks.finish(wait);
    } catch (const OutOfTime&) {
      throw OutOfTime{now() - start};
    }
  }

  static bool has_returned(const RankReport& rank) { return rank.state == RankReport::State::returned; }

  /// Ranks that are out of step pair the wrong collectives, and may well return from them.
  static void note_parting(Lease& ranks, RankReports& reports, Outcome& outcome) {
    if (!std::ranges::all_of(reports, has_returned)) return;
    ranks.add_records(reports);
    const auto unmet = find_parting(reports);
    if (!unmet) return;
    add_parting(outcome, parting_text(reports, *unmet));
    ranks.mark_damaged();
  }

  static bool has_damaged_its_ranks(const Run& run, const RankReports& reports) {
    const auto has_lost_something = [](const RankReport& rank) {
      return rank.failed() && (is_consequence(rank.payload) || contains_text(rank.payload, "out of memory"));
    };
    // Ranks of which only some have rejected bad input may have a message in flight that no record shows.
    const bool have_parted_over_bad_input = !run.compare && !std::ranges::all_of(reports, &RankReport::failed) &&
                                            !std::ranges::all_of(reports, has_returned);
    const bool may_have_left_a_send =
        std::ranges::any_of(reports, &RankReport::failed) && run.oracle.has_unrecorded_sends(run.drawn);
    return have_parted_over_bad_input || may_have_left_a_send || run.is_bloated ||
           std::ranges::any_of(reports, has_lost_something);
  }

  /// Gloo sometimes hangs in a later case after an error, even one that every rank has thrown in step. Ranks in C++
  /// cannot tell that they are asleep, so that hang would cost the whole deadline.
  [[nodiscard]] bool is_cheaper_to_replace(const RankReports& reports) const {
    return pool_->has_cheap_groups() && std::ranges::any_of(reports, &RankReport::failed);
  }

  static double seconds_for_size(const Run& run) {
    constexpr double seconds_per_gibibyte = 5;
    return std::floor(run.gibibytes) * seconds_per_gibibyte;
  }

  [[nodiscard]] Wait wait_for(const Run& run) const {
    constexpr double seconds_to_name_a_hang = 1;
    const bool is_brief = run.patience == Patience::brief;
    const double for_size = seconds_for_size(run);
    const double stated = deadlines_.seconds + for_size;
    // Near the end of the run, a case that has missed the stated deadline is called a hang rather than cut off.
    const double time_left = std::max(stated, TimeLimit::seconds_left() - seconds_to_name_a_hang);
    // An expected error teaches little, and its peers usually wait for ever. A lost connection has a cause to come.
    const auto grace = [&run, is_brief](const RankReport& failed) {
      if (!run.compare || run.drawn.excuse(failed.payload)) return 0.02;
      return is_brief && !is_consequence(failed.payload) ? 0.05 : 0.25;
    };
    return {.deadline = std::min(time_left, deadlines_.seconds * (is_brief ? 0.2 : 3) + for_size),
            .stall = is_brief ? deadlines_.stall / 10 : deadlines_.stall,
            .grace = grace,
            .probe_interval = is_brief ? 0.05 : 0.2,
            .deadline_if_parted = run.patience == Patience::full ? stated : 0};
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

  [[nodiscard]] Outcome judge(Run& run, RankReports& reports, double deadline) const {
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
  mutable Profile profile_;
};

}  // namespace stridecheck::detail
