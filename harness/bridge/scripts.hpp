#pragma once

#include <map>
#include <stridecheck/check.hpp>
#include <string>
#include <utility>

#include "host.hpp"

namespace stridecheck::program {

/// A case as a script needs it.
struct ScriptParts {
  Json plan;
  Json tolerances;                     ///< By the name of the tensor, for each that is not compared exactly.
  Json slope_limits = Json::object();  ///< By the name of the tensor, for each whose slope can show an error.
};

/// Writes standalone scripts for cases on subjects in Python.
class ScriptWriter {
 public:
  /// `options` are those with which the subject starts. A script for a GPU can be written without one.
  std::string script(const StoredCase& stored, const std::string& subject, const PythonOptions& options, Device device,
                     bool has_gpu);

 private:
  std::map<std::pair<std::string, std::string>, HostPtr> hosts_;  // By subject and model.
};

}  // namespace stridecheck::program
