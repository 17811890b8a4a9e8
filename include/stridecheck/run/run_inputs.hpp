#pragma once

#include <functional>
#include <stridecheck/run/options.hpp>
#include <stridecheck/search/case_file.hpp>
#include <stridecheck/search/known_list.hpp>
#include <string>
#include <vector>

namespace stridecheck::detail {

/// Options, with their files read.
struct RunInputs {
  Options options;
  KnownList known;
  std::vector<StoredCase> replay;
  std::function<std::string(const std::string& case_file)> replay_command;
  std::vector<Result> earlier{};  ///< Of the same command.
  std::string variant{};          ///< What else made the subject what it is. Saved failures must agree in it.
  double overtime = 0;            ///< Seconds that are meant for what runs next.
};

}  // namespace stridecheck::detail
