#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <stridecheck/search/any_case.hpp>
#include <stridecheck/search/case_with_history.hpp>
#include <stridecheck/search/stored_case.hpp>
#include <stridecheck/support/files.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace stridecheck::detail {

/// The cases of one suite, for one subject.
struct Suite {
  std::string name;
  std::vector<CaseKind> kinds;

  /// The operations in the order in which they are drawn. Each kind of case gets as many turns as any other.
  [[nodiscard]] std::vector<std::string> turns(int world) const {
    std::size_t most = 0;
    for (const CaseKind& kind : kinds) most = std::max(most, kind.offered(world).size());
    std::vector<std::string> all;
    for (const CaseKind& kind : kinds) {
      const auto own = kind.offered(world);
      for (std::size_t turn = 0; turn < most && !own.empty(); ++turn) all.push_back(own[turn % own.size()]);
    }
    return all;
  }

  [[nodiscard]] bool offers(const std::string& operation, int world) const {
    const auto all = turns(world);
    return contains(all, operation) || contains(all, "");
  }

  /// The position in `kinds` of the one that has this operation.
  [[nodiscard]] std::size_t kind_of(const std::string& operation) const {
    for (std::size_t kind = 1; kind < kinds.size(); ++kind) {
      if (contains(kinds[kind].operations, operation)) return kind;
    }
    return 0;
  }

  [[nodiscard]] bool shares(const std::string& operation) const {
    const CaseKind& kind = kinds[kind_of(operation)];
    return kind.is_shared && contains(kind.operations, operation);
  }

  [[nodiscard]] bool rules_out_cases() const {
    return std::ranges::any_of(kinds, [](const CaseKind& kind) { return kind.source->rules_out_cases(); });
  }

  /// The case as it is written.
  [[nodiscard]] CasePtr parse(const StoredCase& stored) const { return with_its_history(stored, &CaseSource::parse); }

  /// The case as the subject runs it. Throws `BeyondSubject` if the subject cannot.
  [[nodiscard]] CasePtr read(const StoredCase& stored) const { return with_its_history(stored, &CaseSource::read); }

 private:
  using Reader = CasePtr (CaseSource::*)(const Json&) const;

  [[nodiscard]] CasePtr with_its_history(const StoredCase& stored, Reader reader) const {
    constexpr std::int64_t most_times = 1'000'000;
    const auto read_case = [&](const Json& content) { return (source_of(content).*reader)(content); };
    return naming_file(stored.origin, [&] {
      History history;
      for (const Field& item :
           stored.history.is_null() ? std::vector<Field>() : Field(stored.history, "history").items()) {
        item.allow_only({"case", "times"});
        const auto times = item.find("times");
        history.push_back({read_case(item.at("case").json()), times ? times->integer<std::int64_t>(1, most_times) : 1});
      }
      return after_history(std::move(history), read_case(stored.content));
    });
  }

  [[nodiscard]] const CaseSource& source_of(const Json& content) const {
    if (kinds.size() == 1) return *kinds.front().source;
    std::vector<std::string_view> names;
    for (const CaseKind& kind : kinds) names.insert(names.end(), kind.operations.begin(), kind.operations.end());
    const auto chosen = Field(content, "case").at("operation").choice<std::size_t>("operation", names);
    return *kinds[kind_of(std::string(names[chosen]))].source;
  }
};

}  // namespace stridecheck::detail
