#pragma once

#include <algorithm>
#include <cstdint>
#include <stridecheck/search/case_file.hpp>
#include <stridecheck/search/suite.hpp>
#include <stridecheck/support/choices.hpp>
#include <string>
#include <utility>
#include <vector>

namespace stridecheck::detail {

/// Draw number i is a function of the seed, the suite, the subject's operations and contract, the request and i.
class Drawer {
 public:
  struct Draw {
    CasePtr drawn;
    bool may_steer;
    std::uint32_t salt;  ///< Chooses among the repairs that would steer it.
  };

  /// The subject must have an operation at the request's world size.
  Drawer(const Suite& suite, std::uint64_t seed, DrawRequest request) : seed_(seed), suite_(text_hash(suite.name)) {
    for (const CaseKind& kind : suite.kinds) has_contract_ = has_contract_ || kind.source->has_contract();
    for (const std::string& operation : suite.turns(request.world)) {
      request.operation = operation;
      generators_.push_back(suite.kinds[suite.kind_of(operation)].source->generator(request));
    }
  }

  [[nodiscard]] std::int64_t operation_count() const { return std::ssize(generators_); }

  /// Each `alternative` gives another case of the same operation.
  [[nodiscard]] Draw draw(std::uint64_t index, std::uint64_t alternative = 0) const {
    constexpr int excluded_percent = 3;
    constexpr int unsteered_percent = 10;
    constexpr std::uint64_t tries_per_operation = 32;
    const auto key = [&](std::uint64_t stream) { return DrawKey{seed_, index, stream, suite_}; };
    Choices choices(key(0));
    const bool may_steer = !choices.percent(unsteered_percent);
    const bool seeks_excluded = choices.percent(excluded_percent) && has_contract_;
    const std::uint32_t salt = choices.word();
    const std::uint64_t first_stream = 1 + (alternative << 20);
    const auto attempt = [&](std::uint64_t number) {
      // Operations take turns. One that the contract excludes as a whole passes its turn on.
      return generators_[(index + number / tries_per_operation) % generators_.size()](key(first_stream + number));
    };
    const std::uint64_t tries = tries_per_operation * (seeks_excluded ? 1 : generators_.size());
    CasePtr drawn = attempt(0);
    for (std::uint64_t number = 1; number < tries && drawn->is_excluded() != seeks_excluded; ++number)
      drawn = attempt(number);
    return {std::move(drawn), may_steer, salt};
  }

 private:
  std::uint64_t seed_;
  std::uint64_t suite_;
  bool has_contract_ = false;
  std::vector<CaseSource::Generator> generators_;
};

}  // namespace stridecheck::detail
