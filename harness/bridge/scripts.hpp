#pragma once

#include <map>
#include <stridecheck/check.hpp>
#include <string>
#include <utility>

#include "host.hpp"

namespace stridecheck::program {

/// Writes standalone scripts for cases on the built-in Python subjects.
class ScriptWriter {
 public:
  explicit ScriptWriter(PythonOptions options) : options_(std::move(options)) {}

  /// `has_gpu` says whether this machine has one. A script for a GPU can be written without.
  std::string script(const StoredCase& stored, const PythonSubject& subject, Device device, bool has_gpu);

 private:
  PythonOptions options_;
  std::map<std::string, HostPtr> hosts_;
};

}  // namespace stridecheck::program
