// Faults that need earlier cases in the same ranks.

#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "toy_search.hpp"

using namespace toys;

namespace {

/// Stands for ranks whose toy fails or not by the toys that they have run before it.
Subject remembering(const std::function<bool(const std::vector<Toy>& earlier, const Toy&)>& fails) {
  const auto earlier = std::make_shared<std::vector<Toy>>();
  const auto has_failed = std::make_shared<bool>();
  return [=](const Toy& toy, Patience /*patience*/, Ranks wanted) {
    if (wanted == Ranks::fresh || (wanted > Ranks::any && *has_failed)) {
      earlier->clear();
      *has_failed = false;
    }
    Outcome outcome{.verdict = fails(*earlier, toy) ? Verdict::mismatch : Verdict::match,
                    .in_fresh_ranks = earlier->empty(),
                    .follows_failure = *has_failed};
    if (outcome.verdict == Verdict::mismatch && !*has_failed) {
      const Suite suite = toy_suite();
      for (const Toy& each : *earlier) outcome.earlier_cases.push_back(suite.kinds[0].source->parse(each));
    }
    *has_failed = *has_failed || outcome.verdict == Verdict::mismatch;
    earlier->push_back(toy);
    return outcome;
  };
}

Json history_of(const Toy& toy, int times) { return Json::array({{{"case", toy}, {"times", times}}}); }

}  // namespace

TEST_CASE("a fault that counts calls gets the failing case as its history, as often as it takes") {
  const Subject worn_out = remembering([](const auto& earlier, const Toy& /*toy*/) { return earlier.size() >= 137; });
  const Result result = search(worn_out, {.are_ranks_dear = GENERATE(false, true)});
  CHECK(summaries(result) == Lines{"mismatch [history] 1"});
  CHECK(result.findings.at(0).history == history_of({1, ""}, 137));
  CHECK(result.count(Verdict::mismatch) == 2);
  CHECK(result.findings.at(0).occurrences == 2);
  CHECK(summaries(search(worn_out, {.known = accepted(result)})) == Lines{"known mismatch [history] 1"});
}

TEST_CASE("a history keeps only the earlier cases that matter, and makes them plain") {
  const Result result = search(remembering([](const std::vector<Toy>& earlier, const Toy& toy) {
    const auto spoils = [](const Toy& each) { return each.has('a') && !each.has('b'); };
    return toy.has('b') && std::ranges::count_if(earlier, spoils) >= 5;
  }));
  CHECK(summaries(result) == Lines{"mismatch [b, history] 1"});
  CHECK(result.findings.at(0).history == history_of({1, "a"}, 5));
}

TEST_CASE("a history is run only once if it shows nothing or its time is up, so that later suites keep their time") {
  int runs = 0;
  const auto triaged = [&](std::size_t needed, std::size_t length, double until) {
    const Subject worn_out = remembering([&](const std::vector<Toy>& earlier, const Toy& /*toy*/) {
      ++runs;
      return earlier.size() >= needed;
    });
    const Suite suite = toy_suite();
    Result result;
    Search run{.suite = suite, .trials = trials_of(worn_out), .result = result, .leaks_state = true};
    Trial failure{suite.kinds[0].source->parse(Toy{900, "a"}), {Verdict::mismatch}};
    failure.outcome.earlier_cases.assign(length, suite.kinds[0].source->parse(Toy{1, "b"}));
    Triage(run, until).handle(failure);
    return result.findings.at(0);
  };
  const double long_past = now() - 100;

  SECTION("a history that is found too late is kept whole") {
    const Finding finding = triaged(137, 200, long_past);
    CHECK(runs < 220);
    CHECK_FALSE(finding.shrunk);
    CHECK(finding.trigger == Trigger{"history"});
    CHECK(finding.history.size() == 200);
  }
  SECTION("the finding tells of one that is too long for a file") {
    const Finding finding = triaged(137, 2000, long_past);
    CHECK(runs < 2020);
    CHECK_THAT(finding.outcome.details.at(0), Catch::Matchers::ContainsSubstring("comes back after the 2000 cases"));
  }
  SECTION("the failing case is not repeated in place of a history that shows nothing") {
    CHECK(triaged(100'000, 200, never).flaky());
    CHECK(runs < 300);
  }
}

TEST_CASE("a failure that nothing brings back is a flaky finding, and no match") {
  int calls = 0;
  const Subject once = remembering([&](const auto& /*earlier*/, const Toy& /*toy*/) { return ++calls == 20; });
  const Result result = search(once, {.are_ranks_dear = GENERATE(false, true)});
  REQUIRE(result.findings.size() == 1);
  CHECK(result.findings[0].flaky());
  CHECK(result.count(Verdict::mismatch) == 1);
  CHECK_FALSE(result.passed());
}

TEST_CASE("where ranks are dear, the same faults are found with far fewer groups") {
  const auto groups_started = [](bool are_ranks_dear) {
    int groups = 0;
    const Subject subject = remembering([&](const auto& earlier, const Toy& toy) {
      if (earlier.empty()) ++groups;
      return toy.has('a') || toy.has('b') || (toy.has('c') && toy.size >= 137);
    });
    const Result result = search(subject, {.cases = 12, .are_ranks_dear = are_ranks_dear});
    CHECK(summaries(result) == Lines{"mismatch [a] 1", "mismatch [b] 1", "mismatch [c] 137"});
    return groups;
  };
  CHECK(3 * groups_started(true) <= 2 * groups_started(false));
}

TEST_CASE("where ranks are dear, what only an earlier failure causes is no finding") {
  const Subject subject = remembering([](const std::vector<Toy>& earlier, const Toy& toy) {
    const bool is_spoiled = std::ranges::any_of(earlier, [](const Toy& each) { return each.has('a'); });
    return toy.has('a') || (is_spoiled && toy.has('b'));
  });
  const Result result = search(subject, {.are_ranks_dear = true});
  CHECK(summaries(result) == Lines{"mismatch [a] 1"});
  CHECK(result.unconfirmed > 0);
}

TEST_CASE("a history that is wrong in a file is refused with its place") {
  StoredCase stored;
  stored.content = Toy{1, ""};
  stored.history = history_of({1, ""}, 0);
  CHECK_THROWS_WITH(toy_suite().read(stored), Catch::Matchers::ContainsSubstring("history[0].times"));
}
