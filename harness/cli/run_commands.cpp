#include <algorithm>
#include <filesystem>
#include <functional>
#include <iostream>
#include <random>
#include <stridecheck/reports.hpp>
#include <stridecheck/support/clock.hpp>
#include <stridecheck/support/interrupt.hpp>

#include "catalogue.hpp"
#include "commands.hpp"
#include "edition.hpp"
#include "output.hpp"
#include "shipped_lists.hpp"

namespace stridecheck::program {
namespace {

using detail::cat;

struct Job {
  Check check;
  RunInputs inputs;
};

KnownList load_known(const std::vector<std::string>& files) {
  KnownList known;
  const auto add = [&](const KnownList& list) { known.insert(known.end(), list.begin(), list.end()); };
  if (files.empty()) {
    for (const auto& [name, text] : shipped_lists()) add(parse_known_list(text, std::string(name)));
  }
  for (const std::string& file : files) {
    const KnownList list = file == "none" ? KnownList() : read_known_list(file);
    std::ranges::for_each(list, require_well_formed);
    add(list);
  }
  return known;
}

/// A case file never makes the program load code, so the command must name whatever is the user's own.
std::string replay_options(const Arguments& arguments, const Check& check) {
  const std::string& subject = check.subject;
  std::string text = arguments.options.strict ? " --strict" : "";
  const auto add = [&](const char* option, const std::string& value) {
    if (!value.empty()) text += cat(' ', option, ' ', detail::shell_word(value));
  };
  add("--deadline", arguments.options.deadline ? cat(*arguments.options.deadline) : "");
  add("--subject", is_own_python(subject) ? subject : "");
  add("--model", arguments.python.model);
  add("--python", check.parts.foreign ? arguments.python.executable : "");
  return text;
}

RunInputs inputs_for(const Arguments& arguments) {
  RunInputs inputs{arguments.options};
  if (!arguments.python.model.empty()) inputs.variant += " --model " + arguments.python.model;
  if (!arguments.python.config.empty()) inputs.variant += " --config " + arguments.python.config;
  if (!inputs.variant.empty()) inputs.variant.insert(0, "Found with");
  if (!inputs.options.seed) inputs.options.seed = std::random_device()();
  return inputs;
}

/// Everything that can be known to fail does so before the first case.
void check_before_running(const Arguments& arguments, const std::vector<Job>& jobs, const Machine& machine) {
  detail::validate(arguments.options);
  for (const std::filesystem::path file : {arguments.json, arguments.junit, arguments.html, arguments.accept}) {
    if (std::filesystem::is_directory(file)) throw Error(cat(file.string(), " is a folder; name a file"));
    if (!file.empty() && !file.string().starts_with("/dev/")) detail::require_writable_folder(file.parent_path());
  }
  if (std::filesystem::exists(arguments.accept)) read_known_list(arguments.accept);
  for (const auto& [check, inputs] : jobs) {
    const Device device = detail::choose_device(inputs.options, check.subject, check.device, machine.gpus);
    if (device == Device::cuda && machine.gpus == 0)
      throw Error(cat(check.subject, " needs a GPU here, but ", machine.why_no_gpu));
  }
}

int exit_status(const std::vector<Result>& results) {
  if (std::ranges::any_of(results, [](const Result& result) { return !result.problem.empty(); })) return exit_unusable;
  if (std::ranges::any_of(results, [](const Result& result) { return result.new_findings() > 0; })) return exit_finding;
  return std::ranges::all_of(results, &Result::passed) ? exit_passed : exit_unusable;
}

void write_files(const Arguments& arguments, const std::vector<Result>& results, const Machine& machine,
                 std::ostream& out) {
  Json report = json_report(results);
  report["machine"] = machine_json(machine);
  // One file that cannot be written must not cost the others.
  std::vector<std::string> failures;
  const auto write = [&](const std::string& file, const std::function<void()>& action) {
    try {
      if (!file.empty()) action();
    } catch (const Error& error) {
      failures.emplace_back(error.what());
    }
  };
  write(arguments.json, [&] { write_json(arguments.json, report); });
  write(arguments.junit, [&] { detail::write_file(arguments.junit, junit_report(report)); });
  write(arguments.html, [&] { detail::write_file(arguments.html, html_report(report)); });
  write(arguments.accept, [&] {
    const int added = accept_findings(arguments.accept, results);
    out << "Added " << detail::counted(added, "finding") << " to " << arguments.accept << "; pass it to --known.\n";
  });
  if (!failures.empty()) throw Error(detail::join(failures, "\n"));
}

/// Every suite of a subject has the same notes, and a person needs them once.
Result without_repeated_notes(const std::vector<Result>& results) {
  Result last = results.back();
  if (results.size() > 1 && results[results.size() - 2].target.subject == last.target.subject) {
    last.notes.clear();
    last.workarounds.clear();
  }
  return last;
}

int run_jobs(const Arguments& arguments, std::vector<Job> jobs, const Machine& machine, double start) {
  check_before_running(arguments, jobs, machine);
  std::ostream& out = text_stream(arguments);
  const detail::InterruptGuard interrupts;
  const double until = start + arguments.options.seconds.value_or(detail::never);
  out << "stridecheck " << version << ", " << machine.torch_name << ' ' << machine.torch
      << (machine.nccl.empty() ? "" : ", NCCL " + machine.nccl) << '\n'
      << std::flush;
  std::vector<Result> results;
  for (Job& job : jobs) {
    const Check check = std::move(job.check);  // Its ranks end with it, unless a later check shares them.
    RunInputs& inputs = job.inputs;
    // Time that one job leaves over goes to the rest.
    const auto jobs_left = static_cast<double>(jobs.size() - results.size());
    if (arguments.options.seconds) inputs.options.seconds = std::max((until - detail::now()) / jobs_left, 0.001);
    inputs.overtime = inputs.options.seconds.value_or(0) * (jobs_left - 1);
    inputs.earlier = results;
    inputs.replay_command = [&](const std::string& case_file) {
      return cat(detail::shell_word(arguments.program), " replay ", detail::shell_word(case_file),
                 replay_options(arguments, check));
    };
    try {
      results.push_back(run_check(check, inputs));
    } catch (const Error& error) {
      if (results.empty()) throw;
      results.push_back({.target = {check.suite, check.subject}, .problem = error.what()});
    }
    out << '\n' << without_repeated_notes(results) << std::flush;
    if (!results.back().problem.empty())
      std::cerr << "stridecheck: " << detail::first_line(results.back().problem) << '\n';
    if (detail::InterruptGuard::interrupted()) break;
  }
  write_files(arguments, results, machine, out);
  out << std::flush;
  return exit_status(results);
}

Device preferred_device(const Arguments& arguments, const Machine& machine) {
  return detail::choose_device(arguments.options, "", std::nullopt, machine.gpus);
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
  if (as_stored && is_own_python(stored.subject)) {
    throw Error(cat(stored.origin, " is a case of ", detail::printable(stored.subject),
                    ", and a case file never makes the program load code; if you trust it, pass that to --subject"));
  }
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
  const Device device = preferred_device(arguments, machine);
  std::vector<Job> jobs;
  for (const Check& check : Catalogue(arguments.python).select(arguments.suites, arguments.subjects, device))
    jobs.push_back({check, inputs});
  return run_jobs(arguments, std::move(jobs), machine, start);
}

int replay_command(const Arguments& arguments) {
  const Machine machine = inspect_machine();
  load_known(arguments.known);  // A known list excuses no replayed case, but a wrong path is still a mistake.
  const auto [cases, python] = read_cases(arguments);
  Catalogue catalogue(python);
  std::vector<Job> jobs;
  for (const StoredCase& stored : cases) {
    for (Job& job : replay_jobs(arguments, stored, machine, catalogue)) {
      // Cases of one subject share its ranks.
      const auto same = std::ranges::find_if(jobs, [&](const Job& other) {
        return other.check.suite == job.check.suite && other.check.subject == job.check.subject &&
               other.check.device == job.check.device && other.inputs.options.device == job.inputs.options.device;
      });
      if (same == jobs.end()) {
        jobs.push_back(std::move(job));
      } else {
        same->inputs.replay.push_back(job.inputs.replay.front());
      }
    }
  }
  return run_jobs(arguments, std::move(jobs), machine, detail::now());
}

}  // namespace stridecheck::program
