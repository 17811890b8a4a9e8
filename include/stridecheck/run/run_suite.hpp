#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <random>
#include <span>
#include <stridecheck/layout/device_checks.hpp>
#include <stridecheck/ranks/placement.hpp>
#include <stridecheck/ranks/rank_pool.hpp>
#include <stridecheck/report/progress.hpp>
#include <stridecheck/run/options.hpp>
#include <stridecheck/run/prior_findings.hpp>
#include <stridecheck/run/rank_executor.hpp>
#include <stridecheck/run/run_inputs.hpp>
#include <stridecheck/run/subject.hpp>
#include <stridecheck/search/case_file.hpp>
#include <stridecheck/search/known_list.hpp>
#include <stridecheck/search/search.hpp>
#include <stridecheck/support/interrupt.hpp>
#include <string>
#include <vector>

namespace stridecheck::detail {

inline Budget budget_for(const RunInputs& inputs, double start) {
  const Options& options = inputs.options;
  Budget budget{.overtime = inputs.overtime, .shard = options.shard};
  if (options.seconds) budget.until = start + *options.seconds;
  if (options.cases || !options.seconds) budget.cases = options.cases.value_or(default_cases);
  return budget;
}

/// A finding whose file cannot be written is still in the result, with its case.
inline void save_findings(Result& result, const RunInputs& inputs, std::size_t& saved) {
  for (; saved < result.findings.size(); ++saved) {
    Finding& finding = result.findings[saved];
    try {
      if (finding.case_file.empty())
        finding.case_file = write_case_file(inputs.options.out, result.target, finding, inputs.variant).string();
      finding.replay_command = inputs.replay_command(finding.case_file);
    } catch (const Error& error) {
      result.problem = error.what();
    }
  }
}

/// Checks every stored case before any runs. A case type without a `world` needs one size for all of them.
template <Property P>
int world_of_replay(const SubjectFacts<typename P::Case>& subject, const RunInputs& inputs) {
  int world = 0;
  for (const StoredCase& stored : inputs.replay) {
    const auto drawn = stored.read<P>(subject.declared());
    const int own = Space<P>::world(drawn, stored.world.value_or(inputs.options.world));
    if (stored.world.value_or(own) != own) {
      throw Error(cat(stored.origin, ": the case is for ", counted(own, "rank"), ", not ", *stored.world,
                      "; set \"world\" inside \"case\""));
    }
    if (world == 0) world = own;
    if (Space<P>::world(drawn, world) != own)
      throw Error(cat(stored.origin, " is for ", counted(own, "rank"), "; replay it by itself"));
    const auto operations = subject.operations(own);
    if (!contains(operations, Space<P>::operation(drawn)) && !contains(operations, "")) {
      throw Error(cat(stored.origin, ": ", subject.name, " has no ", Space<P>::operation(drawn),
                      "; choose a subject that has"));
    }
  }
  return world;
}

template <Property P>
Quirks<typename P::Case> quirks_of(const SubjectFacts<typename P::Case>& subject,
                                   const Contract<typename P::Case>& none, const ReferenceSetup& setup,
                                   double deadline) {
  Quirks<typename P::Case> quirks{*setup.declared, subject.foreign.has_value()};
  if (!subject.foreign || !subject.foreign->request_on_one_device) return quirks;
  const RankExecutor<P> execute(*subject.foreign->pool, none, setup, deadline, subject.foreign->request_on_one_device);
  quirks.vouch = [execute](const typename P::Case& drawn) {
    const Outcome outcome = execute(drawn, Patience::patient, Ranks::fresh);
    if (!is_failure(outcome.verdict, /*strict=*/false)) return;
    throw Error(cat(
        "plain PyTorch on one device disagrees with the reference, so the fault is stridecheck's; please report it\n",
        outcome.summary, '\n', join(outcome.details, "\n"), "\nThe case: ", compact_text(drawn)));
  };
  return quirks;
}

template <Property P>
void search_or_replay(Search<P>& search, const SubjectFacts<typename P::Case>& subject, const RunInputs& inputs,
                      const KnownList& known, Result& result, double start) {
  for (const StoredCase& stored : inputs.replay) search.replay(stored);
  if (result.replayed) return;
  const Device device = result.target.device;
  const auto operations = subject.operations(result.world);
  if (operations.empty())
    throw Error(
        cat(subject.name, " has no operation that runs on ", counted(result.world, "rank"), "; use more ranks"));
  for (const StoredCase& entry : known) search.recall(entry);
  const Budget budget = budget_for(inputs, start);
  for (const StoredCase& saved : saved_failures<P>(subject, inputs, result)) {
    if (now() < budget.until || result.saved.empty()) search.revisit(saved);
  }
  const DrawRequest request{result.world, device, "", subject.declared(), std::int64_t{inputs.options.large} << 30};
  search.explore(Drawer<P>(result.seed, request, operations, subject.contract(device)), budget);
}

/// Throws for what is wrong before the first case. After that it returns what it has, with `problem` set.
template <Property P>
Result run_suite(const SubjectFacts<typename P::Case>& subject, const RunInputs& inputs) {
  const double start = now();
  const Options& options = inputs.options;
  validate(options);
  // Counting GPUs starts the CUDA driver, which a CPU run can do without.
  const int gpus = options.device == Device::cpu || subject.device == Device::cpu ? 0 : usable_gpus();
  const Device device = choose_device(options, subject.name, subject.device, gpus);
  require_gpus(Job::instance().gpus(gpus), options.require_gpus);
  if (options.large > 0 && (device == Device::cpu || DeviceChecks::make == nullptr))
    throw Error("large tensors need a GPU and a program built with nvcc; see docs/kernels.md, or drop the option");
  Result result{.target = {std::string(P::name), subject.name, subject.backend(device), device},
                .world = options.world,
                .seed = options.seed ? *options.seed : std::random_device()(),
                .replayed = !inputs.replay.empty()};
  if (!result.replayed) require_writable_folder(options.out);
  const KnownList known = known_for<P>(subject, result, inputs);
  if (result.replayed) result.world = world_of_replay<P>(subject, inputs);
  result.placement = place_ranks(result.world, device, Job::instance().hosts(gpus)).description;

  const auto contract = subject.contract(device);
  const Contract<typename P::Case> no_contract;
  ForeignRanks<typename P::Case> ranks = subject.foreign.value_or(ForeignRanks<typename P::Case>{});
  if (!ranks.pool)
    ranks.pool = std::make_shared<RankPool>(subject.worker, device, gpus, gpus > 0 ? gpu_gibibytes() : 0);
  result.versions = ranks.versions;
  result.notes = ranks.notes;
  result.workarounds = ranks.workarounds;
  const Json declared = subject.declared();
  const ReferenceSetup reference{result.world, torch_device(device == Device::cuda ? 0 : -1), ranks.reference_context,
                                 &declared};
  const double deadline = options.deadline.value_or(device == Device::cuda ? 20 : 10);
  Job::instance().notice_loss_within(deadline);
  const RankExecutor<P> execute(*ranks.pool, contract, reference, deadline, ranks.request,
                                ranks.sleeps_only_on_peers ? deadline / 10 : 0);
  Progress progress(options.quiet);
  if (!result.replayed) result.findings = inherited_findings<P>(result.target, inputs);
  const std::ptrdiff_t inherited = std::ssize(result.findings);
  std::size_t saved = result.findings.size();
  const auto on_progress = [&] {
    save_findings(result, inputs, saved);
    progress.show(result, now() - start);
  };
  Search<P> search(execute, contract, options.strict, result, on_progress,
                   quirks_of<P>(subject, no_contract, reference, deadline));
  try {
    search_or_replay(search, subject, inputs, known, result, start);
  } catch (const Interrupted&) {
    result.interrupted = true;
  } catch (const Error& error) {
    result.problem = error.what();
  }
  save_findings(result, inputs, saved);
  for (const Finding& finding : std::span(result.findings.begin(), result.findings.begin() + inherited))
    result.repeats += finding.occurrences;
  result.findings.erase(result.findings.begin(), result.findings.begin() + inherited);
  result.seconds = now() - start;
  return result;
}

}  // namespace stridecheck::detail
