#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stridecheck/search/feature.hpp>
#include <stridecheck/support/choices.hpp>
#include <stridecheck/support/text.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace stridecheck::detail {

class AnyCase;

/// A case never changes, so it is shared.
using CasePtr = std::shared_ptr<const AnyCase>;

/// Feature names, sorted.
using Trigger = std::vector<std::string>;

/// A feature of one case. Each repair gives that case without it.
struct CaseFeature {
  std::string name;
  std::vector<std::function<CasePtr()>> repairs;  ///< There are several for one choice among equals.

  [[nodiscard]] CasePtr repaired() const { return repairs.front()(); }
};

struct RepeatedCase {
  CasePtr drawn;
  std::int64_t times = 1;
};

/// The cases that a group of ranks runs before the one that is judged.
using History = std::vector<RepeatedCase>;

/// A case of any type, for one subject. This is all that the search sees, which is why the search is no template.
class AnyCase : public std::enable_shared_from_this<AnyCase> {
 public:
  AnyCase() = default;
  AnyCase(const AnyCase&) = delete;
  AnyCase& operator=(const AnyCase&) = delete;
  virtual ~AnyCase() = default;

  [[nodiscard]] virtual Json json() const = 0;
  /// Of a case that runs several operations, it is the last.
  [[nodiscard]] virtual std::string operation() const = 0;
  [[nodiscard]] virtual bool has_operation(const std::string& name) const { return operation() == name; }
  /// A case type that has no world size of its own takes the run's.
  [[nodiscard]] virtual int world(int of_the_run) const = 0;
  /// The ranks that take part, in order.
  [[nodiscard]] virtual std::vector<int> members(int world) const = 0;

  [[nodiscard]] virtual std::vector<CaseFeature> features() const = 0;
  [[nodiscard]] virtual const Trigger& feature_names() const = 0;
  [[nodiscard]] virtual std::vector<ShrinkPass<CasePtr>> shrink_passes() const = 0;
  /// The same case with many more values, or null.
  [[nodiscard]] virtual CasePtr enlarged() const = 0;
  /// The same case under timing that makes a race certain, or null.
  [[nodiscard]] virtual CasePtr with_bad_timing(Device device) const = 0;

  /// The same case with the settings that the subject pins, or null if it pins none.
  [[nodiscard]] virtual CasePtr within_pins() const = 0;
  [[nodiscard]] virtual History history() const { return {}; }

  /// Whether the subject's contract lets it refuse the case.
  [[nodiscard]] virtual bool is_excluded() const = 0;
  /// The contract's reason for an error with this text, if it has one.
  [[nodiscard]] virtual std::optional<std::string> excuse(std::string_view error) const = 0;

  [[nodiscard]] virtual std::int64_t elements() const = 0;
  /// About how long it takes, in a unit that holds only among the cases of its operation.
  [[nodiscard]] virtual double relative_effort() const { return 1; }
  [[nodiscard]] virtual std::vector<std::string> describe() const = 0;
  /// Each label is "topic/name".
  [[nodiscard]] virtual std::vector<std::string> labels() const = 0;

  /// The typed case. Only code that knows which property made it may ask.
  template <class Case>
  [[nodiscard]] const Case& as() const {
    return *static_cast<const Case*>(address());
  }

 protected:
  static const void* address_of(const AnyCase& other) { return other.address(); }

 private:
  [[nodiscard]] virtual const void* address() const = 0;
};

/// Draws and reads the cases of one type, for one subject.
class CaseSource {
 public:
  using Generator = std::function<CasePtr(const DrawKey&)>;

  CaseSource() = default;
  CaseSource(const CaseSource&) = delete;
  CaseSource& operator=(const CaseSource&) = delete;
  virtual ~CaseSource() = default;

  /// The request's `declared` is filled in here.
  [[nodiscard]] virtual Generator generator(DrawRequest request) const = 0;
  /// The case as it is written. Throws `Error` if it is wrong in itself.
  [[nodiscard]] virtual CasePtr parse(const Json& json) const = 0;
  /// The case as the subject runs it. Also throws `BeyondSubject` if the subject cannot.
  [[nodiscard]] virtual CasePtr read(const Json& json) const = 0;
  [[nodiscard]] virtual bool has_contract() const = 0;
  /// Whether the run cannot draw some valid cases, as under a config or with a model of the user's own.
  [[nodiscard]] virtual bool rules_out_cases() const { return false; }
  /// The name of each feature that some case may have, if the property can tell.
  [[nodiscard]] virtual std::vector<std::string> every_feature() const = 0;
  /// For a reader, what the subject's declarations keep from being drawn or compared.
  [[nodiscard]] virtual std::vector<std::string> excluded() const = 0;
};

/// One type of case in a suite, with what the subject can do of it.
struct CaseKind {
  std::shared_ptr<const CaseSource> source;
  /// The subject's operations at a world size. A property that names none has the one operation "".
  std::function<std::vector<std::string>(int world)> offered;
  /// Every value that "operation" may have in a file. Only a suite with several kinds of case needs it.
  std::vector<std::string> operations{};
  bool is_shared = false;  ///< Other suites have it too, so what one of them finds in it holds for all.
};

/// It is null for a case that has no history.
inline Json history_json(const AnyCase& drawn) {
  Json json;
  for (const auto& [earlier, times] : drawn.history()) json.push_back({{"case", earlier->json()}, {"times", times}});
  return json;
}

/// Two cases are the same if this text is.
inline std::string identity_of(const AnyCase& drawn) {
  return compact_text(Json::array({drawn.json(), history_json(drawn)}));
}

/// The features that no repair takes away, because the subject pins them.
inline Trigger pinned_features(const AnyCase& drawn) {
  Trigger pinned;
  if (!drawn.within_pins()) return pinned;
  for (const CaseFeature& feature : drawn.features()) {
    if (contains(feature.repaired()->feature_names(), feature.name)) pinned.push_back(feature.name);
  }
  return pinned;
}

/// The features that are a choice among equal code paths.
inline Trigger path_features(const AnyCase& drawn) {
  Trigger paths;
  for (const CaseFeature& feature : drawn.features()) {
    if (feature.repairs.size() > 1) paths.push_back(feature.name);
  }
  return paths;
}

/// The case with the feature of that name repaired, or null if it has none.
inline CasePtr without_feature(const AnyCase& drawn, const std::string& name) {
  for (const CaseFeature& feature : drawn.features()) {
    if (feature.name == name) return feature.repaired();
  }
  return nullptr;
}

/// The case with every feature repaired that can be. Each is tried once, since one repair may bring another feature.
inline CasePtr without_features(CasePtr drawn) {
  Trigger tried;
  for (;;) {
    const auto left = drawn->features();
    const auto is_untried = [&](const CaseFeature& feature) { return !contains(tried, feature.name); };
    const auto next = std::find_if(left.begin(), left.end(), is_untried);
    if (next == left.end()) return drawn;
    tried.push_back(next->name);
    drawn = next->repaired();
  }
}

}  // namespace stridecheck::detail
