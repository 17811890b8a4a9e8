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

int run_command(const Arguments& arguments);
int replay_command(const Arguments& arguments);
int export_command(const Arguments& arguments);
int list_command(const Arguments& arguments);
int doctor_command(const Arguments& arguments);

}  // namespace stridecheck::program
