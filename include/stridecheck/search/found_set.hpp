#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <stridecheck/search/any_case.hpp>
#include <stridecheck/search/finding.hpp>
#include <stridecheck/search/symptom.hpp>
#include <utility>
#include <vector>

namespace stridecheck::detail {

/// A finding's position among those of its search. A pointer would dangle once another job has added a finding.
using FindingIndex = std::size_t;

/// The findings so far, seen as triggers to keep away from. A trigger binds only its own operation.
class FoundSet {
 public:
  explicit FoundSet(std::vector<Finding>& findings) : findings_(&findings) {}

  [[nodiscard]] Finding& operator[](FindingIndex index) const { return (*findings_)[index]; }

  /// The findings whose whole trigger the case holds, oldest first. An empty trigger is held by none.
  [[nodiscard]] std::vector<FindingIndex> held_by(const AnyCase& drawn) const {
    std::vector<FindingIndex> held;
    if (findings_->empty()) return held;
    const std::string operation = drawn.operation();
    for (FindingIndex index = 0; index < findings_->size(); ++index) {
      const Finding& finding = (*this)[index];
      if (finding.operation != operation || finding.trigger.empty()) continue;
      if (std::ranges::includes(drawn.feature_names(), finding.trigger)) held.push_back(index);
    }
    return held;
  }

  /// The oldest finding whose trigger the case holds, and whose symptom the outcome shows.
  [[nodiscard]] std::optional<FindingIndex> suspect_in(const AnyCase& drawn, const Outcome& outcome) const {
    for (const FindingIndex index : held_by(drawn)) {
      if (Symptom::of((*this)[index]).shows_in(outcome)) return index;
    }
    return std::nullopt;
  }

  /// The finding in the case's operation that has this trigger, and whose symptom the outcome shows.
  [[nodiscard]] std::optional<FindingIndex> find(const AnyCase& drawn, const Outcome& outcome,
                                                 const Trigger& trigger) const {
    const std::string operation = drawn.operation();
    for (FindingIndex index = 0; index < findings_->size(); ++index) {
      const Finding& finding = (*this)[index];
      if (finding.operation == operation && finding.trigger == trigger && Symptom::of(finding).shows_in(outcome))
        return index;
    }
    return std::nullopt;
  }

  /// The cores of found triggers that the case holds. It may show a variant of any of those faults.
  [[nodiscard]] std::set<Trigger> cores_held_by(const AnyCase& drawn) const {
    std::set<Trigger> cores;
    const std::string operation = drawn.operation();
    for (const Finding& finding : *findings_) {
      if (finding.operation != operation) continue;
      Trigger core = core_of(finding);
      if (!core.empty() && std::ranges::includes(drawn.feature_names(), core)) cores.insert(std::move(core));
    }
    return cores;
  }

  /// Repairs as little as it takes to hold no found trigger, so that the case keeps its other features.
  [[nodiscard]] CasePtr steer(CasePtr drawn, std::uint32_t salt) const {
    constexpr int most_repairs = 16;
    for (int repairs = 0; repairs < most_repairs; ++repairs) {
      const auto held = held_by(*drawn);
      CasePtr next = held.empty() ? nullptr : best_repair(*drawn, held, salt);
      if (!next) break;
      drawn = std::move(next);
    }
    return drawn;
  }

 private:
  /// The trigger's own features are tried first. Another is needed when each of those leads into a found trigger or an
  /// exclusion.
  [[nodiscard]] CasePtr best_repair(const AnyCase& drawn, const std::vector<FindingIndex>& held,
                                    std::uint32_t salt) const {
    const auto features = drawn.features();
    CasePtr fallback;
    for (const bool is_in_trigger : {true, false}) {
      for (std::size_t turn = 0; turn < features.size(); ++turn) {
        const CaseFeature& feature = features[(salt + turn) % features.size()];
        if (contains((*this)[held.front()].trigger, feature.name) != is_in_trigger) continue;
        CasePtr candidate = feature.repaired();
        const auto still_held = held_by(*candidate);
        if (contains(still_held, held.front())) continue;
        const bool leaves_contract = candidate->is_excluded() && !drawn.is_excluded();
        if (std::ranges::includes(held, still_held) && !leaves_contract) return candidate;
        if (!fallback) fallback = std::move(candidate);
      }
    }
    return fallback;
  }

  std::vector<Finding>* findings_;
};

}  // namespace stridecheck::detail
