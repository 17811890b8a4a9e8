#pragma once

#include <rapidcheck.h>

#include <cstdint>
#include <stridecheck/layout/dice.hpp>
#include <stridecheck/search/case_file.hpp>
#include <stridecheck/search/case_space.hpp>
#include <stridecheck/search/contract.hpp>
#include <string>
#include <utility>
#include <vector>

namespace stridecheck::detail {

/// Draw number i is a function of the seed, the suite, the subject's operations and contract, the request and i.
template <CaseSpace P>
class Drawer {
 public:
  using Case = typename P::Case;

  struct Draw {
    Case drawn;
    bool may_steer;
    std::uint32_t salt;  ///< Chooses among the repairs that would steer it.
  };

  Drawer(std::uint64_t seed, DrawRequest request, std::vector<std::string> operations, Contract<Case> contract)
      : seed_(seed), contract_(std::move(contract)) {
    if (operations.empty()) operations.emplace_back();
    for (std::string& operation : operations) {
      request.operation = std::move(operation);
      generators_.push_back(P::generate(request));
    }
  }

  [[nodiscard]] std::int64_t operation_count() const { return std::ssize(generators_); }

  [[nodiscard]] Draw draw(std::uint64_t index) const {
    constexpr int excluded_percent = 3;
    constexpr int unsteered_percent = 10;
    constexpr std::uint64_t tries_per_operation = 32;
    const auto random = [&](std::uint64_t stream) { return rc::Random({seed_, index, stream, text_hash(P::name)}); };
    Dice dice(random(0));
    const bool may_steer = !dice.percent(unsteered_percent);
    const bool seeks_excluded = dice.percent(excluded_percent) && !contract_.empty();
    const std::uint32_t salt = dice.word();
    const auto attempt = [&](std::uint64_t number) {
      // Operations take turns. One that the contract excludes as a whole passes its turn on.
      const auto& generator = generators_[(index + number / tries_per_operation) % generators_.size()];
      return generator(random(number + 1), rc::kNominalSize).value();
    };
    const std::uint64_t tries = tries_per_operation * (seeks_excluded ? 1 : generators_.size());
    Case drawn = attempt(0);
    for (std::uint64_t number = 1; number < tries && excludes(contract_, drawn) != seeks_excluded; ++number)
      drawn = attempt(number);
    return {std::move(drawn), may_steer, salt};
  }

 private:
  std::uint64_t seed_;
  Contract<Case> contract_;
  std::vector<rc::Gen<Case>> generators_;
};

}  // namespace stridecheck::detail
