#pragma once

#include <filesystem>
#include <optional>
#include <stridecheck/check.hpp>
#include <string>
#include <utility>
#include <vector>

#include "../bridge/checks.hpp"

namespace stridecheck::program {

inline constexpr int exit_passed = 0;
inline constexpr int exit_finding = 1;
inline constexpr int exit_unusable = 2;

struct Arguments {
  Options options;
  std::vector<std::string> suites;
  std::vector<std::string> subjects;
  std::vector<std::string> known;  ///< Files, or "none". Empty for the shipped lists.
  std::vector<std::string> case_files;
  PythonOptions python;
  std::optional<int> jobs;
  bool world_given = false;
  bool self_test = false;
  std::string json;
  std::string junit;
  std::string html;
  std::string accept;
  std::string baseline;           ///< The Python of another environment, in which each finding is replayed.
  bool wants_report = false;      ///< `export` gives the text of a bug report, with the script in it.
  std::filesystem::path scripts;  ///< Where `export` writes, if not to standard output.
  std::string program;            ///< As the user typed it, for replay commands.
};

/// The case files, and the Python options with whatever those need.
inline std::pair<std::vector<StoredCase>, PythonOptions> read_cases(const Arguments& arguments) {
  std::vector<StoredCase> cases;
  PythonOptions python = arguments.python;
  for (const std::string& file : arguments.case_files) {
    cases.push_back(read_case_file(file));
    require_well_formed(cases.back());
    const Json& content = cases.back().content;
    if (!content.is_object() || !content.contains("engine")) continue;
    for (const auto& option : content["engine"].items()) python.asked_options.push_back(option.key());
  }
  return {cases, python};
}

/// It is empty unless the case trains a Hugging Face model.
inline std::string model_type_of(const StoredCase& stored) {
  const bool has_one = detail::same_name(stored.suite, "model") && stored.content.contains("model");
  return has_one && stored.content["model"].is_object() ? stored.content["model"].value("type", "") : "";
}

/// A case that names its model's type needs no --model.
inline PythonOptions with_model_type(PythonOptions python, const std::string& type) {
  if (type.empty() || !python.model.empty()) return python;
  python.model = detail::cat(hugging_face_prefix, type);
  python.model_is_from_case = true;
  return python;
}

/// A case file is data, so the subject that it names is loaded only if it is built in.
inline void require_built_in_subject(const StoredCase& stored) {
  if (!is_own_python(stored.subject)) return;
  throw Error(
      detail::cat(stored.origin, " is a case of ", detail::printable(stored.subject),
                  ", and a case file never makes the program load code; if you trust it, pass that to --subject"));
}

int run_command(const Arguments& arguments);
int replay_command(const Arguments& arguments);
int export_command(const Arguments& arguments);
int list_command(const Arguments& arguments);
int doctor_command(const Arguments& arguments);

}  // namespace stridecheck::program
