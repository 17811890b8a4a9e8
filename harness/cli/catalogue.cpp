#include "catalogue.hpp"

#include <algorithm>
#include <set>
#include <stridecheck/support/error.hpp>
#include <stridecheck/support/text.hpp>

#include "../bridge/checks.hpp"
#include "edition.hpp"

namespace stridecheck::program {

namespace {

using detail::cat;
using detail::contains;
using Names = std::vector<std::string>;

const std::vector<SubjectRow>& cpp_subjects() {
  static const std::vector<SubjectRow> all{
      {"gloo", "PyTorch's ProcessGroupGloo, on the CPU", {"collectives"}},
      {"nccl", "PyTorch's ProcessGroupNCCL, on GPUs", {"collectives"}},
      {"nccl-raw",
       "NCCL's own API on pointers, on GPUs: groups, split communicators, graphs, each algorithm",
       {"collectives"}},
      {"safe", "<stridecheck/safe.hpp> over either: the remedy, and the control that must pass", {"collectives"}},
      {"libtorch",
       "a small sharded trainer on LibTorch's own parts, over either: the control for training",
       {"sharding", "offload", "loss-scaling", "embedding", "checkpoint", "parallel"}},
  };
  return all;
}

template <class Row>
Names names_of(const std::vector<Row>& rows) {
  Names names;
  for (const Row& row : rows) names.push_back(row.name);
  return names;
}

std::string checked_name(std::string_view what, const std::string& name, const Names& valid) {
  if (!contains(valid, detail::lowercase(name))) throw Error(detail::unknown_name(what, name, valid));
  return detail::lowercase(name);
}

void require_used(const std::vector<Check>& checks, const Names& names, std::string Check::* member,
                  std::string_view partner) {
  for (const std::string& name : names) {
    if (std::ranges::find(checks, name, member) != checks.end()) continue;
    throw Error(cat(name, " goes with none of the chosen ", partner, "; `stridecheck list` shows which do"));
  }
}

}  // namespace

const std::vector<SuiteRow>& suites() {
  static const std::vector<SuiteRow> all{
      {"collectives", "twelve operations on generated layouts, dtypes and reductions"},
      {"sharding", "flatten, pad, partition and gather; training across stages and bucket sizes"},
      {"offload", "device to host to file and back; training with the optimizer on the host"},
      {"loss-scaling", "the scaler's state machine; training through overflows and clipping"},
      {"embedding", "sharded lookup, its gradient and cross entropy; training with tables and tied heads"},
      {"checkpoint", "save and load, also at another world size; a resumed run equals the unbroken one"},
      {"operators", "short programs of any operator on sharded tensors, and your own sharded function"},
      {"parallel", "a transformer under tensor, pipeline, expert and context parallelism, alone and together"},
      {"model", "your own model or a Hugging Face type, from --model, under generated engine options and schedules"},
  };
  return all;
}

Catalogue::Catalogue(PythonOptions python) : python_(std::move(python)), in_cpp_(checks_in_cpp()) {}

const std::vector<PythonSubject>& Catalogue::python_subjects() {
  if (!in_python_) in_python_ = built_in_python_subjects(python_);
  return *in_python_;
}

const PythonSubject* Catalogue::find_in_python(const std::string& subject) {
  const auto row = std::ranges::find(python_subjects(), subject, &PythonSubject::name);
  return row == python_subjects().end() ? nullptr : &*row;
}

bool Catalogue::runs_in_cpp(const std::string& subject) const {
  return std::ranges::find(in_cpp_, subject, &Check::subject) != in_cpp_.end();
}

std::vector<SubjectRow> Catalogue::subjects() {
  std::vector<PythonSubject> in_python;
  std::string why_no_python;
  try {
    in_python = python_subjects();
  } catch (const Error& error) {
    why_no_python = error.what();
  }
  std::erase_if(in_python, [&](const PythonSubject& row) { return !row.listed || runs_in_cpp(row.name); });
  std::vector<SubjectRow> rows;
  for (SubjectRow row : cpp_subjects()) {
    if (contains(names_of(in_python), row.name)) continue;
    if (!runs_in_cpp(row.name)) row.absence = why_absent(row.name);
    rows.push_back(std::move(row));
  }
  for (const PythonSubject& row : in_python) rows.push_back({row.name, row.description, row.suites});
  if (!why_no_python.empty()) rows.push_back({"(Python)", "the subjects in Python", {}, why_no_python});
  return rows;
}

std::string Catalogue::checked_subject(const std::string& subject) {
  if (subject == "python:") throw Error("the subject python: names nothing; write python:MODULE or python:FILE.py");
  if (is_own_python(subject)) return subject;
  if (subject.ends_with(".py")) throw Error("write a Python subject as python:" + subject);
  Names valid = names_of(cpp_subjects());
  if (contains(valid, detail::lowercase(subject))) return detail::lowercase(subject);
  for (const PythonSubject& row : python_subjects()) {
    if (row.listed && !contains(valid, row.name)) valid.push_back(row.name);
  }
  return checked_name("subject", subject, valid);
}

Names Catalogue::default_subjects(const Names& suite_names, Device device) {
  Names names;
  for (const Check& check : in_cpp_) {
    const bool is_wanted = suite_names.empty() || contains(suite_names, check.suite);
    if (is_wanted && check.device.value_or(device) == device && !contains(names, check.subject))
      names.push_back(check.subject);
  }
  if (!names.empty()) return names;
  if (!suite_names.empty() && !contains(suite_names, "collectives"))
    throw Error(cat("the suite ", suite_names.front(), " needs --subject, such as ddp; `stridecheck list` shows them"));
  return {std::string(detail::default_backend(device))};
}

std::string Catalogue::model_for(const std::string& subject) {
  if (!python_.model.empty() || runs_in_cpp(subject)) return python_.model;
  const PythonSubject* row = find_in_python(subject);
  return row == nullptr ? "" : row->default_model;
}

void Catalogue::check_python_options(const Names& suite_names, const Names& subject_names) {
  const auto names_where = [&](const std::function<bool(const PythonSubject&)>& test) {
    std::vector<PythonSubject> rows = python_subjects();
    std::erase_if(rows, std::not_fn(test));
    return names_of(rows);
  };
  const auto has_a_model = [&](const std::string& subject) { return !model_for(subject).empty(); };
  if (python_.model.empty() && contains(suite_names, "model") && std::ranges::none_of(subject_names, has_a_model))
    throw Error("the suite model needs --model FILE.py:FUNCTION or --model hf:TYPE");
  const auto is_in_cpp = [](const std::string& subject) { return contains(names_of(cpp_subjects()), subject); };
  if (!python_.model.empty() && (subject_names.empty() || std::ranges::any_of(subject_names, is_in_cpp))) {
    const Names engines = names_where([](const PythonSubject& row) { return contains(row.suites, "model"); });
    throw Error(cat("--model needs an engine in Python; add --subject ", detail::join(engines), " or python:FILE.py"));
  }
  if (python_.config.empty()) return;
  const Names readers = names_where(&PythonSubject::reads_config);
  if (std::ranges::find_first_of(subject_names, readers) == subject_names.end())
    throw Error(cat("--config needs a subject that reads one; add --subject ", detail::join(readers, " or ")));
}

std::vector<Check> Catalogue::select(Names suite_names, Names subject_names, Device device) {
  for (std::string& name : suite_names) name = checked_name("suite", name, names_of(suites()));
  for (std::string& name : subject_names) name = checked_subject(name);
  check_python_options(suite_names, subject_names);
  if (subject_names.empty()) subject_names = default_subjects(suite_names, device);

  std::vector<Check> checks = in_cpp_;
  std::erase_if(checks, [&](const Check& check) { return !contains(subject_names, check.subject); });
  for (const std::string& subject : std::set(subject_names.begin(), subject_names.end())) {
    if (runs_in_cpp(subject)) continue;
    for (const Check& check : started(subject, device, suite_names)) checks.push_back(check);
  }
  // With the user's own model, the suites only say which paths the draws lean toward.
  if (!python_.model.empty()) suite_names.clear();
  std::erase_if(checks,
                [&](const Check& check) { return !suite_names.empty() && !contains(suite_names, check.suite); });
  require_used(checks, suite_names, &Check::suite, "subjects");
  require_used(checks, subject_names, &Check::subject, "suites");
  return checks;
}

PythonOptions Catalogue::options_for(const std::string& subject) {
  const PythonSubject* row = find_in_python(subject);
  // The user's own module is taken to need the package of any built-in subject that its name mentions.
  std::string package = row != nullptr ? row->package : "torch";
  for (const PythonSubject& other : python_subjects()) {
    if (row == nullptr && other.package != "torch" && detail::contains_text(subject, other.package))
      package = other.package;
  }
  PythonOptions options = python_;
  options.model = model_for(subject);
  if (package == "torch" && options.model.starts_with(hugging_face_prefix)) package = "transformers";
  options.executable = choose_python(options, package);
  return options;
}

const std::vector<Check>& Catalogue::started(const std::string& subject, Device device, const Names& suite_names) {
  const PythonSubject* row = find_in_python(subject);
  if (row == nullptr && !is_own_python(subject)) throw Error(why_absent(subject));
  if (row != nullptr) device = row->device.value_or(device);
  const std::pair key(subject, device);
  if (started_.contains(key)) return started_[key];
  if (device == Device::cuda && inspect_machine().gpus == 0)
    throw Error(cat(subject, " needs a GPU here, but ", inspect_machine().why_no_gpu));
  const PythonOptions options = options_for(subject);
  const auto host = std::make_shared<const PythonHost>(subject, device, options);
  std::vector<Check> checks = python_checks(host, suite_names, options);
  const auto start_on_cpu = [=] {
    return python_checks(std::make_shared<const PythonHost>(subject, Device::cpu, options), suite_names, options);
  };
  // A large model is no cheaper to shrink on the CPU.
  if (device == Device::cuda && (row == nullptr || !row->device) && !host->about()["model_is_large"])
    offer_on_cpu(checks, start_on_cpu);
  return started_[key] = checks;
}

}  // namespace stridecheck::program
