#pragma once

#include <cstddef>
#include <memory>
#include <random>
#include <span>
#include <stridecheck/layout/device_checks.hpp>
#include <stridecheck/ranks/rank_pool.hpp>
#include <stridecheck/ranks/seating.hpp>
#include <stridecheck/report/progress.hpp>
#include <stridecheck/run/causes.hpp>
#include <stridecheck/run/check.hpp>
#include <stridecheck/run/prior_findings.hpp>
#include <stridecheck/run/rank_executor.hpp>
#include <stridecheck/run/suite_of.hpp>
#include <stridecheck/search/explore.hpp>
#include <stridecheck/search/known_entries.hpp>
#include <stridecheck/search/replay.hpp>
#include <stridecheck/search/saved_failures.hpp>
#include <stridecheck/support/interrupt.hpp>
#include <string>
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
    result_.required = options_.require;
    result_.warnings = check.parts.warnings;
    result_.seed = options_.seed ? *options_.seed : std::random_device()();
    result_.replayed = !inputs.replay.empty();
    if (!result_.replayed) require_writable_folder(options_.out);
    properties_ = check.parts.properties(device);
    suite_ = suite_of(check.suite, properties_);
    for (const std::string& operation : result_.required) {
      if (!suite_.offers(operation, options_.world))
        throw missing_operation(check, operation, suite_.turns(options_.world));
    }
    known_ = known_for(suite_, result_, inputs);
    if (result_.replayed) result_.world = world_of_replay();
    result_.placement = seat_ranks(result_.world, device, Job::instance().hosts(gpu_count())).description;
  }

  Result run() {
    const ForeignRanks ranks = ranks_of_subject();
    result_.versions = ranks.versions;
    result_.notes = ranks.notes;
    result_.workarounds = ranks.workarounds;
    list_excluded();
    // A history must hold only cases that this suite can read, and other suites may have used the same ranks.
    ranks.pool->stop_used_groups();
    const Device device = result_.target.device;
    const double deadline = options_.deadline.value_or(device == Device::cuda ? 20 : 10);
    Job::instance().notice_loss_within(deadline);
    const RankExecutor executor(*ranks.pool, suite_.name, {result_.world, device},
                                {deadline, ranks.sleeps_only_on_peers ? deadline / 10 : 0});
    const auto execute = [&](const AnyCase& drawn, Patience patience, Ranks wanted) {
      return executor.run(drawn, oracle_for(drawn), patience, wanted);
    };

    if (!result_.replayed) result_.findings = inherited_findings(suite_, result_.target, inputs_);
    const std::size_t inherited = findings_saved_ = result_.findings.size();
    Progress progress(options_.quiet);
    Search search{.suite = suite_,
                  .trials = {with_histories(execute), options_.strict},
                  .result = result_,
                  .leaks_state = check_.parts.foreign.has_value(),
                  .cross_check = [&](const AnyCase& drawn) { cross_check(executor, drawn); },
                  .on_progress =
                      [&] {
                        save_findings();
                        progress.show(result_, now() - start_);
                      }};
    try {
      for (const StoredCase& stored : inputs_.replay) replay(search, stored);
      if (!result_.replayed) search_for_faults(search);
    } catch (const Interrupted&) {
      result_.interrupted = true;
    } catch (const Error& error) {
      result_.problem = error.what();
    }
    save_findings();
    leave_out_inherited(inherited);
    for (Finding& finding : result_.findings) explain(finding, result_.target, inputs_.catalogue, ranks.facts_of_model);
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

  [[nodiscard]] ForeignRanks ranks_of_subject() const {
    if (check_.parts.foreign) return *check_.parts.foreign;
    return {std::make_shared<RankPool>(check_.parts.worker, result_.target.device, gpus_)};
  }

  void list_excluded() {
    for (const CaseKind& kind : suite_.kinds) {
      if (kind.offered(result_.world).empty()) continue;
      for (const std::string& line : kind.source->excluded()) {
        if (!contains(result_.excluded, line)) result_.excluded.push_back(line);
      }
    }
  }

  [[nodiscard]] const Oracle& oracle_for(const AnyCase& drawn) const {
    const auto& oracle = properties_[properties_.size() == 1 ? 0 : suite_.kind_of(drawn.operation())].oracle;
    if (!oracle) throw Error(cat(check_.subject, " has no ", drawn.operation(), "; correct the stored case's subject"));
    return *oracle;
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

  [[nodiscard]] Budget budget() const {
    Budget allowed{.overtime = inputs_.overtime, .shard = options_.shard};
    if (options_.seconds) allowed.until = start_ + *options_.seconds;
    if (options_.cases || !options_.seconds) allowed.cases = options_.cases.value_or(default_cases);
    return allowed;
  }

  void search_for_faults(Search& search) {
    if (suite_.turns(result_.world).empty())
      throw Error(
          cat(check_.subject, " has no operation that runs on ", counted(result_.world, "rank"), "; use more ranks"));
    const DrawRequest request{result_.world, result_.target.device, "", {}, std::int64_t{options_.large} << 30};
    const Drawer drawer(suite_, result_.seed, request);
    for (const StoredCase& entry : known_) check_known_entry(search, entry);
    for (const StoredCase& saved : saved_failures(suite_, inputs_, result_)) {
      if (now() < budget().until || result_.saved.empty()) retry_saved_failure(search, saved);
    }
    explore(search, drawer, budget());
  }

  void cross_check(const RankExecutor& executor, const AnyCase& drawn) const {
    const Oracle& oracle = oracle_for(drawn);
    auto request = oracle.cross_check_request(drawn, executor.setting_for(drawn));
    if (!request) return;
    const Outcome outcome = executor.run_instead(drawn, oracle, *std::move(request));
    if (!is_failure(outcome.verdict, /*strict=*/true)) return;
    throw Error(cat(
        "plain PyTorch on one device disagrees with the reference, so the fault is stridecheck's; please report it\n",
        outcome.summary, '\n', join(outcome.details, "\n"), "\nThe case: ", compact_text(drawn.json())));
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
  std::vector<AnyProperty> properties_;
  Suite suite_;
  KnownList known_;
  Result result_;
  std::size_t findings_saved_ = 0;
};

}  // namespace stridecheck::detail
