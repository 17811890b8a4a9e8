#pragma once

#include <cstdlib>
#include <filesystem>
#include <stridecheck/ranks/agents.hpp>
#include <stridecheck/run/check.hpp>
#include <stridecheck/run/environment.hpp>
#include <stridecheck/search/case_file.hpp>
#include <stridecheck/search/known_list.hpp>
#include <string>
#include <utility>

namespace stridecheck::detail {

inline constexpr const char* replay_variable = "STRIDECHECK_REPLAY";

/// The paths are absolute, because CTest runs a test in another folder than the one where a person pastes this.
inline std::string command_that_replays_in_this_test(const std::string& case_file) {
  const std::string file = std::filesystem::absolute(case_file).string();
  return cat(replay_variable, '=', shell_word(file), ' ', shell_word(executable_path()));
}

/// The inputs of a check in a test program, from the files that its options and its environment name.
inline RunInputs read_test_inputs(const Options& options, const std::string& suite, const std::string& subject) {
  RunInputs inputs{.options = options, .replay_command = command_that_replays_in_this_test};
  for (const auto& path : options.known) {
    for (StoredCase& entry : known_list_in(path)) inputs.known.push_back(std::move(entry));
  }
  for (const auto& path : options.replay) {
    inputs.replay.push_back(stored_case_in(path));
    if (same_name(inputs.replay.back().suite, suite)) continue;
    throw Error(cat(path.string(), " is a case of ", printable(inputs.replay.back().suite), ", not of ", suite,
                    "; replay it with its own suite"));
  }
  // One binary holds many checks, and only the one that wrote the file replays it.
  if (const char* path = std::getenv(replay_variable); path != nullptr && *path != '\0') {
    StoredCase stored = stored_case_in(path);
    if (same_name(stored.suite, suite) && stored.subject == subject) {
      if (!options.device) inputs.options.device = stored.device;
      inputs.replay = {std::move(stored)};
      // One case cannot meet what the test demands of a whole search.
      inputs.options.min_cases = 0;
      inputs.options.require.clear();
    }
  }
  return inputs;
}

}  // namespace stridecheck::detail
