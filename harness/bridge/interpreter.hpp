#pragma once

// Finds a Python, and runs the commands of the worker that need no ranks.

#include <optional>
#include <stridecheck/support/device.hpp>
#include <stridecheck/support/json.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace stridecheck::program {

inline bool is_own_python(const std::string& subject) { return subject.starts_with("python:"); }

/// What the command line says about Python subjects.
struct PythonOptions {
  std::string executable{};
  std::string model{};   ///< FILE.py:FUNCTION, or hf:NAME
  std::string config{};  ///< The subject's own config file.
  /// The engine options that flags or case files name. Some are drawn only if they are here, since they are costly.
  std::vector<std::string> asked_options{};
  std::string reference{};          ///< "per-rank" or "joined". If it is empty, the model decides.
  bool model_is_from_case = false;  ///< A case file names only a type, so no folder or hub is asked.
  int world = 2;                    ///< For the estimate of a large model's memory.
  bool quiet = false;
  std::string option_of_executable = "--python";  ///< The option that a message tells the user to correct.
};

inline constexpr std::string_view hugging_face_prefix = "hf:";

/// The Python that was asked for, or else the first of the usual ones that has the package.
std::string choose_python(const PythonOptions& options, const std::string& package);

struct PythonStatus {
  bool found;
  std::string text;  ///< The Python that has the package, or else the remedy.
};

PythonStatus python_status(const PythonOptions& options, const std::string& package);

/// Starts the worker with these arguments.
std::vector<std::string> worker_command(const std::string& python, const std::vector<std::string>& arguments);

/// What one of the worker's commands prints when it is given `input`.
std::string worker_output(const std::string& python, const std::string& command, const Json& input = {});

/// A row of the worker's table of built-in subjects.
struct PythonSubject {
  std::string name;
  std::string description;
  std::string package;  ///< What it imports.
  std::vector<std::string> suites;
  std::optional<Device> device;
  bool reads_config;
  bool listed;
  std::string default_model;  ///< For a subject that cannot do without --model.
};

/// Asks the worker for its table, which takes no PyTorch. Throws if there is no Python.
std::vector<PythonSubject> built_in_python_subjects(const PythonOptions& options);

}  // namespace stridecheck::program
