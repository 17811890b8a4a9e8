#include <array>
#include <iomanip>
#include <stridecheck/ranks/job.hpp>
#include <stridecheck/ranks/placement.hpp>
#include <stridecheck/version.hpp>

#include "catalogue.hpp"
#include "commands.hpp"
#include "machine.hpp"
#include "output.hpp"

namespace stridecheck::program {
namespace {

void write_line(std::ostream& out, std::string_view label, std::string_view text) {
  out << "  " << std::left << std::setw(17) << label << text << '\n';
}

/// Starts real ranks and sends one plain case through them. Returns what went wrong, if anything did.
std::string try_backend(const std::string& subject, int world) {
  detail::RunInputs inputs{
      {.world = world, .quiet = true}, {}, {}, [](const std::string& /*case_file*/) { return ""; }};
  detail::StoredCase& probe = inputs.replay.emplace_back();
  probe.origin = "the doctor's case";
  probe.content = {{"operation", "all_reduce"}, {"world", world}, {"shape", {4}}};
  try {
    const Result result = Catalogue().select({"collectives"}, {subject}, Device::cpu).front().run(inputs);
    return result.findings.empty() ? result.problem : result.findings.front().outcome.summary;
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace

int list_command(const Arguments& arguments) {
  std::ostream& out = text_stream(arguments);
  Json json{{"format", file_format}};
  out << "Suites\n";
  for (const auto& [suite, description, none] : suites()) {
    write_line(out, suite, description);
    json["suites"].push_back({{"name", suite}, {"description", description}});
  }
  out << "\nSubjects\n";
  for (const auto& [subject, description, python_suites] : subjects()) {
    std::vector<std::string> supported(python_suites.begin(), python_suites.end());
    if (supported.empty()) {
      for (const Entry& entry : Catalogue().select({}, {std::string(subject)}, Device::cpu))
        supported.push_back(entry.suite);
    }
    write_line(out, subject, description);
    write_line(out, "", "suites: " + detail::join(supported));
    json["subjects"].push_back({{"name", subject}, {"description", description}, {"suites", supported}});
  }
  write_line(out, "python:NAME", "your own module or FILE.py: collectives, an engine or a sharded embedding");
  write_json(arguments.json, json);
  return exit_passed;
}

int doctor_command(const Arguments& arguments) {
  detail::validate(arguments.options);
  std::ostream& out = text_stream(arguments);
  const Machine machine = inspect_machine();
  const detail::Job& job = detail::Job::instance();
  const int world = arguments.options.world;
  Json json{{"format", file_format}, {"version", version}, {"machine", machine_json(machine)}};
  out << "stridecheck " << version << '\n';
  const bool tested = detail::contains(std::array{"2.11.", "2.13.", "2.16."}, machine.libtorch.substr(0, 5));
  write_line(out, "LibTorch", machine.libtorch + (tested ? "" : " (stridecheck is tested with 2.11, 2.13 and 2.16)"));
  write_line(out, "NCCL", machine.nccl.empty() ? "not in this build" : machine.nccl);
  write_line(out, "GPUs", std::to_string(machine.gpus));
  out << "\nBackends, each tried with a real all_reduce\n";
  bool broken = false;
  for (const auto& [backend, device] : {std::pair("gloo", Device::cpu), std::pair("nccl", Device::cuda)}) {
    const bool absent = device == Device::cuda && machine.gpus == 0;
    const std::string problem = absent ? machine.why_no_gpu : try_backend(backend, world);
    broken = broken || (!absent && !problem.empty());
    write_line(out, backend,
               problem.empty() ? "works: " + detail::place_ranks(world, device, job.hosts(machine.gpus)).description
                               : "cannot run: " + problem);
    json["backends"][backend] = {{"works", problem.empty()}, {"problem", problem}};
  }
  out << "\nSubjects in Python\n";
  for (const char* package : {"torch", "deepspeed"}) {
    const PythonStatus status = python_status(arguments.python, package);
    write_line(out, package, (status.found ? "is in " : "cannot run: ") + status.text);
    json["python"][package] = {{"found", status.found}, {status.found ? "executable" : "problem", status.text}};
  }
  write_json(arguments.json, json);
  detail::require_gpus(job.gpus(machine.gpus), arguments.options.require_gpus);
  return broken ? exit_unusable : exit_passed;
}

}  // namespace stridecheck::program
