#pragma once

// Says which catalogued fault explains a finding.
//
// A catalogued entry explains a finding on its subject, on any device, if both fail in the same way, and the finding
// needs all that the entry needs. Some of that may be no choice of the case: a setting that is pinned, or a fact of the
// user's model. A finding that is explained stays as new or as known as it was, so a wrong guess hides nothing.

#include <algorithm>
#include <stridecheck/run/check.hpp>
#include <stridecheck/search/known_list.hpp>
#include <string>
#include <vector>

namespace stridecheck::detail {

/// The user's own model is trained as a generated one is. A trainer's operation is the engine under it, whose faults it
/// may show too. An entry of the suite `model` that names no operation is about them all.
inline bool is_about_operation(const StoredCase& entry, const Target& target, const std::string& operation) {
  const std::string own = entry.content.value("operation", "");
  if (target.suite != "model") return same_name(entry.subject, target.subject) && own == operation;
  const bool is_of_subject = same_name(entry.subject, target.subject);
  if (own == "train" || own.empty()) return is_of_subject || same_name(entry.subject, operation);
  return is_of_subject && own == operation;
}

inline bool has_message_of(const Cause& cause, const Outcome& outcome) {
  const auto is_shown = [&](const std::string& part) {
    return contains_text(outcome.summary, part) || contains_text(outcome.signature, part);
  };
  return outcome.verdict != Verdict::error || cause.messages.empty() || std::ranges::any_of(cause.messages, is_shown);
}

/// Of several entries that fit, the one that needs the most is taken.
inline std::string id_of_cause(const Finding& finding, const Target& target, const CauseCatalogue& catalogue,
                               const std::vector<std::string>& facts_of_model) {
  const auto is_there = [&](const std::string& feature) {
    return contains(finding.trigger, feature) || contains(finding.pinned_features, feature) ||
           contains(facts_of_model, feature);
  };
  const StoredCase* best = nullptr;
  for (const StoredCase& entry : catalogue.entries) {
    const auto cause = std::ranges::find(catalogue.causes, entry.cause, &Cause::id);
    if (cause == catalogue.causes.end() || !is_about_operation(entry, target, finding.operation)) continue;
    const bool fails_alike = entry.verdict == finding.outcome.verdict && has_message_of(*cause, finding.outcome);
    if (!fails_alike || !std::ranges::all_of(entry.trigger, is_there)) continue;
    if (best == nullptr || entry.trigger.size() > best->trigger.size()) best = &entry;
  }
  return best == nullptr ? "" : best->cause;
}

inline void explain(Finding& finding, const Target& target, const CauseCatalogue& catalogue,
                    const std::vector<std::string>& facts_of_model) {
  const std::string id = finding.cause ? finding.cause->id : id_of_cause(finding, target, catalogue, facts_of_model);
  const auto cause = std::ranges::find(catalogue.causes, id, &Cause::id);
  if (cause != catalogue.causes.end()) finding.cause = *cause;
}

}  // namespace stridecheck::detail
