#pragma once

#include <algorithm>
#include <cstddef>
#include <random>
#include <span>
#include <stridecheck/layout/device_checks.hpp>
#include <stridecheck/ranks/rank_pool.hpp>
#include <stridecheck/ranks/seating.hpp>
#include <stridecheck/report/progress.hpp>
#include <stridecheck/run/causes.hpp>
#include <stridecheck/run/check.hpp>
#include <stridecheck/run/cpu_stand_in.hpp>
#include <stridecheck/run/prior_findings.hpp>
#include <stridecheck/run/subject_runner.hpp>
#include <stridecheck/run/suite_of.hpp>
#include <stridecheck/run/time_plan.hpp>
#include <stridecheck/search/explore.hpp>
#include <stridecheck/search/known_entries.hpp>
#include <stridecheck/search/replay.hpp>
#include <stridecheck/search/saved_failures.hpp>
#include <stridecheck/search/untriaged.hpp>
#include <stridecheck/support/time_limit.hpp>
#include <string>
#include <utility>
#include <vector>

namespace stridecheck::detail {

/// One run of a check: it joins the subject's ranks, the reference and the search.
class CheckRun {
 public:
  /// Throws for what is wrong with the inputs.
  CheckRun(const Check& check, const RunInputs& inputs) : check_(check), inputs_(inputs), options_(inputs.options) {
    validate(options_);
    const Device device = choose_and_check_device();
    result_.target = {check.suite, check.subject, check.parts.backend(device), device};
    result_.world = options_.world;
    result_.min_cases = options_.min_cases;
    result_.verbose = options_.verbose;
    result_.required = options_.require;
    result_.warnings = check.parts.warnings;
    result_.seed = options_.seed ? *options_.seed : std::random_device()();
    result_.replayed = !inputs.replay.empty();
    if (!result_.replayed) require_writable_folder(options_.out);
    suite_ = suite_of(check.suite, check.parts.properties(device));
    for (const std::string& operation : result_.required) {
      if (!suite_.offers(operation, options_.world))
        throw missing_operation(check, operation, suite_.turns(options_.world));
    }
    known_ = known_for(suite_, result_, inputs);
    if (result_.replayed) result_.world = world_of_replay();
    result_.placement = seat_ranks(result_.world, device, Job::instance().hosts(gpu_count())).description;
  }

  Result run() {
    const Setting setting{result_.world, result_.target.device};
    const SubjectRunner runner(check_, check_.parts, setting, options_, gpus_);
    CpuStandIn stand_in(check_, options_, setting);
    result_.versions = runner.ranks().versions;
    result_.notes = runner.ranks().notes;
    result_.workarounds = runner.ranks().workarounds;
    result_.jobs = result_.replayed ? 1 : runner.jobs();
    list_excluded();
    Job::instance().notice_loss_within(runner.deadline());

    if (!result_.replayed) result_.findings = inherited_findings(suite_, result_.target, inputs_);
    const std::size_t inherited = findings_saved_ = result_.findings.size();
    const Capacity& capacity = runner.ranks().pool->capacity();
    Progress progress(options_.quiet);
    const auto has_failed = [](const Result& earlier) { return earlier.new_findings() > 0; };
    Search search{
        .suite = suite_,
        .trials = runner.trials(),
        .result = result_,
        .leaks_state = check_.parts.foreign.has_value(),
        .jobs = result_.jobs,
        .shrink_width = std::clamp(capacity.cores / result_.world, 1, result_.jobs),
        .groups_take_turns = capacity.gpus > 0 && capacity.lanes(result_.world) == 1,
        .cross_check = [&](const AnyCase& drawn) { runner.cross_check(drawn); },
        .on_progress =
            [&] {
              save_findings();
              progress.show(result_, now() - start_);
            },
        .locate =
            [&](const Trial& failure) { return inputs_.locates_findings ? runner.locate(failure) : std::nullopt; },
        .cheaper_trials = [&] { return stand_in.trials(); },
        .start = start_,
        .are_ranks_dear = check_.parts.foreign.has_value() || setting.device == Device::cuda,
        .has_earlier_suite_failed = std::ranges::any_of(inputs_.earlier, has_failed),
        .longest_shrink = std::max(60.0, 3 * runner.deadline())};
    try {
      for (const StoredCase& stored : inputs_.replay) replay(search, stored);
      if (!result_.replayed) search_in_time(search, *runner.ranks().pool);
    } catch (const Interrupted&) {
      result_.interrupted = true;
    } catch (const Error& error) {
      result_.problem = error.what();
    }
    list_what_is_left(search);
    result_.profile.insert(runner.profile().begin(), runner.profile().end());
    stand_in.add_to(result_.profile);
    leave_out_inherited(inherited);
    for (Finding& finding : result_.findings)
      explain(finding, result_.target, inputs_.catalogue, runner.ranks().facts_of_model(finding.witness));
    result_.seconds = now() - start_;
    return std::move(result_);
  }

 private:
  [[nodiscard]] int gpu_count() const { return static_cast<int>(gpus_.size()); }

  Device choose_and_check_device() {
    // Counting GPUs starts the CUDA driver, which a CPU run can do without.
    if (options_.device != Device::cpu && check_.device != Device::cpu) gpus_ = Registry::instance().find_gpus();
    const Device device = choose_device(options_, check_.subject, check_.device, gpu_count());
    require_gpus(Job::instance().gpus(gpu_count()), options_.require_gpus);
    if (options_.large > 0 && (device == Device::cpu || DeviceChecks::make == nullptr))
      throw Error("large tensors need a GPU and a program built with nvcc; see docs/kernels.md, or drop the option");
    return device;
  }

  void list_excluded() {
    for (const CaseKind& kind : suite_.kinds) {
      if (kind.offered(result_.world).empty()) continue;
      for (const std::string& line : kind.source->excluded()) {
        if (!contains(result_.excluded, line)) result_.excluded.push_back(line);
      }
    }
  }

  /// Checks every stored case before any runs. A case type without a `world` needs one size for all of them.
  [[nodiscard]] int world_of_replay() const {
    int world = 0;
    for (const StoredCase& stored : inputs_.replay) {
      const CasePtr drawn = suite_.read(stored);
      const int own = drawn->world(stored.world.value_or(options_.world));
      if (stored.world.value_or(own) != own) {
        throw Error(cat(stored.origin, ": the case is for ", counted(own, "rank"), ", not ", *stored.world,
                        "; set \"world\" inside \"case\""));
      }
      if (world == 0) world = own;
      if (drawn->world(world) != own)
        throw Error(cat(stored.origin, " is for ", counted(own, "rank"), "; replay it by itself"));
      History all = drawn->history();
      all.push_back({drawn});
      for (const auto& [each, times] : all) {
        if (each->world(own) != own)
          throw Error(cat(stored.origin, ": give each case of the history ", counted(own, "rank")));
        if (!suite_.offers(each->operation(), own))
          throw Error(
              cat(stored.origin, ": ", check_.subject, " has no ", each->operation(), "; choose a subject that has"));
      }
    }
    return world;
  }

  [[nodiscard]] double own_time_ends() const { return start_ + options_.seconds.value_or(never); }

  [[nodiscard]] Budget budget() {
    // A shrink stops early enough to rerun its case and find its trigger before the run is cut off.
    const double end_of_all_suites = own_time_ends() + inputs_.overtime;
    const double grace = options_.seconds ? std::max(0.0, now() + TimeLimit::seconds_left() - end_of_all_suites) : 0;
    return {.cases = options_.cases.value_or(options_.seconds ? any_number_of_cases : default_cases),
            .until = own_time_ends(),
            .overtime = inputs_.overtime + grace / 2,
            .time_of_later_suites = inputs_.overtime,
            .longest_triage = std::max(15.0, (end_of_all_suites - start_) / 8),
            .shard = options_.shard,
            .can_wait = [this](const Trial& failure) { return next_check_can_triage(failure); },
            .on_stuck_case = [this](const CasePtr& drawn, double seconds) { stuck_ = {drawn, seconds}; }};
  }

  /// The first ranks may take long to start, and a short run still gets some seconds with them.
  [[nodiscard]] double cut_off_time(RankPool& pool) const {
    constexpr double most_seconds_to_start = 30;
    if (!options_.seconds) return never;
    const double end_of_all_suites = own_time_ends() + inputs_.overtime;
    const double with_grace = inputs_.cut_off.value_or(end_of_all_suites + seconds_of_grace(*options_.seconds));
    const double planned = cut_off_on(result_.target.device, end_of_all_suites, with_grace);
    if (!inputs_.earlier.empty()) return planned;
    const TimeLimit limit(std::max(planned, now() + most_seconds_to_start));
    static_cast<void>(pool.lease(result_.world));
    return std::max(planned, now() + seconds_of_grace(0));
  }

  void search_in_time(Search& search, RankPool& pool) {
    if (suite_.turns(result_.world).empty())
      throw Error(
          cat(check_.subject, " has no operation that runs on ", counted(result_.world, "rank"), "; use more ranks"));
    for (const StoredCase& entry : known_) search.known.push_back({entry, suite_.parse(entry)->operation()});
    if (!inputs_.earlier.empty()) search.awaiting_triage = inputs_.earlier.back().handed_on;
    try {
      const TimeLimit limit(cut_off_time(pool));
      search_for_faults(search);
    } catch (const OutOfTime&) {
      report_stuck_case(search);
    }
  }

  /// What earlier runs have left gets at most two thirds of the time, so that there are always new cases too.
  void search_for_faults(Search& search) {
    const DrawRequest request{result_.world, result_.target.device, "", {}, std::int64_t{options_.large} << 30};
    const Drawer drawer(suite_, result_.seed, request);
    const double third = options_.seconds.value_or(never) / 3;
    Stopwatch stopwatch(result_.profile);
    replay_all_entries(search, now() + third);
    stopwatch.lap("search: known lists");
    const double until = now() + third;
    for (const StoredCase& saved : saved_failures(suite_, inputs_, result_)) {
      if (now() < until || result_.saved.empty()) retry_saved_failure(search, saved);
    }
    explore(search, drawer, budget());
  }

  /// Such a case has not missed its deadline, so it is no finding. But the run has not shown that it passes either.
  void report_stuck_case(const Search& search) {
    if (!stuck_.first) return;
    Finding unfinished = search.finding_for({stuck_.first, {Verdict::hang}});
    unfinished.shrunk = false;
    const std::string file = write_case_file(options_.out, result_.target, unfinished, inputs_.variant).string();
    const std::string text = cat("the time ran out while a case had taken ", seconds_text(stuck_.second),
                                 ", far longer than any other, so it may hang. Give the run more time or a shorter "
                                 "deadline, or replay it: ",
                                 inputs_.replay_command(file));
    if (result_.new_findings() == 0) throw Error(text);
    result_.warnings.push_back(text);
  }

  [[nodiscard]] bool next_check_can_triage(const Trial& failure) const {
    const auto is_shared = [&](const CasePtr& drawn) {
      return contains(inputs_.operations_of_next, drawn->operation());
    };
    return is_shared(failure.drawn) && std::ranges::all_of(failure.outcome.earlier_cases, is_shared);
  }

  void list_what_is_left(Search& search) {
    for (const KnownEntry& entry : search.known) {
      if (entry.state != KnownEntry::State::replayed) result_.not_replayed.push_back(entry.stored.origin);
    }
    std::erase_if(search.awaiting_triage, [&](const Trial& failure) {
      const bool is_handed_on = !result_.interrupted && result_.problem.empty() && next_check_can_triage(failure);
      if (is_handed_on) result_.handed_on.push_back(failure);
      return is_handed_on;
    });
    list_untriaged(search);
    save_findings();
  }

  /// A finding whose file cannot be written is still in the result, with its case.
  void save_findings() {
    for (; findings_saved_ < result_.findings.size(); ++findings_saved_) {
      Finding& finding = result_.findings[findings_saved_];
      try {
        if (finding.case_file.empty())
          finding.case_file = write_case_file(options_.out, result_.target, finding, inputs_.variant).string();
        finding.replay_command = inputs_.replay_command(finding.case_file);
      } catch (const Error& error) {
        result_.problem = error.what();
      }
    }
  }

  /// An earlier suite lists the first `count` findings, so this one only counts the cases that showed them.
  void leave_out_inherited(std::size_t count) {
    for (const Finding& finding : std::span(result_.findings).first(count)) result_.repeats += finding.occurrences;
    result_.findings.erase(result_.findings.begin(), result_.findings.begin() + static_cast<std::ptrdiff_t>(count));
  }

  const Check& check_;
  const RunInputs& inputs_;
  const Options& options_;
  double start_ = now();
  std::vector<Gpu> gpus_;
  Suite suite_;
  KnownList known_;
  Result result_;
  std::size_t findings_saved_ = 0;
  std::pair<CasePtr, double> stuck_;  // A case that the end of the run has cut off, and its seconds until then.
};

}  // namespace stridecheck::detail
