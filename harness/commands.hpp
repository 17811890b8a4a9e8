#pragma once

#include <optional>
#include <stridecheck/run/options.hpp>
#include <string>
#include <vector>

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
  bool world_given = false;
  std::string json;
  std::string accept;
  std::string program;  ///< As the user typed it, for replay commands.
};

int run_command(const Arguments& arguments);
int replay_command(const Arguments& arguments);
int list_command(const Arguments& arguments);
int doctor_command(const Arguments& arguments);

}  // namespace stridecheck::program
