#pragma once

#include <functional>
#include <map>
#include <optional>
#include <stridecheck/run/run_inputs.hpp>
#include <stridecheck/search/result.hpp>
#include <stridecheck/support/device.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "bridge/interpreter.hpp"

namespace stridecheck::program {

struct Described {
  std::string_view name;
  std::string_view description;
  std::vector<std::string_view> python_suites{};  ///< For a subject in Python, which `list` does not start.
};

/// One subject in one suite.
struct Entry {
  std::string suite;
  std::string subject;
  std::optional<Device> device;  ///< Empty if it runs on either.
  std::function<Result(const detail::RunInputs&)> run;
  bool by_default = true;                                 ///< If not, it runs only when named.
  std::function<void(const detail::StoredCase&)> read{};  ///< Throws for a case that no subject could run.
};

using Entries = std::vector<Entry>;

Entries collectives_entries();
Entry nccl_raw_entry();
Entries training_entries();

const std::vector<Described>& suites();
const std::vector<Described>& subjects();

inline bool is_own_python(std::string_view subject) { return subject.starts_with("python:"); }
bool runs_in_python(const std::string& subject);

/// The name as the program spells it. Throws for an unknown one.
std::string checked_subject(const std::string& subject);

/// Throws for a case that is wrong in itself. A subject in Python takes seconds to start, so this comes first.
void require_readable(const detail::StoredCase& stored);

/// Finds entries by name. It starts each Python subject once.
class Catalogue {
 public:
  explicit Catalogue(PythonOptions python = {}) : python_(std::move(python)) {}

  /// No suites: all that the subjects support. No subjects: all in C++ that run on `device`. Throws for an unknown
  /// name, and for one that selects nothing.
  Entries select(std::vector<std::string> suite_names, std::vector<std::string> subject_names, Device device);

 private:
  const Entries& started(const std::string& subject, Device device, const std::vector<std::string>& suite_names);

  PythonOptions python_;
  std::map<std::pair<std::string, Device>, Entries> started_;
};

}  // namespace stridecheck::program
