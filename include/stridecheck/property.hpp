#pragma once

// The interface for a property of your own. The built-in suites are written on it.

#include <cstdlib>
#include <iostream>
#include <stridecheck/layout/layout_json.hpp>
#include <stridecheck/report/json_report.hpp>
#include <stridecheck/report/text_report.hpp>
#include <stridecheck/run/environment.hpp>
#include <stridecheck/run/options.hpp>
#include <stridecheck/run/property_worker.hpp>
#include <stridecheck/run/run_suite.hpp>
#include <stridecheck/search/case_file.hpp>
#include <stridecheck/search/known_list.hpp>
#include <stridecheck/tensor/guarded_tensor.hpp>
#include <string>
#include <string_view>

namespace stridecheck {
namespace detail {

inline constexpr const char* replay_variable = "STRIDECHECK_REPLAY";

inline RunInputs read_inputs(const Options& options, std::string_view suite, const std::string& subject) {
  RunInputs inputs{options, {}, {}, [](const std::string& case_file) {
                     return cat(replay_variable, '=', shell_word(case_file), ' ', shell_word(executable_path()));
                   }};
  for (const auto& path : options.known) {
    for (StoredCase& entry : read_known_list(path)) inputs.known.push_back(std::move(entry));
  }
  for (const auto& path : options.replay) {
    inputs.replay.push_back(read_case_file(path));
    if (same_name(inputs.replay.back().suite, suite)) continue;
    throw Error(cat(path.string(), " is a case of ", printable(inputs.replay.back().suite), ", not of ", suite,
                    "; replay it with its own suite"));
  }
  // One binary holds many checks, and only the one that wrote the file replays it.
  if (const char* path = std::getenv(replay_variable); path != nullptr && *path != '\0') {
    StoredCase stored = read_case_file(path);
    if (same_name(stored.suite, suite) && stored.subject == subject) {
      if (!options.device) inputs.options.device = stored.device;
      inputs.replay = {std::move(stored)};
    }
  }
  return inputs;
}

template <Property P>
Result check_subject(const SubjectFacts<typename P::Case>& subject, const Options& options) {
  const InterruptGuard interrupts;
  Result result = run_suite<P>(subject, read_inputs(with_environment(options), P::name, subject.name));
  // The guard is about to deliver the signal, so the caller may never see the result.
  if (result.interrupted) std::cerr << result << std::flush;
  return result;
}

}  // namespace detail

/// Runs the property on rank processes and on one device. Throws `Error` for wrong options or a bad file.
template <Property P, class Subject = detail::NoSubject>
Result check(const Options& options = {}) {
  return detail::check_subject<P>(detail::subject_facts<P, Subject>(), options);
}

}  // namespace stridecheck
