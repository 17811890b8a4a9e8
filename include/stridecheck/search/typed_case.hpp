#pragma once

// The thin templates between a property, which has a case type of its own, and the search, which sees none.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <numeric>
#include <optional>
#include <stridecheck/search/any_case.hpp>
#include <stridecheck/search/contract.hpp>
#include <stridecheck/search/default_shrinks.hpp>
#include <string>
#include <utility>
#include <vector>

namespace stridecheck::detail {

template <class P>
concept HasOwnShrink = requires(const typename P::Case& drawn) { P::shrink(drawn); } ||
                       requires(const typename P::Case& drawn) { P::shrink_passes(drawn); };

template <class P>
Json case_json(const typename P::Case& drawn) {
  if constexpr (requires { P::write_case(drawn); }) {
    return P::write_case(drawn);
  } else {
    return Json(drawn);
  }
}

template <class P>
typename P::Case case_from(const Json& json) {
  if constexpr (requires { P::read_case(json); }) {
    return P::read_case(json);
  } else {
    return json.get<typename P::Case>();
  }
}

template <class P>
std::vector<int> ranks_taking_part([[maybe_unused]] const typename P::Case& drawn, [[maybe_unused]] int world) {
  if constexpr (requires { std::vector<int>(P::members(drawn)); }) {
    return P::members(drawn);
  } else {
    std::vector<int> all(static_cast<std::size_t>(world));
    std::iota(all.begin(), all.end(), 0);
    return all;
  }
}

/// Shows a case of the property `P` to the search. It supplies the default of each optional member.
template <class P>
class TypedCase final : public AnyCase {
 public:
  using Case = typename P::Case;
  using ContractPtr = std::shared_ptr<const Exclusions<Case>>;

  /// `repaired` names the features that were repaired since `drawn.smaller` last gave the case.
  TypedCase(Drawn<Case> drawn, ContractPtr contract, std::vector<std::string> repaired = {})
      : case_(std::move(drawn.value)),
        drawn_smaller_(std::move(drawn.smaller)),
        repaired_(std::move(repaired)),
        contract_(std::move(contract)) {}

  [[nodiscard]] Json json() const override { return case_json<P>(case_); }

  [[nodiscard]] std::string operation() const override {
    if constexpr (requires { P::operation(case_); }) {
      return std::string(P::operation(case_));
    } else {
      return std::string(P::name);
    }
  }

  [[nodiscard]] bool has_operation(const std::string& name) const override {
    if constexpr (requires { P::has_operation(case_, name); }) {
      return P::has_operation(case_, name);
    } else {
      return operation() == name;
    }
  }

  [[nodiscard]] int world([[maybe_unused]] int of_the_run) const override {
    if constexpr (requires { P::world(case_); }) {
      return P::world(case_);
    } else if constexpr (requires { case_.world; }) {
      return case_.world;
    } else {
      return of_the_run;
    }
  }

  [[nodiscard]] std::vector<int> members(int world) const override { return ranks_taking_part<P>(case_, world); }

  [[nodiscard]] std::vector<CaseFeature> features() const override {
    std::vector<CaseFeature> erased;
    for (Feature<Case>& feature : typed_features()) {
      CaseFeature& added = erased.emplace_back(CaseFeature{feature.name, {}});
      added.repairs.push_back(repair_by(feature.name, std::move(feature.repair)));
      for (auto& other : feature.other_repairs) added.repairs.push_back(repair_by(feature.name, std::move(other)));
    }
    return erased;
  }

  [[nodiscard]] const Trigger& feature_names() const override {
    if (!feature_names_) {
      Trigger names;
      for (Feature<Case>& feature : typed_features()) names.push_back(std::move(feature.name));
      std::sort(names.begin(), names.end());
      feature_names_ = std::move(names);
    }
    return *feature_names_;
  }

  [[nodiscard]] std::vector<ShrinkPass<CasePtr>> shrink_passes() const override {
    std::vector<ShrinkPass<CasePtr>> passes;
    if constexpr (requires { P::shrink(case_); }) {
      passes.push_back(erased_pass("shrink", P::shrink(case_)));
    } else if constexpr (HasOwnShrink<P>) {
      for (auto& pass : P::shrink_passes(case_)) passes.push_back(erased_pass(pass.name, std::move(pass.candidates)));
    } else if (drawn_smaller_) {
      passes.push_back(default_pass());
    }
    return passes;
  }

  [[nodiscard]] CasePtr enlarged() const override {
    if constexpr (requires { P::enlarged(case_); }) {
      if (std::optional<Case> larger = P::enlarged(case_)) return sibling(*std::move(larger));
    }
    return nullptr;
  }

  [[nodiscard]] CasePtr with_bad_timing([[maybe_unused]] Device device) const override {
    if constexpr (requires { P::steadied(case_, device); }) {
      if (std::optional<Case> timed = P::steadied(case_, device)) return sibling(*std::move(timed));
    }
    return nullptr;
  }

  [[nodiscard]] CasePtr within_pins() const override {
    if constexpr (requires { P::within_pins(case_); }) {
      if (std::optional<Case> pinned = P::within_pins(case_)) return sibling(*std::move(pinned));
    }
    return nullptr;
  }

  [[nodiscard]] bool is_excluded() const override {
    return excludes(contract_->tested, case_) || find_exclusion(contract_->declared, *this) != nullptr;
  }

  [[nodiscard]] std::optional<std::string> excuse(std::string_view error) const override {
    if (const auto* exclusion = find_excuse(contract_->tested, case_, error)) return exclusion->reason;
    if (const auto* exclusion = find_exclusion(contract_->declared, *this, error)) return exclusion->reason;
    return std::nullopt;
  }

  [[nodiscard]] std::int64_t elements() const override {
    if constexpr (requires { P::elements(case_); }) {
      return P::elements(case_);
    } else {
      return 0;
    }
  }

  [[nodiscard]] double relative_effort() const override {
    if constexpr (requires { P::relative_effort(case_); }) {
      return P::relative_effort(case_);
    } else {
      return 1;
    }
  }

  [[nodiscard]] std::vector<std::string> describe() const override {
    if constexpr (requires { P::describe(case_); }) {
      return P::describe(case_);
    } else {
      return {compact_text(json())};
    }
  }

  [[nodiscard]] std::vector<std::string> labels() const override {
    if constexpr (requires { P::labels(case_); }) {
      return P::labels(case_);
    } else {
      std::string topic = "features";
      if constexpr (requires { P::feature_topic; }) topic = P::feature_topic;
      std::vector<std::string> labels = feature_names();
      for (std::string& label : labels) label.insert(0, topic + "/");
      return labels;
    }
  }

 private:
  [[nodiscard]] const void* address() const override { return &case_; }

  [[nodiscard]] std::vector<Feature<Case>> typed_features() const {
    if constexpr (requires { P::features(case_); }) {
      return P::features(case_);
    } else {
      return {};
    }
  }

  [[nodiscard]] CasePtr sibling(Case value) const {
    return std::make_shared<const TypedCase>(Drawn<Case>{std::move(value)}, contract_);
  }

  [[nodiscard]] std::function<CasePtr()> repair_by(const std::string& name, std::function<void(Case&)> edit) const {
    return [self = std::static_pointer_cast<const TypedCase>(shared_from_this()), name, edit = std::move(edit)] {
      Drawn<Case> drawn{self->case_, self->drawn_smaller_};
      edit(drawn.value);
      std::vector<std::string> repaired = self->repaired_;
      if (drawn.smaller) repaired.push_back(name);
      return std::make_shared<const TypedCase>(std::move(drawn), self->contract_, std::move(repaired));
    };
  }

  template <class Cases>
  [[nodiscard]] ShrinkPass<CasePtr> erased_pass(const std::string& name, Cases candidates) const {
    ShrinkPass<CasePtr> pass{name, {}};
    for (auto&& candidate : candidates) pass.candidates.push_back(sibling(std::move(candidate)));
    return pass;
  }

  /// The generator knows nothing of repairs, so each smaller draw gets this case's again.
  [[nodiscard]] ShrinkPass<CasePtr> default_pass() const {
    ShrinkPass<CasePtr> pass{"generator", {}};
    for (Drawn<Case>& smaller : drawn_smaller_()) {
      CasePtr candidate = std::make_shared<const TypedCase>(std::move(smaller), contract_);
      for (const std::string& name : repaired_) {
        if (CasePtr repaired = without_feature(*candidate, name)) candidate = std::move(repaired);
      }
      pass.candidates.push_back(std::move(candidate));
    }
    return pass;
  }

  Case case_;
  std::function<std::vector<Drawn<Case>>()> drawn_smaller_;
  std::vector<std::string> repaired_;
  ContractPtr contract_;
  mutable std::optional<Trigger> feature_names_;
};

/// Gives the generator of a property that draws from `Choices`. A built-in property has `drawer(request)`, which reads
/// the request once and returns a function of the choices.
template <class P>
struct ChoicesGenerator {
  using Case = typename P::Case;

  static std::function<Drawn<Case>(const DrawKey&)> of(const DrawRequest& request) {
    std::function<Case(Choices&)> draw;
    if constexpr (requires { P::drawer(request); }) {
      draw = P::drawer(request);
    } else {
      draw = [request](Choices& choices) { return P::draw(choices, request); };
    }
    return [draw](const DrawKey& key) -> Drawn<Case> {
      Choices choices(key);
      if constexpr (HasOwnShrink<P>) {
        return {draw(choices)};
      } else {
        return drawn_from(std::move(choices), draw);
      }
    };
  }
};

/// The cases of the property `P` for one subject, which has declared `declared` and has this contract.
template <class P, class Generators = ChoicesGenerator<P>>
class TypedSource final : public CaseSource {
 public:
  using Case = typename P::Case;

  explicit TypedSource(Json declared = {}, Exclusions<Case> contract = {})
      : declared_(std::move(declared)), contract_(std::make_shared<const Exclusions<Case>>(std::move(contract))) {}

  [[nodiscard]] Generator generator(DrawRequest request) const override {
    request.declared = declared_;
    return [draw = Generators::of(request), contract = contract_](const DrawKey& key) -> CasePtr {
      return std::make_shared<const TypedCase<P>>(draw(key), contract);
    };
  }

  [[nodiscard]] CasePtr parse(const Json& json) const override { return erased(case_from<P>(json)); }

  [[nodiscard]] CasePtr read(const Json& json) const override {
    Case stored = case_from<P>(json);
    if constexpr (requires { P::bind(stored, declared_); }) P::bind(stored, declared_);
    return erased(std::move(stored));
  }

  [[nodiscard]] bool has_contract() const override {
    return !contract_->tested.empty() || !contract_->declared.empty();
  }

  [[nodiscard]] bool rules_out_cases() const override {
    if constexpr (requires { P::rules_out_cases(declared_); }) {
      return P::rules_out_cases(declared_);
    } else {
      return false;
    }
  }

  [[nodiscard]] std::vector<std::string> every_feature() const override {
    if constexpr (requires { P::every_feature(declared_); }) {
      return P::every_feature(declared_);
    } else {
      return {};
    }
  }

  [[nodiscard]] std::vector<std::string> excluded() const override {
    std::vector<std::string> lines;
    if constexpr (requires { P::never_drawn(declared_); }) {
      for (const std::string& what : P::never_drawn(declared_)) lines.push_back("not drawn: " + what);
    }
    for (const auto& exclusion : contract_->tested) lines.push_back("may be refused: " + exclusion.reason);
    for (const auto& exclusion : contract_->declared) lines.push_back("may be refused: " + exclusion.reason);
    return lines;
  }

  [[nodiscard]] CasePtr erased(Case value) const {
    return std::make_shared<const TypedCase<P>>(Drawn<Case>{std::move(value)}, contract_);
  }

 private:
  Json declared_;
  typename TypedCase<P>::ContractPtr contract_;
};

/// The source of a built-in property. The compiled library holds its instances.
template <class P>
std::shared_ptr<const CaseSource> source_of(Json declared, Exclusions<typename P::Case> contract) {
  return std::make_shared<const TypedSource<P>>(std::move(declared), std::move(contract));
}

}  // namespace stridecheck::detail
