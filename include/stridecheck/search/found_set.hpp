#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <stridecheck/search/case_space.hpp>
#include <stridecheck/search/contract.hpp>
#include <stridecheck/search/finding.hpp>
#include <utility>
#include <vector>

namespace stridecheck::detail {

/// The findings so far, seen as triggers to keep away from. A trigger binds only its own operation.
template <CaseSpace P>
class FoundSet {
 public:
  using Case = typename P::Case;

  FoundSet(std::vector<Finding>& findings, const Contract<Case>& contract)
      : findings_(&findings), contract_(&contract) {}

  /// The findings whose whole trigger the case holds. An empty trigger is held by none.
  [[nodiscard]] std::vector<Finding*> held_by(const Case& drawn) const {
    std::vector<Finding*> held;
    if (findings_->empty()) return held;
    const std::string operation = Space<P>::operation(drawn);
    const Trigger features = Space<P>::feature_names(drawn);
    for (Finding& finding : *findings_) {
      if (finding.operation == operation && !finding.trigger.empty() &&
          std::ranges::includes(features, finding.trigger)) {
        held.push_back(&finding);
      }
    }
    return held;
  }

  [[nodiscard]] Finding* find(const Case& drawn, Verdict verdict, const Trigger& trigger) const {
    const std::string operation = Space<P>::operation(drawn);
    const auto found = std::ranges::find_if(*findings_, [&](const Finding& finding) {
      return finding.operation == operation && finding.outcome.verdict == verdict && finding.trigger == trigger;
    });
    return found == findings_->end() ? nullptr : &*found;
  }

  /// Repairs as little as it takes to hold no found trigger, so that the case keeps its other features.
  [[nodiscard]] Case steer(Case drawn, std::uint32_t salt) const {
    constexpr int most_repairs = 16;
    for (int repairs = 0; repairs < most_repairs; ++repairs) {
      const auto held = held_by(drawn);
      if (held.empty()) break;
      auto next = best_repair(drawn, held, salt);
      if (!next) break;
      drawn = *std::move(next);
    }
    return drawn;
  }

 private:
  // The trigger's own features come first. Another is needed when each of those leads into a found trigger or an
  // exclusion.
  [[nodiscard]] std::optional<Case> best_repair(const Case& drawn, const std::vector<Finding*>& held,
                                                std::uint32_t salt) const {
    const Trigger& trigger = held.front()->trigger;
    auto features = Space<P>::features(drawn);
    std::ranges::rotate(features, features.begin() + static_cast<std::ptrdiff_t>(salt % features.size()));
    // Not stable_partition, for which clang warns of a deprecated call inside libstdc++ 12.
    for (auto front = features.begin(), next = front; next != features.end(); ++next) {
      if (contains(trigger, next->name)) std::rotate(front++, next, next + 1);
    }
    std::optional<Case> fallback;
    for (const auto& feature : features) {
      Case candidate = Space<P>::repaired(drawn, feature);
      const auto still_held = held_by(candidate);
      if (contains(still_held, held.front())) continue;
      const bool leaves_contract = excludes(*contract_, candidate) && !excludes(*contract_, drawn);
      if (std::ranges::includes(held, still_held) && !leaves_contract) return candidate;
      if (!fallback) fallback = std::move(candidate);
    }
    return fallback;
  }

  std::vector<Finding>* findings_;
  const Contract<Case>* contract_;
};

}  // namespace stridecheck::detail
