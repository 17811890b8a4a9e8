#include <algorithm>
#include <iostream>
#include <map>
#include <stridecheck/support/files.hpp>

#include "../bridge/scripts.hpp"
#include "bug_report.hpp"
#include "catalogue.hpp"
#include "commands.hpp"
#include "edition.hpp"
#include "shipped_catalogue.hpp"

namespace stridecheck::program {

namespace {

/// Throws unless the subject is in Python and has the case's suite.
std::string subject_of_script(const StoredCase& stored, const Arguments& arguments, Catalogue& catalogue) {
  if (arguments.subjects.empty()) require_built_in_subject(stored);
  const std::string& given = arguments.subjects.empty() ? stored.subject : arguments.subjects.front();
  if (is_own_python(given) || given.ends_with(".py")) return catalogue.checked_subject(given);
  std::vector<std::string> scriptable;
  for (const PythonSubject& subject : catalogue.python_subjects()) {
    if (detail::contains(subject.suites, detail::lowercase(stored.suite))) scriptable.push_back(subject.name);
  }
  if (detail::contains(scriptable, detail::lowercase(given))) return detail::lowercase(given);
  const std::string remedy =
      scriptable.empty() ? "share the case file instead" : "pass --subject with one of " + detail::join(scriptable);
  throw Error(detail::cat(stored.origin, ": there is no script for \"", detail::printable(given), "\" in this suite; ",
                          remedy));
}

/// A report quotes what the case does on this machine now.
Result replay_for_report(const StoredCase& stored, const std::string& subject, Device device, Catalogue& catalogue) {
  const RunInputs inputs{
      .options = {.device = device, .quiet = true}, .replay = {stored}, .catalogue = shipped_catalogue()};
  Result result = run_check(catalogue.select({stored.suite}, {subject}, device).front(), inputs);
  if (!result.problem.empty()) throw Error(result.problem);
  if (result.findings.empty())
    throw Error(stored.origin +
                " passes here, so there is nothing to report; name the Python in which it fails with --python");
  return result;
}

std::string text_for(const StoredCase& stored, const Arguments& arguments, Catalogue& catalogue, ScriptWriter& writer) {
  if (!stored.history.empty())
    throw Error(stored.origin + " needs earlier cases, and a script runs only one; share the case file instead");
  const std::string subject = subject_of_script(stored, arguments, catalogue);
  PythonOptions python = catalogue.options_for(subject);
  const bool trains_own_model = detail::same_name(stored.suite, "model");
  if (trains_own_model && python.model.empty())
    throw Error(stored.origin + " trains a model of your own; pass it to --model");
  if (!trains_own_model && !python.model.empty())
    throw Error(stored.origin + " is a case with a model of its own; drop --model");
  const PythonSubject* row = catalogue.find_in_python(subject);
  const Device asked = arguments.options.device.value_or(stored.device.value_or(Device::cpu));
  const Device device = row == nullptr ? asked : row->device.value_or(asked);
  const bool has_gpu = device == Device::cuda && inspect_machine().gpus > 0;
  if (!arguments.wants_report) return writer.script(stored, subject, python, device, has_gpu);
  const Result replayed = replay_for_report(stored, subject, device, catalogue);
  // The script must show what the report describes, and the case may have failed in another way when it was stored.
  StoredCase as_it_fails = stored;
  as_it_fails.verdict = replayed.findings.front().outcome.verdict;
  return bug_report(replayed, inspect_machine(), writer.script(as_it_fails, subject, python, device, has_gpu));
}

}  // namespace

int export_command(const Arguments& arguments) {
  if (arguments.case_files.size() > 1 && arguments.scripts.empty())
    throw Error("several cases need --out DIR for their scripts");
  auto [cases, python] = read_cases(arguments);
  python.quiet = true;
  // One pair of Python processes serves every Hugging Face type, as in a replay.
  std::map<bool, Catalogue> catalogues;
  ScriptWriter writer;
  for (const StoredCase& stored : cases) {
    const std::string type = model_type_of(stored);
    Catalogue& catalogue = catalogues.try_emplace(type.empty(), with_model_type(python, type)).first->second;
    const std::string text = text_for(stored, arguments, catalogue, writer);
    if (!arguments.scripts.empty()) {
      const char* extension = arguments.wants_report ? ".md" : ".py";
      detail::write_file(
          arguments.scripts / std::filesystem::path(stored.origin).filename().replace_extension(extension), text);
    } else if (!(std::cout << text << std::flush)) {
      throw Error("the script could not be written; free space or choose another place");
    }
  }
  return exit_passed;
}

}  // namespace stridecheck::program
