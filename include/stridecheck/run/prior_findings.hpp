#pragma once

#include <algorithm>
#include <filesystem>
#include <set>
#include <stridecheck/run/check.hpp>
#include <stridecheck/search/known_list.hpp>
#include <stridecheck/search/suite.hpp>
#include <string>
#include <tuple>
#include <vector>

// What a run starts out knowing: from known lists, from earlier runs, and from the suites before it.
namespace stridecheck::detail {

/// The earlier runs on this subject that had an operation in common with this suite.
inline std::vector<const Result*> relatives(const Suite& suite, const Target& target, const RunInputs& inputs) {
  std::vector<const Result*> found;
  for (const Result& earlier : inputs.earlier) {
    const auto is_shared = [&](const std::string& operation) { return suite.shares(operation); };
    // The known lists may have taken all of its time, so a finding counts as well as a drawn case.
    const bool has_shared = std::ranges::any_of(earlier.grid, is_shared, [](const auto& row) { return row.first; }) ||
                            std::ranges::any_of(earlier.findings, is_shared, &Finding::operation);
    const bool is_same = earlier.target == Target{earlier.target.suite, target.subject, target.backend, target.device};
    if (is_same && has_shared) found.push_back(&earlier);
  }
  return found;
}

/// What relatives have found steers this search too, and is not reported again.
inline std::vector<Finding> inherited_findings(const Suite& suite, const Target& target, const RunInputs& inputs) {
  std::vector<Finding> inherited;
  for (const Result* earlier : relatives(suite, target, inputs)) {
    for (const Finding& finding : earlier->findings) {
      if (!suite.shares(finding.operation) || is_untriaged(finding)) continue;
      inherited.push_back(finding);
      inherited.back().known = true;
      inherited.back().occurrences = 0;
    }
  }
  return inherited;
}

/// The entries whose cases this run replays. Those of a shared operation fall to the first suite that has it, and
/// to the next if that has no time for them.
inline KnownList known_for(const Suite& suite, const Result& result, const RunInputs& inputs) {
  const auto earlier = relatives(suite, result.target, inputs);
  KnownList known;
  for (const StoredCase& entry : inputs.known) {
    if (!is_about(entry, result.target)) continue;
    const Json written = entry.content.is_object() ? entry.content.value("operation", Json()) : Json();
    const std::string operation = written.is_string() ? lowercase(written.get<std::string>()) : "";
    const bool is_open = earlier.empty() || contains(earlier.back()->not_replayed, entry.origin);
    const bool is_ours =
        suite.shares(operation) ? is_open && suite.offers(operation, result.world) : same_name(entry.suite, suite.name);
    if (!is_ours) continue;
    // An entry that is wrong in itself is refused before any case runs.
    static_cast<void>(suite.parse(entry));
    known.push_back(entry);
  }
  return known;
}

/// Whether `write_case_file` gave a file of this subject that name. The folder may hold reports and lists too.
inline bool is_named_as_saved(const std::filesystem::path& path, const Target& target) {
  const std::string stem = path.stem().string();
  const std::string hash = stem.substr(stem.rfind('-') + 1);
  return path.extension() == ".json" && stem.starts_with(file_name_part(target.subject) + '-') && hash.size() == 8 &&
         hash.find_first_not_of("0123456789abcdef") == std::string::npos;
}

/// The case files that earlier runs left for this suite and subject. One that cannot be used is noted in the result.
inline std::vector<StoredCase> saved_failures(const Suite& suite, const RunInputs& inputs, Result& result) {
  if (!inputs.options.replay_saved) return {};
  std::error_code absent;
  std::set<std::filesystem::path> paths;
  for (const auto& file : std::filesystem::directory_iterator(inputs.options.out, absent)) {
    if (is_named_as_saved(file.path(), result.target)) paths.insert(file.path());
  }
  std::vector<StoredCase> saved;
  for (const std::filesystem::path& path : paths) {
    try {
      StoredCase stored = stored_case_in(path);
      if (!is_about(stored, result.target) || !same_name(stored.suite, suite.name) || stored.note != inputs.variant)
        continue;
      const CasePtr drawn = suite.read(stored);
      const bool fits_the_world =
          stored.world.value_or(result.world) == result.world && drawn->world(result.world) <= result.world;
      if (fits_the_world && suite.offers(drawn->operation(), result.world)) saved.push_back(std::move(stored));
    } catch (const Error& error) {
      result.notes.push_back(cat("A saved failure is left out: ", error.what()));
    }
  }
  // A case that is shrunk may account for those that are not, so it goes first.
  std::ranges::sort(saved, {}, [](const StoredCase& stored) { return std::tuple(!stored.shrunk, stored.origin); });
  return saved;
}

}  // namespace stridecheck::detail
