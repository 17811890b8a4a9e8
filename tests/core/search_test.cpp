#include <catch2/matchers/catch_matchers_string.hpp>
#include <stridecheck/search/condition.hpp>
#include <stridecheck/search/rapidcheck_generator.hpp>
#include <stridecheck/search/saved_failures.hpp>
#include <stridecheck/search/untriaged.hpp>

#include "toy_search.hpp"

using namespace toys;
using Catch::Matchers::ContainsSubstring;

TEST_CASE("a draw depends on the seed and its number, and on nothing drawn before") {
  const Suite suite = toy_suite();
  const auto draw = [&](std::uint64_t seed, std::uint64_t index) {
    return Drawer(suite, seed, {}).draw(index).drawn->json();
  };
  const Drawer used(suite, 5, {});
  for (std::uint64_t index = 20; index-- > 0;) CHECK(used.draw(index).drawn->json() == draw(5, index));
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
  const Result result = search(judging([](const Toy& toy) {
    if (!toy.has('a')) return Verdict::match;
    return toy.size > 700 ? Verdict::crash : Verdict::mismatch;
  }));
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
  Choices choices(3);
  const Result result =
      search(failing_if([&](const Toy& toy) { return toy.has('c') && choices.percent(10); }), {.cases = 2000});
  REQUIRE(summaries(result) == Lines{"mismatch [c] 1"});
  CHECK(result.findings[0].flaky());
  CHECK(result.findings[0].recurrences > 0);
  CHECK(result.findings[0].recurrences < result.findings[0].reruns / 4);
}

TEST_CASE("a race that bad timing makes certain is reported with that timing, and is not flaky") {
  Choices choices(3);
  const Result result =
      search(failing_if([&](const Toy& toy) { return toy.has('c') && (toy.has('e') || choices.percent(10)); }),
             {.cases = 2000});
  REQUIRE(summaries(result) == Lines{"mismatch [c, e] 1"});
  CHECK_FALSE(result.findings[0].flaky());
}

TEST_CASE("a stored case with late streams is tried again after a run that hides its race") {
  struct TimedToys : Toys {
    static std::vector<Feature<Toy>> features(const Toy& toy) {
      if (!toy.has('e')) return {};
      return {{"late_streams", [](Toy& edited) { std::erase(edited.letters, 'e'); }}};
    }
  };
  const Suite suite = suite_from(source_of<TimedToys>({}, {}));
  const auto is_found = [&](auto run_stored, const std::string& letters, int passing_runs) {
    const Subject subject = failing_if([&](const Toy& /*toy*/) { return passing_runs-- <= 0; });
    Result result{.target = {"toys", "toy", "none"}, .world = 1};
    Search run{.suite = suite, .trials = trials_of(subject), .result = result};
    StoredCase stored;
    stored.verdict = Verdict::mismatch;
    stored.content = Toy{1, letters};
    run_stored(run, stored);
    return !result.findings.empty() || !run.awaiting_triage.empty();
  };
  CHECK(is_found(replay, "e", 9));
  CHECK(is_found(retry_saved_failure, "e", 9));
  CHECK(is_found(check_known_entry, "e", 9));
  CHECK_FALSE(is_found(replay, "e", 10));
  CHECK_FALSE(is_found(replay, "", 1));
}

TEST_CASE("a slow case is no hang, and shrinking does not trade a hang for a slow case") {
  const auto slow = [](const Toy& /*toy*/, Patience patience, Ranks /*ranks*/) {
    return Outcome{patience == Patience::patient ? Verdict::match : Verdict::hang};
  };
  CHECK(search(slow).passed());
  const auto stuck_if_large = [&](const Toy& toy, Patience patience, Ranks ranks) {
    return toy.size > 500 ? Outcome{Verdict::hang} : slow(toy, patience, ranks);
  };
  const Result result = search(stuck_if_large, {.cases = 20});
  REQUIRE_FALSE(result.findings.empty());
  for (const Finding& finding : result.findings) CHECK(finding.elements > 500);
}

TEST_CASE("excluded inputs are a few percent of the draws, and findings only when strict") {
  const auto excluded = [](const Toy& toy) { return toy.size > 100; };
  const Contract<Toy> contract{{"too big", "here", "big", excluded}};
  const Result result = search(failing_if(excluded, Verdict::refused), {.cases = 1000, .suite = toy_suite(contract)});
  CHECK(result.count(Verdict::refused) > 10);
  CHECK(result.count(Verdict::refused) < 100);
  CHECK(result.passed());
  CHECK(summaries(search(failing_if(excluded, Verdict::refused), {.suite = toy_suite(contract), .strict = true})) ==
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
  const Suite suite = toy_suite();
  Search run{suite, trials_of(execute), result};
  CHECK_THROWS_AS(explore(run, Drawer(suite, 1, {}), {}), Interrupted);
  list_untriaged(run);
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
    return judging([=](const Toy& toy) {
      if (!toy.has('a')) return Verdict::mismatch;
      return toy.size > 500 ? on_large_a : Verdict::error;
    });
  };
  const Result result = search(with(Verdict::crash), {.known = accepted(search(with(Verdict::error)))});
  CHECK(summaries(result).contains("crash [a] 501"));
}

TEST_CASE("a failure that leaves the ranks out of step is not blamed on the cases after it") {
  bool out_of_step = false;
  const auto execute = [&](const Toy& toy, Patience /*patience*/, Ranks ranks) {
    out_of_step = toy.has('a') || (out_of_step && ranks == Ranks::any);
    return Outcome{out_of_step ? Verdict::mismatch : Verdict::match};
  };
  CHECK(summaries(search(execute)) == Lines{"mismatch [a] 1"});
}

TEST_CASE("a repair that is only refused is no cure") {
  const auto lacks_b = [](const Toy& toy) { return !toy.has('b'); };
  const auto verdict = [&](const Toy& toy) {
    if (lacks_b(toy)) return Verdict::refused;
    return toy.has('a') ? Verdict::mismatch : Verdict::match;
  };
  CHECK(summaries(search(judging(verdict), {.suite = toy_suite({{"needs b", "here", "", lacks_b}})})) ==
        Lines{"mismatch [a] 1"});
}

TEST_CASE("a silent fault beside a crash is found, though steering keeps draws away from both") {
  const Result result = search(judging([](const Toy& toy) {
    if (!toy.has('a')) return Verdict::match;
    return toy.size == 1 ? Verdict::mismatch : Verdict::crash;
  }));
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
    const bool follows_failure = std::exchange(spoiled, toy.has('a')) && ranks == Ranks::any;
    return Outcome{toy.size > 1 && (toy.has('a') || follows_failure) ? Verdict::mismatch : Verdict::match};
  };
  const Suite suite = toy_suite();
  Result result;
  Search run{suite, trials_of(execute), result, /*leaks_state=*/true};
  const Trial failure{suite.kinds[0].source->parse(Toy{2, "a"}), {Verdict::mismatch}};
  CHECK(Investigator(run, failure, never).conclude().finding.trigger == Trigger{"a"});
}

TEST_CASE("a name in a condition must be a feature") {
  const std::vector<std::string> features{"float16", "stage=1", "bucket="};
  CHECK_NOTHROW(require_known_features({"!float16|stage=1", "bucket=7"}, features, "needs"));
  CHECK_THROWS_WITH(require_known_features({"stage=1|flaot16"}, features, "needs"),
                    ContainsSubstring("in needs") && ContainsSubstring("did you mean \"float16\""));
  CHECK_THROWS_AS(require_known_features({"stage=2"}, features, "needs"), Error);
  CHECK_THROWS_AS(require_known_features({"float16|"}, features, "needs"), Error);
}

namespace {

Outcome raising(const std::string& signature) { return {.verdict = Verdict::error, .signature = signature}; }

/// One trigger has two faults, and the larger cases show the second.
Outcome two_errors(const Toy& toy) {
  if (!toy.has('a')) return {};
  return raising(toy.size > 500 ? "KeyError at b.py:9 in g" : "ValueError at a.py:3 in f");
}

Subject raising_on_a(const std::string& signature) {
  return giving([=](const Toy& toy) { return toy.has('a') ? raising(signature) : Outcome{}; });
}

struct RapidCheckToys : ToysWithoutShrink {
  static rc::Gen<Toy> generate(const DrawRequest& /*request*/) {
    const auto letters = rc::gen::container<std::string>(4, rc::gen::elementOf(std::string("xa")));
    return rc::gen::apply(
        [](std::int64_t size, const std::string& drawn) { return Toy{size, contains(drawn, 'a') ? "a" : ""}; },
        rc::gen::inRange<std::int64_t>(1, 1001), letters);
  }
};

}  // namespace

TEST_CASE("errors from two places are two findings, and shrinking does not slide from one to the other") {
  CHECK(summaries(search(giving(two_errors))) ==
        Lines{"error [a] 1 ValueError at a.py:3 in f", "error [a] 501 KeyError at b.py:9 in g"});
}

TEST_CASE("a known entry excuses only its own signature, on whichever line") {
  const KnownList known = accepted(search(raising_on_a("ValueError at a.py:3 in f")));
  CHECK(known.at(0).signature == "ValueError at a.py:3 in f");
  CHECK(search(raising_on_a("ValueError at a.py:40 in f"), {.known = known}).passed());
  CHECK_FALSE(search(raising_on_a("ValueError at a.py:3 in h"), {.known = known}).passed());
  CHECK(summaries(search(giving(two_errors), {.known = known})) ==
        Lines{"known error [a] 1 ValueError at a.py:3 in f", "error [a] 501 KeyError at b.py:9 in g"});
}

TEST_CASE("a known entry without a signature excuses any") {
  KnownList known = accepted(search(raising_on_a("ValueError at a.py:3 in f")));
  known.at(0).signature.clear();
  CHECK(summaries(search(giving(two_errors), {.known = known})) ==
        Lines{"known error [a] 1 ValueError at a.py:3 in f"});
}

TEST_CASE("a known entry holds whichever of two failing ranks is first") {
  const auto racing = [](const std::string& first, const std::string& second) {
    Outcome both = raising(first);
    both.other_signatures = {second};
    return giving([=](const Toy& toy) { return toy.has('a') ? both : Outcome{}; });
  };
  const KnownList known = accepted(search(racing("E at a.py:1 in root", "E at a.py:7 in others")));
  CHECK(search(racing("E at a.py:7 in others", "E at a.py:1 in root"), {.known = known}).passed());
  CHECK_FALSE(search(raising_on_a("E at a.py:7 in others"), {.known = known}).passed());
}

TEST_CASE("choices that are huge leave room to shrink the later ones") {
  ChoiceList recorded(30, ~std::uint64_t{0});
  recorded.push_back(5);
  const auto lists = plainer_choices(recorded);
  CHECK(std::ranges::any_of(lists, [](const ChoiceList& list) { return list.back() == 4; }));
  CHECK(std::ranges::any_of(lists, [](const ChoiceList& list) { return list.size() == 30; }));
}

TEST_CASE("a crash that strikes in another place each time is one finding, and is shrunk") {
  int runs = 0;
  const Result result = search(giving([&](const Toy& toy) {
    return toy.has('a') ? Outcome{.verdict = Verdict::crash, .signature = cat("SIGSEGV at lib", ++runs)} : Outcome{};
  }));
  REQUIRE(result.findings.size() == 1);
  CHECK(result.findings[0].elements == 1);
  CHECK(accepted(result).at(0).signature.empty());
}

TEST_CASE("a finding counts the steps of each shrink pass by its name") {
  const Result result = search(failing_if([](const Toy& toy) { return toy.has('a'); }));
  CHECK(result.findings.at(0).shrink_steps.at("smaller size") > 0);
}

TEST_CASE("a property with no shrink gets one from its choices, or from its RapidCheck generator") {
  const Subject subject = failing_if([](const Toy& toy) { return toy.has('a') && toy.size >= 137; });
  const Suite from_choices = suite_from(source_of<ToysWithoutShrink>({}, {}));
  const Suite from_generator =
      suite_from(std::make_shared<TypedSource<RapidCheckToys, RapidCheckGenerator<RapidCheckToys>>>());
  for (const Suite& suite : {from_choices, from_generator}) {
    const Result result = search(subject, {.suite = suite});
    CHECK(summaries(result) == Lines{"mismatch [a] 137"});
    CHECK(result.findings.at(0).shrink_steps.contains("generator"));
  }
}

TEST_CASE("replayed choices give the same draw, and the plainest one past their end") {
  Choices choices(7);
  const Json drawn = Toys::draw(choices, {});
  Choices again = Choices::replaying(choices.recorded());
  CHECK(Json(Toys::draw(again, {})) == drawn);
  CHECK(Json(Toys::draw(again, {})) == Json(Toy{1, ""}));
}

TEST_CASE("shards make each draw once, and each starts with every operation") {
  for (int shards = 1; shards <= 16; ++shards) {
    for (std::int64_t operations = 1; operations <= 13; ++operations) {
      CAPTURE(shards, operations);
      const std::int64_t turns = 3 * operations;
      std::set<std::int64_t> draws;
      for (int index = 0; index < shards; ++index) {
        std::set<std::int64_t> first_operations;
        for (std::int64_t turn = 0; turn < turns; ++turn) {
          const std::int64_t draw = draw_number({index, shards}, turn, operations);
          draws.insert(draw);
          if (turn < operations) first_operations.insert(draw % operations);
        }
        REQUIRE(std::ssize(first_operations) == operations);
      }
      REQUIRE(std::ssize(draws) == shards * turns);
      REQUIRE(*draws.rbegin() == shards * turns - 1);
    }
  }
}
