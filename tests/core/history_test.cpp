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

TEST_CASE("a history whose time is up is run once and kept unshrunk, so that later suites keep their time") {
  const bool only_counts = GENERATE(true, false);
  int runs = 0;
  const Subject worn_out = remembering([&](const std::vector<Toy>& earlier, const Toy& /*toy*/) {
    ++runs;
    return earlier.size() >= 137 && (only_counts || earlier.front().has('b'));
  });
  const Suite suite = toy_suite();
  Result result;
  Search run{suite, trials_of(worn_out), result};
  Trial failure{suite.kinds[0].source->parse(Toy{900, "a"}), {Verdict::mismatch}};
  failure.outcome.earlier_cases.assign(200, suite.kinds[0].source->parse(Toy{1, "b"}));
  Triage(run, now() - 100).handle(failure);

  CHECK(runs < 220);
  const Finding& finding = result.findings.at(0);
  CHECK_FALSE(finding.shrunk);
  if (only_counts) {
    CHECK(finding.trigger == Trigger{"history"});
    CHECK(finding.history == history_of({900, "a"}, 200));
  } else {
    CHECK(finding.flaky());
    CHECK_THAT(finding.outcome.details.at(0), Catch::Matchers::ContainsSubstring("the time was too short"));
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
