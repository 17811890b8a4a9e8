#pragma once

#include <stridecheck/support/json.hpp>
#include <string>
#include <vector>

namespace stridecheck::program {

/// What the command line says about Python subjects.
struct PythonOptions {
  std::string executable;
  std::string model;   ///< FILE.py:FUNCTION
  std::string config;  ///< A ds_config.json.
  bool own_optimizers = false;
};

/// The Python that was asked for, or else the first of python3 and the build's own that has the package.
std::string choose_python(const PythonOptions& options, const std::string& package);

struct PythonStatus {
  bool found;
  std::string text;  ///< The Python that has the package, or else the remedy.
};

PythonStatus python_status(const PythonOptions& options, const std::string& package);

/// Starts the worker with these arguments.
std::vector<std::string> worker_command(const std::string& python, const std::vector<std::string>& arguments);

/// What the worker prints when it is given `input`.
std::string worker_output(const std::string& python, const std::string& argument, const Json& input);

}  // namespace stridecheck::program
