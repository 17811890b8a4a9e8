#include <iostream>
#include <stridecheck/support/files.hpp>

#include "../bridge/scripts.hpp"
#include "catalogue.hpp"
#include "commands.hpp"
#include "edition.hpp"

namespace stridecheck::program {

namespace {

std::string script_for(const StoredCase& stored, const Arguments& arguments, Catalogue& catalogue,
                       ScriptWriter& writer) {
  const std::string name = detail::lowercase(arguments.subjects.empty() ? stored.subject : arguments.subjects.front());
  if (detail::lowercase(stored.suite) == "model")
    throw Error(stored.origin + " needs your own model, so no script can stand alone; replay it with --model");
  if (!stored.history.empty())
    throw Error(stored.origin + " needs earlier cases, and a script runs only one; share the case file instead");
  std::vector<std::string> scriptable;
  for (const PythonSubject& subject : catalogue.python_subjects()) {
    if (!detail::contains(subject.suites, detail::lowercase(stored.suite))) continue;
    scriptable.push_back(subject.name);
    if (subject.name != name) continue;
    const Device asked = arguments.options.device.value_or(stored.device.value_or(Device::cpu));
    const Device device = subject.device.value_or(asked);
    return writer.script(stored, subject, device, device == Device::cuda && inspect_machine().gpus > 0);
  }
  const std::string remedy =
      scriptable.empty() ? "share the case file instead" : "pass --subject with one of " + detail::join(scriptable);
  throw Error(
      detail::cat(stored.origin, ": there is no script for \"", detail::printable(name), "\" in this suite; ", remedy));
}

}  // namespace

int export_command(const Arguments& arguments) {
  if (arguments.case_files.size() > 1 && arguments.scripts.empty())
    throw Error("several cases need --out DIR for their scripts");
  const auto [cases, python] = read_cases(arguments);
  Catalogue catalogue(python);
  ScriptWriter writer(python);
  for (const StoredCase& stored : cases) {
    const std::string script = script_for(stored, arguments, catalogue, writer);
    if (!arguments.scripts.empty()) {
      detail::write_file(arguments.scripts / std::filesystem::path(stored.origin).filename().replace_extension(".py"),
                         script);
    } else if (!(std::cout << script << std::flush)) {
      throw Error("the script could not be written; free space or choose another place");
    }
  }
  return exit_passed;
}

}  // namespace stridecheck::program
