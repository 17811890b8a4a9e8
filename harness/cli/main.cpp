#include <CLI/CLI.hpp>
#include <algorithm>
#include <csignal>
#include <exception>
#include <iostream>
#include <stridecheck/check.hpp>
#include <stridecheck/ranks/job.hpp>
#include <stridecheck/run/environment.hpp>
#include <stridecheck/support/memory.hpp>
#include <stridecheck/version.hpp>
#include <string>

#include "commands.hpp"
#include "edition.hpp"
#include "launched_command.hpp"

namespace stridecheck::program {
namespace {

void add_machine_options(CLI::App& command, Arguments& arguments) {
  command
      .add_option("--world", arguments.options.world, "Ranks, from 1 to 16 (default 2, or as many as were launched)")
      ->type_name("N");
  command.add_option("--require-gpus", arguments.options.require_gpus, "Exit 2 unless there are this many GPUs")
      ->type_name("N")
      ->check(CLI::Range(0, 1024).description(""));
}

void add_device_option(CLI::App& command, Options& options, const char* help) {
  const auto set_device = [&options](const std::string& name) {
    options.device = detail::Field(name, "").choice<Device>("device", detail::device_names);
  };
  command.add_option_function<std::string>("--device", set_device, help)->type_name("cpu|cuda");
}

void add_model_options(CLI::App& command, PythonOptions& python) {
  command
      .add_option("--model", python.model,
                  "Train your own model, whose function returns a module, a batch and a loss; or small Hugging Face "
                  "models of a type, hub name or folder")
      ->type_name("FILE.py:FUNCTION|hf:TYPE");
  command
      .add_option("--config", python.config, "Pin the engine's options to a ds_config.json, or to Accelerate's YAML")
      ->type_name("FILE");
  command
      .add_option("--reference", python.reference,
                  "With --model, one device takes each rank's batch in turn, or all as one (default: joined if the "
                  "model calls a collective)")
      ->type_name("per-rank|joined")
      ->transform(CLI::IsMember({"per-rank", "joined"}, CLI::ignore_case).description(""));
}

void add_costly_options(CLI::App& command, PythonOptions& python) {
  const auto add_costly_option = [&](const char* flag, const char* option, const char* help) {
    command.add_flag_callback(flag, [&python, option] { python.asked_options.emplace_back(option); }, help);
  };
  add_costly_option("--own-optimizers", "own_optimizer",
                    "Also test DeepSpeed's own CPU and fused Adam, which take minutes to build");
  add_costly_option("--nvme", "optimizer_on_nvme",
                    "Also test DeepSpeed's NVMe offload, on a temporary folder; it needs libaio and a build");
  add_costly_option("--compile", "compile", "Also test torch.compile, which takes seconds a case");
}

void add_run_options(CLI::App& command, Arguments& arguments) {
  Options& options = arguments.options;
  const auto repeatable = [&](const char* name, std::vector<std::string>& values, const char* help) {
    return command.add_option(name, values, help)->allow_extra_args(false);
  };
  const auto is_unsigned = [](const std::string& text) { return text.starts_with('-') ? "must not be negative" : ""; };
  repeatable("--suite", arguments.suites, "A suite to run; may be repeated (default: all of the subject's)")
      ->type_name("NAME");
  repeatable("--subject", arguments.subjects,
             "A subject to test; may be repeated (default: all in C++ on the best backend)")
      ->type_name("NAME");
  add_machine_options(command, arguments);
  add_device_option(command, options, "Where ranks run (default: cuda if there is a GPU)");
  command.add_option("--seed", options.seed, "The same seed gives the same draws (default: random)")
      ->type_name("N")
      ->check(is_unsigned);
  command.add_option("--cases", options.cases, "Cases per suite (default 1000, or no limit with --time)")
      ->type_name("N");
  command.add_option("--min-cases", options.min_cases, "Exit 2 if the whole run compares fewer cases")->type_name("N");
  repeatable("--require", options.require, "Exit 2 unless each subject is compared in these operations")
      ->delimiter(',')
      ->type_name("NAME,...");
  command.add_option("--time", options.seconds, "Time for the whole run")->type_name("SECONDS");
  command
      .add_option("--jobs", arguments.jobs,
                  "Groups of ranks at work at once (default: 1, or what fits with --time alone)")
      ->type_name("N")
      ->check(CLI::Range(1, detail::most_jobs).description(""));
  command.add_option("--deadline", options.deadline, "Time for one case (default 10, and 20 on a GPU)")
      ->type_name("SECONDS");
  command.add_option("--large", options.large, "On GPUs, draw tensors of up to this size (default: 64 MiB)")
      ->type_name("GIB");
  repeatable("--known", arguments.known, "A known list; may be repeated (default: the shipped lists)")
      ->type_name("FILE|none");
  command.add_option("--accept", arguments.accept, "Add the findings to a known list, and run again until none is new")
      ->type_name("FILE");
  command.add_option("--junit", arguments.junit, "Write a JUnit XML report")->type_name("FILE");
  command.add_option("--html", arguments.html, "Write a report as one HTML page")->type_name("FILE");
  command
      .add_option_function<std::string>(
          "--shard", [&options](const std::string& text) { options.shard = detail::read_shard(text); },
          "Take part I of N of the draws; needs --seed")
      ->type_name("I/N");
  command.add_flag("--strict", options.strict, "Count a refusal as a finding");
  command.add_option("--out", options.out, "Where case files go (default stridecheck-out)")->type_name("DIR");
  command.add_flag("!--no-saved", options.replay_saved, "Do not first replay the failures that are saved there");
  command.add_flag("--quiet", options.quiet, "Show no progress");
  command.add_flag("--verbose", options.verbose, "Also list each suite's coverage, known findings and workarounds");
  command
      .add_option("--baseline", arguments.baseline, "Replay each finding in this Python too, and mark the regressions")
      ->type_name("PYTHON");
  add_model_options(command, arguments.python);
  add_costly_options(command, arguments.python);
}

int dispatch(int argc, char** argv) {
  Arguments arguments;
  arguments.program = argv[0];
  if (const int launched = detail::Job::instance().processes(); launched > 1)
    arguments.options.world = std::min(launched, max_world);
  CLI::App app("Checks that distributed code computes what one device would.", "stridecheck");
  app.set_version_flag("--version", std::string(version));
  app.require_subcommand(1);
  app.footer("Exit status: 0 no new finding; 1 a new finding; 2 wrong usage, a bad file, or too little compared.");
  CLI::App* run = app.add_subcommand("run", "Draw cases, run them, and shrink what fails");
  CLI::App* replay = app.add_subcommand("replay", "Run case files");
  CLI::App* exporter = app.add_subcommand("export", "Print a standalone Python script that reproduces a case");
  CLI::App* list = app.add_subcommand("list", "Show the suites and subjects");
  CLI::App* doctor = app.add_subcommand("doctor", "Show what this machine can run, and why not the rest");
  replay->add_option("CASE.json", arguments.case_files, "Case files")->type_name("")->required();
  exporter->add_option("CASE.json", arguments.case_files, "Case files")->type_name("")->required();
  exporter->add_option("--out", arguments.scripts, "Write CASE.py there, rather than print it")->type_name("DIR");
  exporter->add_option("--subject", arguments.subjects, "In place of the file's")
      ->type_name("NAME")
      ->allow_extra_args(false);
  exporter->add_flag("--report", arguments.wants_report, "Give the text of a bug report, with the script in it");
  add_model_options(*exporter, arguments.python);
  add_device_option(*exporter, arguments.options, "In place of the file's");
  for (CLI::App* command : {run, replay, exporter, list, doctor}) {
    command->add_option("--python", arguments.python.executable, "For Python subjects (default: python3)")
        ->type_name("EXECUTABLE");
  }
  add_run_options(*run, arguments);
  add_run_options(*replay, arguments);
  add_machine_options(*doctor, arguments);
  doctor->add_flag("--self-test", arguments.self_test,
                   "Also see that planted faults are found; --require-gpus does so with one GPU for each rank");
  for (CLI::App* command : {run, replay, list, doctor}) {
    command->add_option("--json", arguments.json, "Write a JSON report; - for standard output")->type_name("FILE");
  }
  let_last_value_count(app);
  const auto is_asked_for = [argv](const CLI::App* command) { return command->check_name(argv[1]); };
  if (argc > 1 && argv[1][0] != '-' && std::ranges::none_of(app.get_subcommands({}), is_asked_for)) {
    throw Error(detail::unknown_name("command", argv[1], std::array{"run", "replay", "export", "list", "doctor"}));
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? exit_passed : exit_unusable;
  }
  prepare_driver();
  detail::keep_freed_memory();
  arguments.python.world = arguments.options.world;
  arguments.python.quiet = arguments.options.quiet;
  arguments.world_given = replay->count("--world") > 0;
  if (run->parsed()) return run_command(arguments);
  if (replay->parsed()) return replay_command(arguments);
  if (exporter->parsed()) return export_command(arguments);
  return list->parsed() ? list_command(arguments) : doctor_command(arguments);
}

}  // namespace
}  // namespace stridecheck::program

int main(int argc, char** argv) {
  try {
    stridecheck::program::prepare_edition(argc, argv);
    stridecheck::program::ignore_launcher_for_help(argc, argv);
    stridecheck::serve_ranks_if_asked();
    // A closed pipe, as after `| head`, must not cost the report and the case files.
    static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
    return stridecheck::program::dispatch(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "stridecheck: " << error.what() << '\n';
    return stridecheck::program::exit_unusable;
  }
}
