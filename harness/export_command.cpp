#include <iostream>
#include <stridecheck/search/case_file.hpp>

#include "bridge/subjects.hpp"
#include "catalogue.hpp"
#include "commands.hpp"

namespace stridecheck::program {

namespace {

std::string script_for(const detail::StoredCase& stored, const Arguments& arguments, ScriptWriter& writer) {
  const std::string subject =
      detail::lowercase(arguments.subjects.empty() ? stored.subject : arguments.subjects.front());
  const std::vector<std::string> scriptable =
      detail::same_name(stored.suite, "collectives")
          ? std::vector<std::string>{"gloo", "nccl", "python:torch.distributed", "python:deepspeed.comm"}
          : std::vector<std::string>{"ddp", "fsdp2", "tensor-parallel", "deepspeed"};
  if (detail::same_name(stored.suite, "model"))
    throw Error(stored.origin + " needs your own model, so no script can stand alone; replay it with --model");
  if (!detail::contains(scriptable, subject)) {
    throw Error(detail::cat(stored.origin, ": there is no script for \"", detail::printable(subject),
                            "\" in this suite; pass --subject with one of ", detail::join(scriptable)));
  }
  Device device = arguments.options.device.value_or(stored.device.value_or(Device::cpu));
  if (subject == "gloo" || subject == "nccl") device = subject == "nccl" ? Device::cuda : Device::cpu;
  return writer.script(stored, subject, device);
}

}  // namespace

int export_command(const Arguments& arguments) {
  if (arguments.case_files.size() > 1 && arguments.scripts.empty())
    throw Error("several cases need --out DIR for their scripts");
  const auto [cases, python] = read_cases(arguments);
  ScriptWriter writer(python);
  for (const detail::StoredCase& stored : cases) {
    const std::string script = script_for(stored, arguments, writer);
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
