#pragma once

// A user's own properties, as release 0.1 describes them.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <stridecheck/generators.hpp>
#include <stridecheck/property.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "scratch.hpp"

namespace consumer {

/// Has only the members that every property needs, and one expectation for all ranks.
struct SumOfLayout {
  static constexpr std::string_view name = "sum-of-layout";

  struct Case {
    stridecheck::Layout layout;
    stridecheck::Dtype dtype;
    NLOHMANN_DEFINE_TYPE_INTRUSIVE(Case, layout, dtype)
  };

  static rc::Gen<Case> generate(const stridecheck::DrawRequest& /*request*/) {
    return rc::gen::construct<Case>(
        stridecheck::gen::layout({2, 3}, stridecheck::Dtype::float32, stridecheck::Access::read),
        rc::gen::just(stridecheck::Dtype::float32));
  }

  static at::Tensor input(const Case& drawn, at::Device device) {
    using namespace stridecheck;
    return GuardedTensor::filled(drawn.layout, drawn.dtype, {Pattern::integers, 100}, {.rank = 1}, device).tensor();
  }

  static stridecheck::Observation run(stridecheck::Rank& rank, const Case& drawn) {
    return {{{"sum", input(drawn, rank.device()).sum()}}};
  }

  static stridecheck::Expectation reference(const Case& drawn, const stridecheck::ReferenceSetup& setup) {
    return {{"sum", {input(drawn, setup.device).sum()}}};
  }
};

/// Each case has its own world size, and each rank has its own expectation with a bound.
struct RankNumber {
  static constexpr std::string_view name = "rank-number";

  struct Case {
    int world;
    double error;  ///< It is added to each rank's result, and the bound is 0.5.
    NLOHMANN_DEFINE_TYPE_INTRUSIVE(Case, world, error)
  };

  static rc::Gen<Case> generate(const stridecheck::DrawRequest& request) {
    return rc::gen::just(Case{request.world + 1, 0.25});
  }

  static stridecheck::Observation run(stridecheck::Rank& rank, const Case& drawn) {
    if (rank.world() != drawn.world) throw std::runtime_error("the case's world size was ignored");
    return {.tensors = {{"number", at::full({1}, rank.index() + drawn.error, at::kDouble)}}};
  }

  static std::vector<stridecheck::Expectation> reference(const Case& /*drawn*/,
                                                         const stridecheck::ReferenceSetup& setup) {
    std::vector<stridecheck::Expectation> by_rank;
    for (int rank = 0; rank < setup.world; ++rank) {
      const stridecheck::Expected expected{at::full({1}, rank, at::kDouble), at::full({1}, 0.5, at::kDouble)};
      by_rank.push_back({{"number", expected}});
    }
    return by_rank;
  }
};

/// The case of `EveryHook`.
struct Errand {
  std::string kind;
  int size = 40;
  bool red = true;
  bool round = true;
  bool steady = false;
  bool is_bound = true;  ///< It is false in a case file, and `bind` sets it.
  NLOHMANN_DEFINE_TYPE_INTRUSIVE(Errand, kind, size, red, round, steady, is_bound)
};

/// The subject of `EveryHook`. It should answer with the errand's size, and each kind of errand has another verdict.
struct Courier {
  static constexpr std::string_view name = "courier";
  static constexpr int largest_size = 100;

  explicit Courier(stridecheck::Rank& /*rank*/) {}

  int answer(const Errand& errand) {
    if (errand.kind == "forbidden" || errand.kind == "nonsense") throw std::runtime_error("not on my route");
    const bool is_wrong = errand.kind == "faulty" && errand.red && errand.round && errand.size >= 5;
    const bool loses_race = errand.kind == "racy" && (errand.steady || races++ % 3 == 0);
    return is_wrong || loses_race || !errand.is_bound ? -1 : errand.size;
  }

  int races = 0;
};

/// Has every optional member of a property.
struct EveryHook {
  using Case = Errand;
  static constexpr std::string_view name = "every-hook";

  template <class Subject>
  static std::vector<std::string> operations(int /*world*/) {
    return {"plain", "faulty", "racy", "forbidden", "nonsense"};
  }

  template <class Subject>
  static stridecheck::Json declared() {
    return {{"largest_size", Subject::largest_size}};
  }

  static rc::Gen<Errand> generate(const stridecheck::DrawRequest& request) {
    if (request.declared.at("largest_size") == Courier::largest_size && request.device == stridecheck::Device::cpu)
      note_call("declared");
    return rc::gen::just(Errand{.kind = request.operation});
  }

  static void bind(Errand& errand, const stridecheck::Json& declared) {
    if (errand.size > declared.at("largest_size").get<int>()) throw stridecheck::Error("the errand is too large");
    errand.is_bound = true;
  }

  static stridecheck::Contract<Errand> default_contract(stridecheck::Device /*device*/) {
    return {{"forbidden errands", "the courier's rules", "not on my route",
             [](const Errand& errand) { return errand.kind == "forbidden"; }}};
  }

  static std::string operation(const Errand& errand) { return errand.kind; }
  static int world(const Errand& /*errand*/) { return 3; }
  static std::vector<int> members(const Errand& /*errand*/) { return {0, 2}; }
  static std::int64_t elements(const Errand& errand) { return errand.size; }
  static std::vector<std::string> describe(const Errand& errand) { return {"a " + errand.kind + " errand"}; }
  static std::vector<std::string> labels(const Errand& errand) { return {"kind/" + errand.kind}; }

  static std::vector<Errand> shrink(const Errand& errand) {
    if (errand.size <= 1) return {};
    Errand smaller = errand;
    smaller.size /= 2;
    return {smaller};
  }

  /// The first repair of "red" changes nothing, so it is in a trigger only if `other_repairs` is tried.
  static std::vector<stridecheck::Feature<Errand>> features(const Errand& errand) {
    std::vector<stridecheck::Feature<Errand>> found;
    if (errand.kind != "faulty") return found;
    if (errand.red) {
      found.push_back({.name = "red", .repair = [](Errand& /*repaired*/) {}, .other_repairs = {[](Errand& repaired) {
                                                                               repaired.red = false;
                                                                             }}});
    }
    if (errand.round) found.push_back({"round", [](Errand& repaired) { repaired.round = false; }});
    return found;
  }

  static std::optional<Errand> enlarged(const Errand& errand) {
    note_call("enlarged");
    Errand larger = errand;
    larger.size = Courier::largest_size;
    return larger;
  }

  static std::optional<Errand> steadied(const Errand& errand, stridecheck::Device /*device*/) {
    Errand certain = errand;
    certain.steady = true;
    return certain;
  }

  static double admit(const Errand& /*errand*/, const stridecheck::ReferenceSetup& /*setup*/) {
    note_call("admit");
    return 0;
  }

  static stridecheck::Observation run(stridecheck::Rank& rank, Courier& courier, const Errand& errand) {
    if (rank.world() != 2) throw std::runtime_error("the members are not in a group of their own");
    return {.notes = {{"answer", courier.answer(errand)}}};
  }

  static int reference(const Errand& errand, const stridecheck::ReferenceSetup& /*setup*/) {
    if (errand.kind == "nonsense") throw stridecheck::InvalidInput("nobody can run this errand");
    return errand.size;
  }

  static stridecheck::Outcome compare(const Errand& /*errand*/, const int& expected,
                                      const stridecheck::Observations& observations) {
    for (std::size_t rank = 0; rank < observations.size(); ++rank) {
      if (!observations[rank] || observations[rank]->notes.at("answer") == expected) continue;
      return {.verdict = stridecheck::Verdict::mismatch,
              .rank = static_cast<int>(rank),
              .summary = "the wrong answer",
              .details = {"expected " + std::to_string(expected)}};
    }
    return {.verdict = stridecheck::Verdict::match, .exact = true};
  }
};

}  // namespace consumer
