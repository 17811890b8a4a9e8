#include <algorithm>
#include <iostream>
#include <iterator>
#include <map>
#include <random>
#include <stridecheck/check.hpp>
#include <stridecheck/run/suite_of.hpp>
#include <stridecheck/support/clock.hpp>
#include <stridecheck/support/interrupt.hpp>

#include "catalogue.hpp"
#include "commands.hpp"
#include "edition.hpp"
#include "jobs.hpp"
#include "output.hpp"
#include "shipped_catalogue.hpp"

namespace stridecheck::program {
namespace {

using detail::cat;

KnownList load_known(const std::vector<std::string>& files) {
  KnownList known;
  const auto add = [&](const KnownList& list) { known.insert(known.end(), list.begin(), list.end()); };
  if (files.empty()) add(shipped_entries());
  for (const std::string& file : files) {
    const KnownList list = file == "none" ? KnownList() : read_known_list(file);
    std::ranges::for_each(list, require_well_formed);
    add(list);
  }
  return known;
}

RunInputs inputs_for(const Arguments& arguments) {
  RunInputs inputs{.options = arguments.options, .catalogue = shipped_catalogue()};
  if (!arguments.python.model.empty()) inputs.variant += " --model " + arguments.python.model;
  if (!arguments.python.config.empty()) inputs.variant += " --config " + arguments.python.config;
  if (!arguments.python.reference.empty()) inputs.variant += " --reference " + arguments.python.reference;
  if (!inputs.variant.empty()) inputs.variant.insert(0, "Found with");
  // With a number of cases, a seed must give the same run. Large tensors leave no memory for a second group.
  const bool fits_the_machine = inputs.options.seconds && !inputs.options.cases && inputs.options.large == 0;
  inputs.options.jobs = arguments.jobs.value_or(fits_the_machine ? 0 : 1);
  if (!inputs.options.seed) inputs.options.seed = std::random_device()();
  return inputs;
}

Device preferred_device(const Arguments& arguments, const Machine& machine) {
  return detail::choose_device(arguments.options, "", std::nullopt, machine.gpus);
}

/// A subject's operations are spread over its suites, so each job keeps only the required ones that it has.
void share_out_required_operations(const Options& options, std::vector<Job>& jobs, Device device) {
  if (options.require.empty()) return;
  std::map<std::string, std::vector<std::string>> by_subject;
  for (auto& [check, inputs] : jobs) {
    const detail::Suite suite = detail::suite_of(check.suite, check.parts.properties(check.device.value_or(device)));
    std::erase_if(inputs.options.require, [&](const std::string& name) { return !suite.offers(name, options.world); });
    std::ranges::copy(suite.turns(options.world), std::back_inserter(by_subject[check.subject]));
  }
  for (const Job& job : jobs) {
    const std::vector<std::string>& offered = by_subject[job.check.subject];
    for (const std::string& operation : options.require) {
      const bool is_offered =
          detail::contains(offered, operation) || detail::contains(job.inputs.options.require, operation);
      if (!is_offered) throw detail::missing_operation(job.check, operation, offered);
    }
  }
}

std::vector<Job> drawing_jobs(const Arguments& arguments, const RunInputs& inputs, const Machine& machine) {
  const Device device = preferred_device(arguments, machine);
  std::vector<Job> jobs;
  for (const Check& check : Catalogue(arguments.python).select(arguments.suites, arguments.subjects, device))
    jobs.push_back({check, inputs});
  share_out_required_operations(arguments.options, jobs, device);
  return jobs;
}

/// A known list steers the draws from the first case on, so the same seed then reaches faults that the first run did
/// not. The run is therefore repeated with the list, until it passes. Returns the exit status.
int accept_until_none_is_new(const Arguments& arguments, RunInputs inputs, const Machine& machine) {
  constexpr int most_repeats = 10;
  std::ostream& out = text_stream(arguments);
  for (int repeat = 1; repeat <= most_repeats; ++repeat) {
    out << "\nRunning again with --known " << arguments.accept << ", to accept what that brings out.\n" << std::flush;
    const double start = detail::now();
    inputs.known = read_known_list(arguments.accept);
    std::vector<Job> jobs = drawing_jobs(arguments, inputs, machine);
    const detail::InterruptGuard interrupts;
    const std::vector<Result> results = run_jobs(arguments, std::move(jobs), start, Shown::new_findings);
    const int status = exit_status(results);
    if (status == exit_passed) {
      out << "With that list and --seed " << inputs.options.seed.value_or(0) << ", the run passes.\n" << std::flush;
      return exit_finding;
    }
    const int added = add_to_accepted(arguments, results, out);
    if (status == exit_unusable) return exit_unusable;
    const auto has_untriaged = [](const Result& result) {
      return std::ranges::any_of(result.findings, detail::is_untriaged);
    };
    if (added == 0 && std::ranges::none_of(results, has_untriaged)) break;
  }
  out << "NOT STEADY: the run still has new findings with that list. They may be flaky, or many; repeat the command "
      << "with --known " << arguments.accept << " to go on.\n";
  return exit_finding;
}

std::vector<Job> replay_jobs(const Arguments& arguments, const StoredCase& stored, const Machine& machine,
                             Catalogue& catalogue) {
  if (!arguments.suites.empty() && std::ranges::none_of(arguments.suites, [&](const std::string& suite) {
        return detail::lowercase(suite) == detail::lowercase(stored.suite);
      })) {
    throw Error(cat(stored.origin, " is a case of ", detail::printable(stored.suite),
                    ", which --suite does not name; drop the option"));
  }
  const bool as_stored = arguments.subjects.empty();
  const auto subjects = as_stored && !stored.subject.empty() ? std::vector{stored.subject} : arguments.subjects;
  if (as_stored) require_built_in_subject(stored);
  try {
    for (const std::string& subject : subjects) catalogue.checked_subject(subject);
  } catch (const Error& error) {
    throw Error(cat(stored.origin, ": ", error.what(),
                    ". For a case from your own test, run that test with STRIDECHECK_REPLAY=",
                    detail::shell_word(stored.origin), ", or pass --subject"));
  }
  const bool device_is_free = !arguments.options.device && arguments.options.require_gpus == 0;
  const Device device = device_is_free && stored.device ? *stored.device : preferred_device(arguments, machine);
  const std::vector<Check> checks =
      detail::naming_file(stored.origin, [&] { return catalogue.select({stored.suite}, subjects, device); });
  if (checks.front().suite != detail::lowercase(stored.suite))
    throw Error(cat(stored.origin, " is a case with a model of its own; drop --model"));
  std::vector<Job> jobs;
  for (const Check& check : checks) {
    jobs.push_back({check, inputs_for(arguments)});
    Options& options = jobs.back().inputs.options;
    if (as_stored && !check.device && !options.device && options.require_gpus == 0) options.device = stored.device;
    jobs.back().inputs.replay = {stored};
    if (arguments.world_given) jobs.back().inputs.replay[0].world = options.world;
  }
  return jobs;
}

}  // namespace

int run_command(const Arguments& arguments) {
  const double start = detail::now();
  const Machine machine = inspect_machine();
  detail::validate(arguments.options);
  RunInputs inputs = inputs_for(arguments);
  inputs.known = load_known(arguments.known);
  const int status = run_and_report(arguments, drawing_jobs(arguments, inputs, machine), machine, start);
  if (arguments.accept.empty() || status != exit_finding) return status;
  return accept_until_none_is_new(arguments, inputs, machine);
}

int replay_command(const Arguments& arguments) {
  const Machine machine = inspect_machine();
  load_known(arguments.known);  // A known list excuses no replayed case, but a wrong path is still a mistake.
  const auto [cases, python] = read_cases(arguments);
  // One pair of Python processes serves every type, since starting it takes longer than most cases.
  Catalogue without_type(python);
  std::optional<Catalogue> with_type;
  std::vector<Job> jobs;
  for (const StoredCase& stored : cases) {
    const std::string type = model_type_of(stored);
    if (!type.empty() && !with_type) with_type.emplace(with_model_type(python, type));
    Catalogue& catalogue = type.empty() ? without_type : *with_type;
    for (Job& job : replay_jobs(arguments, stored, machine, catalogue)) {
      // Cases of one subject share its ranks.
      const auto same = std::ranges::find_if(jobs, [&](const Job& other) {
        return model_type_of(other.inputs.replay.front()).empty() == type.empty() &&
               other.check.suite == job.check.suite && other.check.subject == job.check.subject &&
               other.check.device == job.check.device && other.inputs.options.device == job.inputs.options.device;
      });
      if (same == jobs.end()) {
        jobs.push_back(std::move(job));
      } else {
        same->inputs.replay.push_back(job.inputs.replay.front());
      }
    }
  }
  share_out_required_operations(arguments.options, jobs, preferred_device(arguments, machine));
  return run_and_report(arguments, std::move(jobs), machine, detail::now());
}

}  // namespace stridecheck::program
