#include "jobs.hpp"

#include <algorithm>
#include <filesystem>
#include <functional>
#include <iostream>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <sstream>
#include <stridecheck/report/text_report.hpp>
#include <stridecheck/reports.hpp>
#include <stridecheck/run/suite_of.hpp>
#include <stridecheck/support/clock.hpp>
#include <stridecheck/support/interrupt.hpp>

#include "baseline.hpp"
#include "catalogue.hpp"
#include "end_of_time.hpp"
#include "output.hpp"

namespace stridecheck::program {
namespace {

using detail::cat;

/// A case file never makes the program load code, so the command must name whatever is the user's own.
std::string replay_options(const Arguments& arguments, const Check& check) {
  const std::string& subject = check.subject;
  std::string text = arguments.options.strict ? " --strict" : "";
  const auto add = [&](const char* option, const std::string& value) {
    if (!value.empty()) text += cat(' ', option, ' ', detail::shell_word(value));
  };
  add("--deadline", arguments.options.deadline ? cat(*arguments.options.deadline) : "");
  add("--subject", is_own_python(subject) ? subject : "");
  add("--model", arguments.python.model.starts_with(hugging_face_prefix) ? "" : arguments.python.model);
  add("--reference", arguments.python.reference);
  add("--python", check.parts.foreign ? arguments.python.executable : "");
  return text;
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
  write(arguments.accept, [&] { add_to_accepted(arguments, results, out); });
  if (!failures.empty()) throw Error(detail::join(failures, "\n"));
}

/// Every suite of a subject has the same notes, and a person needs them once.
Result without_repeated_notes(std::span<const Result> results) {
  Result last = results.back();
  if (results.size() > 1 && results[results.size() - 2].target.subject == last.target.subject) {
    last.notes.clear();
    last.workarounds.clear();
    last.warnings.clear();
    if (results[results.size() - 2].excluded == last.excluded) last.excluded.clear();
  }
  return last;
}

void write_last_report(std::ostream& out, std::span<const Result> results) {
  out << '\n'
      << detail::report_text(without_repeated_notes(results), detail::CountJudged::with_whole_run) << std::flush;
}

/// A short suite may well compare few of its cases, so a subject's suites are judged together. Subjects are judged
/// apart, so that a fast one cannot pass for one that compared nothing.
void judge_counts_together(std::vector<Result>& results) {
  std::map<std::string, detail::WholeRun> by_subject;
  std::int64_t compared = 0;
  for (const Result& result : results) {
    detail::WholeRun& run = by_subject[result.target.subject];
    run.of_subject.cases += result.cases();
    run.of_subject.compared += result.compared();
    run.operations.merge(detail::whole_run_of(result).operations);
    compared += result.compared();
  }
  for (auto& [subject, run] : by_subject) run.compared = compared;
  for (Result& result : results) result.whole_run = by_subject[result.target.subject];
}

/// With --verbose each suite's report has been printed already.
std::string last_text(const std::vector<Result>& results, Shown shown, bool verbose) {
  if (shown == Shown::whole_report)
    return verbose ? '\n' + detail::closing_text(results) : detail::summary_text(results, "pass --verbose");
  std::ostringstream text;
  detail::write_new_findings(text, results);
  return detail::printable(text.str());
}

/// It is empty without --baseline.
std::optional<Baseline> baseline_for(const Arguments& arguments, const std::vector<Job>& jobs) {
  if (arguments.baseline.empty()) return std::nullopt;
  Baseline baseline(arguments);
  const int gpus = inspect_machine().gpus;
  for (const auto& [check, inputs] : jobs)
    baseline.prepare(check, inputs, detail::choose_device(inputs.options, check.subject, check.device, gpus));
  return baseline;
}

/// The subjects share the time evenly, and so do a subject's suites. What one leaves over goes to the rest.
void give_time_to_first(std::span<Job> left, EndOfTime end) {
  std::multiset<std::string> subject_of_each;
  for (const Job& job : left) subject_of_each.insert(job.check.subject);
  const auto subjects = static_cast<double>(std::set(subject_of_each.begin(), subject_of_each.end()).size());
  const auto suites = static_cast<double>(subject_of_each.count(left.front().check.subject));
  const double of_subject = std::max((end.until - detail::now()) / subjects, 0.001);
  RunInputs& inputs = left.front().inputs;
  inputs.options.seconds = of_subject / suites;
  inputs.overtime = of_subject - of_subject / suites;
  // The grace after the run's time is shared too, or a short run would never reach its last subject.
  inputs.cut_off = detail::now() + (end.cut_off - detail::now()) / subjects;
}

/// The operations in which the next job draws the same kind of case for the same subject.
std::vector<std::string> shared_operations(const Job& job, const Job& next) {
  if (job.check.subject != next.check.subject) return {};
  const auto suite_of = [](const Check& check) {
    return detail::suite_of(check.suite, check.parts.properties(check.device.value_or(Device::cpu)));
  };
  const detail::Suite own = suite_of(job.check);
  const detail::Suite other = suite_of(next.check);
  std::vector<std::string> shared = other.turns(next.inputs.options.world);
  std::erase_if(shared, [&](const std::string& name) { return !own.shares(name) || !other.shares(name); });
  return shared;
}

}  // namespace

std::vector<Result> run_jobs(const Arguments& arguments, std::vector<Job> jobs, double start, Shown shown) {
  std::ostream& out = text_stream(arguments);
  const std::optional<Baseline> baseline = baseline_for(arguments, jobs);
  const double seconds = arguments.options.seconds.value_or(detail::never);
  const EndOfTime end_of_run = end_of_time(start, seconds);
  const EndOfTime end_of_search = end_of_time(start, seconds, baseline ? Baseline::seconds_kept_back(seconds) : 0);
  const bool shows_each_suite = shown == Shown::whole_report && arguments.options.verbose;
  std::vector<Result> results;
  for (Job& job : jobs) {
    if (results.size() + 1 < jobs.size())
      job.inputs.operations_of_next = shared_operations(job, jobs[results.size() + 1]);
    if (arguments.options.seconds) give_time_to_first(std::span(jobs).subspan(results.size()), end_of_search);
    const Check check = std::move(job.check);  // Its ranks end with it, unless a later check shares them.
    RunInputs& inputs = job.inputs;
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
    // A suite's report waits for the baseline, since it says how each finding fares there.
    if (shows_each_suite && !baseline) write_last_report(out, results);
    if (!results.back().problem.empty())
      std::cerr << "stridecheck: " << detail::first_line(results.back().problem) << '\n';
    if (detail::InterruptGuard::interrupted()) break;
  }
  if (baseline) {
    baseline->mark(results, end_of_run);
    for (std::size_t count = 1; shows_each_suite && count <= results.size(); ++count)
      write_last_report(out, std::span(results).first(count));
  }
  judge_counts_together(results);
  out << last_text(results, shown, arguments.options.verbose) << std::flush;
  return results;
}

int run_and_report(const Arguments& arguments, std::vector<Job> jobs, const Machine& machine, double start) {
  check_before_running(arguments, jobs, machine);
  std::ostream& out = text_stream(arguments);
  const detail::InterruptGuard interrupts;
  out << "stridecheck " << version << ", " << machine.torch_name << ' ' << machine.torch
      << (machine.nccl.empty() ? "" : ", NCCL " + machine.nccl) << '\n'
      << std::flush;
  const std::vector<Result> results = run_jobs(arguments, std::move(jobs), start, Shown::whole_report);
  write_files(arguments, results, machine, out);
  out << std::flush;
  return exit_status(results);
}

int add_to_accepted(const Arguments& arguments, const std::vector<Result>& results, std::ostream& out) {
  const int added = accept_findings(arguments.accept, results);
  out << "Added " << detail::counted(added, "finding") << " to " << arguments.accept << "; pass it to --known.\n"
      << std::flush;
  return added;
}

int exit_status(const std::vector<Result>& results) {
  if (std::ranges::any_of(results, [](const Result& result) { return !result.problem.empty(); })) return exit_unusable;
  if (std::ranges::any_of(results, [](const Result& result) { return result.new_findings() > 0; })) return exit_finding;
  return std::ranges::all_of(results, &Result::passed) ? exit_passed : exit_unusable;
}

}  // namespace stridecheck::program
