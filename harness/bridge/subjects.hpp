#pragma once

#include <map>
#include <memory>
#include <stridecheck/search/case_file.hpp>
#include <string>
#include <utility>
#include <vector>

#include "../catalogue.hpp"
#include "interpreter.hpp"

namespace stridecheck::program {

/// Starts Python and asks the subject what it has. `leanings` are the suites that `--model` runs lean toward.
Entries python_entries(const std::string& subject, Device device, PythonOptions options,
                       const std::vector<std::string>& leanings);

class PythonHost;

/// Writes standalone scripts for cases on the built-in torch and DeepSpeed subjects.
class ScriptWriter {
 public:
  explicit ScriptWriter(PythonOptions options) : options_(std::move(options)) {}

  std::string script(const detail::StoredCase& stored, const std::string& subject, Device device);

 private:
  PythonOptions options_;
  std::map<std::string, std::shared_ptr<const PythonHost>> hosts_;
};

}  // namespace stridecheck::program
