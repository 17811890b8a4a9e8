#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <stridecheck/search/cause.hpp>
#include <stridecheck/search/verdict.hpp>
#include <stridecheck/support/json.hpp>
#include <stridecheck/support/text.hpp>
#include <string>
#include <vector>

namespace stridecheck {

/// One distinct fault, with the smallest case found to show it.
struct Finding {
  std::string operation{};
  Outcome outcome{};
  std::vector<std::string> trigger{};  ///< The features whose repair makes the failure go away.
  bool known = false;
  bool shrunk = true;  ///< False if the budget ran out first.
  int reruns = 0;
  int recurrences = 0;           ///< Reruns that failed the same way.
  std::int64_t occurrences = 0;  ///< Drawn cases that showed it.
  std::int64_t elements = 0;     ///< Of the largest tensor.
  int world = 0;
  Json witness{};  ///< The case itself.
  std::vector<std::string> description{};
  std::string case_file{};
  std::string replay_command{};
  std::map<std::string, int> shrink_steps{};  ///< How many steps each shrink pass made, by its name.
  /// It accounts for failures of any signature, since it is a known entry that has none or its own varies.
  bool has_any_signature = false;
  Json history{};  ///< The cases that the same ranks must run first, if it needs any.
  /// Features that the case cannot be without, since the subject pins them. No trigger has them.
  std::vector<std::string> pinned_features{};
  std::optional<Cause> cause{};      ///< The catalogued fault that explains it. Without a catalogue only the id is set.
  std::vector<std::string> paths{};  ///< The case's choices among equal code paths, such as its ZeRO stage.
  double seconds = 0;                ///< From the start of its suite until it was shrunk.
  std::optional<Location> location{};  ///< For a mismatch in training, and in code that has probes.
  std::optional<bool> regression{};    ///< Whether the case passes under the baseline, if it has run there.
  std::string under_baseline{};        ///< What came of the case there.

  [[nodiscard]] bool flaky() const { return recurrences < reruns; }
};

namespace detail {

/// The trigger without its choices of a code path. Variants of one fault have the same core.
inline std::vector<std::string> core_of(const Finding& finding) {
  std::vector<std::string> core = finding.trigger;
  std::erase_if(core, [&](const std::string& feature) { return contains(finding.paths, feature); });
  return core;
}

/// The collective, module or parameter at which the ranks part from one device. It is empty if none is known.
inline std::string where_text(const Finding& finding) {
  return finding.location ? location_text(*finding.location) : finding.outcome.where;
}

/// Whether the run ended before the failure was looked into. It then has no trigger, and accounts for no other.
inline bool is_untriaged(const Finding& finding) {
  return !finding.shrunk && finding.reruns == 0 && finding.trigger.empty();
}

}  // namespace detail
}  // namespace stridecheck
