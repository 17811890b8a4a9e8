#include <catch2/catch_test_macros.hpp>
#include <set>
#include <stridecheck/layout/traits.hpp>
#include <stridecheck/search/condition.hpp>
#include <stridecheck/search/known_list.hpp>
#include <stridecheck/search/search.hpp>

#include "scratch_folder.hpp"

using namespace stridecheck;
using namespace stridecheck::detail;

namespace {

/// A size, and some of the letters a to d as features.
struct Toy {
  std::int64_t size = 0;
  std::string letters;

  [[nodiscard]] bool has(char letter) const { return contains(letters, letter); }
  NLOHMANN_DEFINE_TYPE_INTRUSIVE(Toy, size, letters)
};

struct Toys {
  using Case = Toy;
  static constexpr std::string_view name = "toys";

  static rc::Gen<Toy> generate(const DrawRequest& /*request*/) {
    const auto draw = [](Dice& dice) {
      Toy toy{dice.between(1, 1000), ""};
      for (const char letter : {'a', 'b', 'c', 'd'}) toy.letters.append(dice.percent(40) ? 1 : 0, letter);
      return toy;
    };
    return structural_generator<Toy>(draw, shrink);
  }

  static std::vector<Toy> shrink(const Toy& toy) {
    std::vector<Toy> smaller;
    for (const std::int64_t size : smaller_sizes(toy.size)) smaller.push_back({size, toy.letters});
    return smaller;
  }

  static std::vector<Feature<Toy>> features(const Toy& toy) {
    std::vector<Feature<Toy>> features;
    for (const char letter : toy.letters)
      features.push_back({{letter}, [letter](Toy& t) { std::erase(t.letters, letter); }});
    return features;
  }

  /// No draw has an e.
  static std::optional<Toy> steadied(const Toy& toy, Device /*device*/) {
    return Toy{toy.size, toy.letters + (toy.has('e') ? "" : "e")};
  }

  static std::int64_t elements(const Toy& toy) { return toy.size; }
};

using Subject = std::function<Verdict(const Toy&, Patience)>;

struct Setup {
  std::int64_t cases = 400;
  KnownList known{};
  Contract<Toy> contract{};
  bool strict = false;
};

Result search(const Subject& subject, const Setup& setup = {}) {
  Result result{.target = {"toys", "toy", "none"}, .world = 1};
  const auto execute = [&](const Toy& toy, Patience patience, Ranks /*ranks*/) {
    return Outcome{subject(toy, patience)};
  };
  Search<Toys> run(execute, setup.contract, setup.strict, result);
  for (const StoredCase& entry : setup.known) run.recall(entry);
  run.explore(Drawer<Toys>(1, {}, {}, setup.contract), {setup.cases});
  return result;
}

Subject failing_if(const std::function<bool(const Toy&)>& fails, Verdict verdict = Verdict::mismatch) {
  return [=](const Toy& toy, Patience /*patience*/) { return fails(toy) ? verdict : Verdict::match; };
}

std::set<std::string> summaries(const Result& result) {
  std::set<std::string> lines;
  for (const Finding& finding : result.findings) {
    lines.insert(cat(finding.known ? "known " : "", name(finding.outcome.verdict), ' ', bracketed(finding.trigger), ' ',
                     finding.elements));
  }
  CHECK(lines.size() == result.findings.size());
  return lines;
}

KnownList accepted(const Result& result) {
  const ScratchFolder folder;
  CHECK(accept_findings(folder.path() / "known.json", {result}) == std::ssize(result.findings));
  CHECK(accept_findings(folder.path() / "known.json", {result}) == 0);
  return read_known_list(folder.path() / "known.json");
}

using Lines = std::set<std::string>;

}  // namespace

TEST_CASE("a draw depends on the seed and its number, and on nothing drawn before") {
  const auto draw = [](std::uint64_t seed, std::uint64_t index) {
    return Json(Drawer<Toys>(seed, {}, {}, {}).draw(index).drawn);
  };
  const Drawer<Toys> used(5, {}, {}, {});
  for (std::uint64_t index = 20; index-- > 0;) CHECK(Json(used.draw(index).drawn) == draw(5, index));
  CHECK(draw(5, 0) != draw(6, 0));
  CHECK(draw(5, 0) != draw(5, 1));
}

TEST_CASE("each distinct fault is found once, shrunk to its threshold, with its own trigger") {
  const Result result = search(
      failing_if([](const Toy& toy) { return toy.has('a') || (toy.has('b') && toy.has('c') && toy.size >= 137); }));
  CHECK(summaries(result) == Lines{"mismatch [a] 1", "mismatch [b, c] 137"});
  CHECK_FALSE(result.passed());
}

TEST_CASE("steering keeps most draws from a found trigger, and leaves one in ten") {
  const Result result = search(failing_if([](const Toy& toy) { return toy.has('a'); }), {.cases = 2000});
  CHECK(result.count(Verdict::mismatch) > 50);
  CHECK(result.count(Verdict::mismatch) < 120);
  CHECK(result.findings.at(0).occurrences == result.count(Verdict::mismatch));
}

TEST_CASE("the same trigger with another verdict is another finding") {
  const Result result = search([](const Toy& toy, Patience /*patience*/) {
    if (!toy.has('a')) return Verdict::match;
    return toy.size > 700 ? Verdict::crash : Verdict::mismatch;
  });
  CHECK(summaries(result) == Lines{"mismatch [a] 1", "crash [a] 701"});
}

TEST_CASE("a fault with no trigger steers nothing and hides nothing") {
  const Result result =
      search(failing_if([](const Toy& toy) { return toy.size < 600 || (toy.has('a') && toy.has('d')); }));
  CHECK(summaries(result) == Lines{"mismatch [] 1", "mismatch [a, d] 600"});
}

TEST_CASE("a known fault is reported and passes, and does not hide a second") {
  const auto first = [](const Toy& toy) { return toy.has('a'); };
  const KnownList known = accepted(search(failing_if(first)));
  const Result same = search(failing_if(first), {.known = known});
  CHECK(summaries(same) == Lines{"known mismatch [a] 1"});
  CHECK(same.passed());
  const Result worse = search(failing_if([&](const Toy& toy) { return first(toy) || toy.has('b'); }), {.known = known});
  CHECK(summaries(worse) == Lines{"known mismatch [a] 1", "mismatch [b] 1"});
  CHECK_FALSE(worse.passed());
}

TEST_CASE("a witness that passes is reported as fixed and excuses nothing") {
  const KnownList known = accepted(search(failing_if([](const Toy& toy) { return toy.has('a'); })));
  const Result fixed = search(failing_if([](const Toy& /*toy*/) { return false; }), {.known = known});
  CHECK(fixed.fixed.size() == 1);
  CHECK(fixed.steered == 0);
  const Result half_fixed =
      search(failing_if([](const Toy& toy) { return toy.has('a') && toy.size > 9; }), {.known = known});
  CHECK(summaries(half_fixed) == Lines{"mismatch [a] 10"});
  const Result changed =
      search(failing_if([](const Toy& toy) { return toy.has('a'); }, Verdict::crash), {.cases = 1, .known = known});
  CHECK(summaries(changed) == Lines{"crash [a] 1"});
}

TEST_CASE("a race is shrunk, gets its true trigger, and is marked flaky with its rate") {
  Dice dice{rc::Random(3)};
  const Result result =
      search(failing_if([&](const Toy& toy) { return toy.has('c') && dice.percent(10); }), {.cases = 2000});
  REQUIRE(summaries(result) == Lines{"mismatch [c] 1"});
  CHECK(result.findings[0].flaky());
  CHECK(result.findings[0].recurrences > 0);
  CHECK(result.findings[0].recurrences < result.findings[0].reruns / 4);
}

TEST_CASE("a race that bad timing makes certain is reported with that timing, and is not flaky") {
  Dice dice{rc::Random(3)};
  const Result result = search(
      failing_if([&](const Toy& toy) { return toy.has('c') && (toy.has('e') || dice.percent(10)); }), {.cases = 2000});
  REQUIRE(summaries(result) == Lines{"mismatch [c, e] 1"});
  CHECK_FALSE(result.findings[0].flaky());
}

TEST_CASE("a slow case is no hang, and shrinking does not trade a hang for a slow case") {
  const auto slow = [](const Toy& /*toy*/, Patience patience) {
    return patience == Patience::patient ? Verdict::match : Verdict::hang;
  };
  CHECK(search(slow).passed());
  const Result result =
      search([&](const Toy& toy, Patience patience) { return toy.size > 500 ? Verdict::hang : slow(toy, patience); },
             {.cases = 20});
  REQUIRE_FALSE(result.findings.empty());
  for (const Finding& finding : result.findings) CHECK(finding.elements > 500);
}

TEST_CASE("excluded inputs are a few percent of the draws, and findings only when strict") {
  const auto excluded = [](const Toy& toy) { return toy.size > 100; };
  const Contract<Toy> contract{{"too big", "here", "big", excluded}};
  const Result result = search(failing_if(excluded, Verdict::refused), {.cases = 1000, .contract = contract});
  CHECK(result.count(Verdict::refused) > 10);
  CHECK(result.count(Verdict::refused) < 100);
  CHECK(result.passed());
  CHECK(summaries(search(failing_if(excluded, Verdict::refused), {.contract = contract, .strict = true})) ==
        Lines{"refused [] 101"});
}

TEST_CASE("a run that compared nothing, or under half, has not passed") {
  CHECK_FALSE(search(failing_if([](const Toy& /*toy*/) { return false; }), {.cases = 0}).passed());
  for (const Verdict verdict : {Verdict::refused, Verdict::invalid, Verdict::inconclusive}) {
    CHECK_FALSE(search(failing_if([](const Toy& toy) { return toy.size > 300; }, verdict)).passed());
    CHECK(search(failing_if([](const Toy& toy) { return toy.size > 700; }, verdict)).passed());
  }
}

TEST_CASE("an interruption while shrinking keeps the finding") {
  int runs = 0;
  Result result;
  const auto execute = [&](const Toy& /*toy*/, Patience /*patience*/, Ranks /*ranks*/) {
    if (++runs > 1) throw Interrupted{};
    return Outcome{Verdict::mismatch};
  };
  Search<Toys> run(execute, {}, /*strict=*/false, result);
  CHECK_THROWS_AS(run.explore(Drawer<Toys>(1, {}, {}, {}), {}), Interrupted);
  REQUIRE(result.findings.size() == 1);
  CHECK_FALSE(result.findings[0].shrunk);
}

TEST_CASE("a hang that strikes once is a flaky finding") {
  int runs = 0;
  const Result result = search(failing_if([&](const Toy& /*toy*/) { return ++runs == 5; }, Verdict::hang));
  REQUIRE(result.findings.size() == 1);
  CHECK(result.findings[0].flaky());
  CHECK(result.findings[0].trigger.empty());
}

TEST_CASE("known faults of other verdicts do not hide a crash") {
  const auto with = [](Verdict on_large_a) {
    return [=](const Toy& toy, Patience /*patience*/) {
      if (!toy.has('a')) return Verdict::mismatch;
      return toy.size > 500 ? on_large_a : Verdict::error;
    };
  };
  const Result result = search(with(Verdict::crash), {.known = accepted(search(with(Verdict::error)))});
  CHECK(summaries(result).contains("crash [a] 501"));
}

TEST_CASE("a failure that leaves the ranks out of step is not blamed on the cases after it") {
  bool out_of_step = false;
  Result result;
  const auto execute = [&](const Toy& toy, Patience /*patience*/, Ranks ranks) {
    out_of_step = toy.has('a') || (out_of_step && ranks == Ranks::reused);
    return Outcome{out_of_step ? Verdict::mismatch : Verdict::match};
  };
  Search<Toys>(execute, {}, /*strict=*/false, result).explore(Drawer<Toys>(1, {}, {}, {}), {400});
  CHECK(summaries(result) == Lines{"mismatch [a] 1"});
}

TEST_CASE("a repair that is only refused is no cure") {
  const auto lacks_b = [](const Toy& toy) { return !toy.has('b'); };
  const auto subject = [&](const Toy& toy, Patience /*patience*/) {
    if (lacks_b(toy)) return Verdict::refused;
    return toy.has('a') ? Verdict::mismatch : Verdict::match;
  };
  CHECK(summaries(search(subject, {.contract = {{"needs b", "here", "", lacks_b}}})) == Lines{"mismatch [a] 1"});
}

TEST_CASE("a silent fault beside a crash is found, though steering keeps draws away from both") {
  const Result result = search([](const Toy& toy, Patience /*patience*/) {
    return !toy.has('a') ? Verdict::match : toy.size == 1 ? Verdict::mismatch : Verdict::crash;
  });
  CHECK(summaries(result) == Lines{"crash [a] 2", "mismatch [a] 1"});
}

TEST_CASE("a condition holds if each of its terms does") {
  const std::vector<std::string> features{"float16", "stage=2"};
  CHECK(holds({"float16", "stage=1|stage=2", "!adam|adamw"}, features));
  CHECK(holds({}, features));
  CHECK_FALSE(holds({"float16", "stage"}, features));
  CHECK_FALSE(holds({"!adam|float16"}, features));
}

TEST_CASE("a trigger is found even if its failure spoils the ranks for the repairs") {
  bool spoiled = false;
  const auto execute = [&](const Toy& toy, Patience /*patience*/, Ranks ranks) {
    const bool follows_failure = std::exchange(spoiled, toy.has('a')) && ranks == Ranks::reused;
    return Outcome{toy.size > 1 && (toy.has('a') || follows_failure) ? Verdict::mismatch : Verdict::match};
  };
  std::vector<Finding> none;
  const Contract<Toy> contract;
  const Trials<Toy> trials(execute, /*strict=*/false);
  const FoundSet<Toys> found(none, contract);
  Finding finding;
  Investigator<Toys>(trials, found, contract, 1, Device::cpu, /*leaks_state=*/true)
      .shrink({{2, "a"}, {Verdict::mismatch}}, never, finding);
  CHECK(finding.trigger == Trigger{"a"});
}
