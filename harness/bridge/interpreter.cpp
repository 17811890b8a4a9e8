#include "interpreter.hpp"

#include <sys/mman.h>

#include <cstdlib>
#include <filesystem>
#include <stridecheck/ranks/launcher.hpp>
#include <stridecheck/support/files.hpp>
#include <stridecheck/support/spawn.hpp>
#include <utility>

namespace stridecheck::program {
namespace {

using detail::cat;

std::filesystem::path beside_program(const char* relative) {
  return (std::filesystem::read_symlink("/proc/self/exe").parent_path() / relative).lexically_normal();
}

/// Every package but the standard `os` needs PyTorch beside it. Also false for a Python that is missing, or too old for
/// the worker.
bool has_package(const std::string& python, const std::string& package) {
  constexpr const char* test =
      "import importlib.util as u, sys; sys.exit(sys.version_info < (3, 10) or not all(map(u.find_spec, "
      "sys.argv[1:])))";
  // The top package is looked for first, because `find_spec` raises for a part of one that is missing.
  const std::string top = package.substr(0, package.find('.'));
  try {
    return detail::succeeds({{python, "-c", test, top, package, package == "os" ? "os" : "torch"}});
  } catch (const Error&) {
    return false;
  }
}

/// The command of an installed wheel names the Python that it is installed in, and that one comes first.
std::vector<std::string> usual_pythons() {
  const std::string of_package = detail::variable("STRIDECHECK_PACKAGE_PYTHON");
  if (!of_package.empty()) return {of_package, "python3"};
  return {"python3", BUILD_PYTHON, beside_program(BUNDLED_PYTHON)};
}

}  // namespace

std::string choose_python(const PythonOptions& options, const std::string& package) {
  const std::string asked = options.executable.empty() ? detail::variable("STRIDECHECK_PYTHON") : options.executable;
  const auto candidates = asked.empty() ? usual_pythons() : std::vector{asked};
  // One without the package is still the best to say how to install it.
  for (const std::string& wanted : {package, std::string("torch"), std::string("os")}) {
    for (const std::string& python : candidates) {
      if (has_package(python, wanted)) return python;
    }
  }
  throw Error(cat(candidates.front(), " cannot be run, or is older than Python 3.10; name another with ",
                  options.option_of_executable));
}

PythonStatus python_status(const PythonOptions& options, const std::string& package) {
  try {
    const std::string python = choose_python(options, package);
    if (has_package(python, package)) return {true, python};
    return {false, cat("install it with `", detail::shell_word(python), " -m pip install ", package, '`')};
  } catch (const Error& error) {
    return {false, error.what()};
  }
}

std::vector<std::string> worker_command(const std::string& python, const std::vector<std::string>& arguments) {
  const auto folder = beside_program(WORKER_FOLDER);
  if (!std::filesystem::exists(folder / "__main__.py")) {
    throw Error(cat("the Python worker is not in ", folder.string(),
                    "; install stridecheck with pip or `cmake --install`, rather than by copying the program"));
  }
  std::vector<std::string> command{python, "-u", folder.string()};
  command.insert(command.end(), arguments.begin(), arguments.end());
  return command;
}

std::string worker_output(const std::string& python, const std::string& command, const Json& input) {
  const detail::Descriptor in(::memfd_create("input", MFD_CLOEXEC));
  const detail::Descriptor out(::memfd_create("output", MFD_CLOEXEC));
  if (!detail::write_all(in, detail::compact_text(input)) || ::lseek(in.get(), 0, SEEK_SET) != 0 ||
      !detail::succeeds({worker_command(python, {command}), {{STDIN_FILENO, in.get()}, {STDOUT_FILENO, out.get()}}})) {
    throw Error(cat("the Python worker's ", command, " failed; look for its message above"));
  }
  return detail::read_file(cat("/proc/self/fd/", out.get()), std::size_t{1} << 30);
}

std::vector<PythonSubject> built_in_python_subjects(const PythonOptions& options) {
  std::vector<PythonSubject> subjects;
  for (const Json& row : Json::parse(worker_output(choose_python(options, "os"), "subjects"))) {
    std::optional<Device> device;
    if (!row.at("device").is_null())
      device = detail::Field(row["device"], "device").choice<Device>("device", detail::device_names);
    subjects.push_back({row.at("name"), row.at("description"), row.at("package"), row.at("suites"), device,
                        row.at("reads_config"), row.at("listed"), row.at("default_model")});
  }
  return subjects;
}

}  // namespace stridecheck::program
