#pragma once

#include <map>
#include <optional>
#include <stridecheck/check.hpp>
#include <string>
#include <utility>
#include <vector>

#include "../bridge/interpreter.hpp"

namespace stridecheck::program {

struct SuiteRow {
  std::string name;
  std::string description;
};

const std::vector<SuiteRow>& suites();

struct SubjectRow {
  std::string name;
  std::string description;
  std::vector<std::string> suites;
  std::string absence{};  ///< Why this program cannot run it, if it cannot.
};

/// Finds checks by name. It starts each Python subject once, and starts no Python for a subject in C++.
class Catalogue {
 public:
  explicit Catalogue(PythonOptions python = {});

  /// The subjects in C++, and then those in Python.
  std::vector<SubjectRow> subjects();

  /// Throws if there is no Python.
  const std::vector<PythonSubject>& python_subjects();

  /// The name as the program spells it. Throws for an unknown one.
  std::string checked_subject(const std::string& subject);

  /// `subject` is a name that `checked_subject` returned.
  [[nodiscard]] bool runs_in_cpp(const std::string& subject) const;

  /// No suites: all that the subjects support. No subjects: all in C++ that run on `device`, or else its backend.
  /// Throws for an unknown name, and for one that selects nothing.
  std::vector<Check> select(std::vector<std::string> suite_names, std::vector<std::string> subject_names,
                            Device device);

  /// With the Python that a subject in Python runs in, and its default model.
  PythonOptions options_for(const std::string& subject);

  /// It is null unless that is a built-in subject in Python.
  const PythonSubject* find_in_python(const std::string& subject);

 private:
  std::vector<std::string> default_subjects(const std::vector<std::string>& suite_names, Device device);
  std::string model_for(const std::string& subject);
  void check_python_options(const std::vector<std::string>& suite_names, const std::vector<std::string>& subject_names);
  const std::vector<Check>& started(const std::string& subject, Device device,
                                    const std::vector<std::string>& suite_names);

  PythonOptions python_;
  std::vector<Check> in_cpp_;
  std::optional<std::vector<PythonSubject>> in_python_;
  std::map<std::pair<std::string, Device>, std::vector<Check>> started_;
};

}  // namespace stridecheck::program
