// How a search spends its runs: on several jobs, on a cheaper device, on variants, and when its time ends.

#include <stridecheck/run/time_plan.hpp>
#include <stridecheck/search/untriaged.hpp>

#include "toy_search.hpp"

namespace effort_test {

using namespace toys;

bool has_two_faults(const Toy& toy) { return toy.has('a') || (toy.has('b') && toy.has('c') && toy.size >= 137); }

/// Counts the runs of a subject, and how many of them were under way at once.
struct Meter {
  int runs = 0;
  int running = 0;
  int most_running = 0;

  Subject around(const Subject& subject, double seconds_of_a_run = 0) {
    return [this, subject, seconds_of_a_run](const Toy& toy, Patience patience, Ranks ranks) {
      ++runs;
      most_running = std::max(most_running, ++running);
      if (seconds_of_a_run > 0) Baton::wait(seconds_of_a_run);
      --running;
      throw_if_told_to_stop();
      return subject(toy, patience, ranks);
    };
  }
};

TEST_CASE("four jobs make the findings of one, with at most four cases running") {
  Meter meter;
  const Result result = search(meter.around(failing_if(has_two_faults), 0.001), {.jobs = 4});
  CHECK(summaries(result) == summaries(search(failing_if(has_two_faults))));
  CHECK(result.cases() == 400);
  CHECK(meter.most_running == 4);
}

TEST_CASE("an error in one job ends the others, and is the one that is thrown") {
  Meter meter;
  const Subject breaks = giving([&](const Toy& /*toy*/) {
    if (meter.runs == 20) throw Error("the reference failed");
    return Outcome{};
  });
  CHECK_THROWS_AS(search(meter.around(breaks, 0.001), {.cases = 100'000, .jobs = 4}), Error);
  CHECK(meter.runs < 40);
}

/// A toy on one of three equal code paths, which are the letters x, y and z.
struct ToysOnPaths : Toys {
  static Toy draw(Choices& choices, const DrawRequest& request) {
    Toy toy = Toys::draw(choices, request);
    toy.letters += static_cast<char>('x' + choices.between(0, 2));
    return toy;
  }

  static std::vector<Feature<Toy>> features(const Toy& toy) {
    std::vector<Feature<Toy>> all = Toys::features(toy);
    const auto move_on = [path = toy.letters.back()](int steps) {
      return [=](Toy& edited) { edited.letters.back() = static_cast<char>('x' + (path - 'x' + steps) % 3); };
    };
    all.back().repair = move_on(1);
    all.back().other_repairs = {move_on(2)};
    return all;
  }
};

TEST_CASE("a fault on a second code path is a variant that is not shrunk again, and hides no other fault there") {
  const Subject subject = failing_if([](const Toy& toy) {
    return (toy.has('a') && !toy.has('z') && toy.size >= 137) || (toy.has('d') && toy.has('y'));
  });
  const Result result = search(subject, {.suite = suite_from(source_of<ToysOnPaths>({}, {}))});
  CHECK(summaries(result) == Lines{"mismatch [a, x] 137", "mismatch [a, y] 137", "mismatch [d, y] 1"});
  const auto is_unshrunk_variant = [](const Finding& finding) {
    return core_of(finding) == Trigger{"a"} && finding.shrink_steps.empty();
  };
  CHECK(std::ranges::count_if(result.findings, is_unshrunk_variant) == 1);
}

TEST_CASE("a trigger is more than its code path, though each repair uncovers another fault") {
  const Subject subject = judging([](const Toy& toy) {
    if (!toy.has('x')) return Verdict::match;
    return toy.has('a') ? Verdict::crash : Verdict::error;
  });
  const Suite suite = suite_from(source_of<ToysOnPaths>({}, {}));
  const Trials trials = trials_of(subject);
  CHECK(find_trigger({trials, {Verdict::crash}, 1}, *suite.kinds[0].source->parse(Toy{1, "ax"})) == Trigger{"a", "x"});
}

TEST_CASE("a fault whose trigger is a code path alone keeps no draw off that path") {
  const Subject subject = judging([](const Toy& toy) {
    if (toy.has('x') && toy.size < 300) return Verdict::error;
    return toy.has('x') && toy.has('a') && toy.has('b') && toy.size > 600 ? Verdict::mismatch : Verdict::match;
  });
  const Result result = search(subject, {.suite = suite_from(source_of<ToysOnPaths>({}, {}))});
  CHECK(summaries(result) == Lines{"error [x] 1", "mismatch [a, b, x] 601"});
  CHECK(result.findings.at(0).occurrences == result.count(Verdict::error));
}

TEST_CASE("a steady failure is not shrunk into a race that has its symptom") {
  Choices choices(3);
  const Subject subject = failing_if(
      [&](const Toy& toy) { return (toy.has('a') && toy.size >= 137) || (toy.size < 137 && choices.percent(15)); });
  const Suite suite = toy_suite();
  Result result;
  Search run{suite, trials_of(subject), result};
  const Trial failure{suite.kinds[0].source->parse(Toy{900, "ab"}), {Verdict::mismatch}};
  const Finding finding = Investigator(run, failure, never).conclude().finding;
  CHECK(finding.elements == 137);
  CHECK_FALSE(finding.flaky());
}

TEST_CASE("a case whose time is long past gets no more runs than those that show it to be steady") {
  Meter meter;
  const Suite suite = toy_suite();
  Result result;
  Search run{suite, trials_of(meter.around(failing_if([](const Toy& toy) { return toy.has('a'); }))), result};
  result.findings.push_back({.operation = "toys", .trigger = {"b"}});
  const Trial failure{suite.kinds[0].source->parse(Toy{900, "abcd"}), {Verdict::mismatch}};
  CHECK_FALSE(Investigator(run, failure, now() - 100).conclude().finding.shrunk);
  CHECK(meter.runs == 3);
}

TEST_CASE("a run that shrinking has made is not made again for the trigger") {
  std::map<std::string, int> runs;
  search(failing_if([&](const Toy& toy) {
    ++runs[compact_text(toy)];
    return toy.has('a');
  }));
  CHECK(runs.at(compact_text(Toy{1, ""})) == 1);
}

TEST_CASE("a failure is shrunk on the cheaper device only if that shows it, and must then fail on its own") {
  const auto runs_with = [](const std::function<bool(const Toy&)>& fails_where_cheap) {
    Meter meter;
    const Subject dear = meter.around(failing_if([](const Toy& toy) { return toy.has('a') && toy.size >= 137; }));
    const Result result = search(dear, {.cases = 10, .cheaper = failing_if(fails_where_cheap)});
    CHECK(summaries(result) == Lines{"mismatch [a] 137"});
    return meter.runs;
  };
  const int alone = runs_with([](const Toy& /*toy*/) { return false; });
  CHECK(runs_with([](const Toy& toy) { return toy.has('a') && toy.size >= 137; }) < alone - 10);
  CHECK(runs_with([](const Toy& toy) { return toy.has('a'); }) >= alone);
}

TEST_CASE("ranks that an error has broken do not spoil the trigger") {
  bool is_broken = false;
  const Subject subject = [&](const Toy& toy, Patience /*patience*/, Ranks ranks) {
    if (ranks > Ranks::any) is_broken = false;
    Outcome outcome{.follows_failure = is_broken, .follows_error = is_broken};
    if (toy.has('a') || is_broken) outcome.verdict = Verdict::error;
    if (outcome.verdict == Verdict::error) outcome.signature = toy.has('a') ? "ValueError" : "left over";
    is_broken = is_broken || toy.has('a');
    return outcome;
  };
  CHECK(summaries(search(subject)) == Lines{"error [a] 1 ValueError"});
}

TEST_CASE("ranks that seem parted and then meet are no hang, and a real one gets the full deadline once") {
  int full_waits = 0;
  const auto parted = [&](bool meets_in_the_end) -> Subject {
    return [&, meets_in_the_end](const Toy& toy, Patience patience, Ranks /*ranks*/) {
      if (patience == Patience::full) ++full_waits;
      const bool hangs = toy.has('a') && !toy.has('z') && (!meets_in_the_end || patience != Patience::full);
      return hangs ? Outcome{.verdict = Verdict::hang, .where = "rank 0's 1st collective"} : Outcome{};
    };
  };
  const Setup on_paths{.cases = 50, .suite = suite_from(source_of<ToysOnPaths>({}, {}))};
  CHECK(summaries(search(parted(false), on_paths)) == Lines{"hang [a, x] 1", "hang [a, y] 1"});
  CHECK(full_waits == 1);
  CHECK(search(parted(true), on_paths).findings.empty());
}

TEST_CASE("a known entry that there was no time for is replayed once a failure needs it") {
  const Subject subject = failing_if([](const Toy& toy) { return toy.has('a') || toy.has('b'); });
  const Suite suite = toy_suite();
  Result result;
  Search run{suite, trials_of(subject), result};
  for (const StoredCase& entry : accepted(search(subject))) run.known.push_back({entry, "toys"});
  Trial failure{suite.kinds[0].source->parse(Toy{50, "bc"}), {Verdict::mismatch}};
  CHECK(find_explanation(run, failure, 0));
  CHECK(summaries(result) == Lines{"known mismatch [b] 1"});
}

TEST_CASE("a failure that the end of the run cuts off is listed as small as it has become") {
  int runs = 0;
  std::int64_t smallest = 0;
  const Subject subject = failing_if([&](const Toy& toy) {
    if (++runs > 6) throw OutOfTime{};
    if (toy.size >= 20) smallest = toy.size;
    return toy.size >= 20;
  });
  const Suite suite = toy_suite();
  Result result;
  Search run{suite, trials_of(subject), result};
  const Drawer drawer(suite, 1, {});
  CHECK_THROWS_AS(explore(run, drawer, {}), OutOfTime);
  list_untriaged(run);
  REQUIRE(result.findings.size() == 1);
  CHECK(is_untriaged(result.findings[0]));
  CHECK(result.findings[0].elements == smallest);
  CHECK(smallest < drawer.draw(0).drawn->elements());
}

TEST_CASE("the time that ranks on a GPU take to end comes out of the grace alone") {
  CHECK(cut_off_on(Device::cpu, 45, 48.5) == 48.5);
  CHECK(cut_off_on(Device::cuda, 45, 48.5) == 46);
  CHECK(cut_off_on(Device::cuda, 45, 46) == 45);
  CHECK(cut_off_on(Device::cuda, 45, 44) == 44);
}

TEST_CASE("a doubtful failure waits for triage only in a run that has failed, and is never listed unconfirmed") {
  const Subject subject = [](const Toy& /*toy*/, Patience /*patience*/, Ranks ranks) {
    return ranks == Ranks::clean ? Outcome{} : Outcome{.verdict = Verdict::mismatch, .follows_failure = true};
  };
  const Suite suite = toy_suite();
  const CasePtr drawn = suite.kinds[0].source->parse(Toy{1, "a"});
  Result result;
  Search run{.suite = suite, .trials = trials_of(subject), .result = result, .are_ranks_dear = true};
  CHECK(try_drawn_case(run, drawn, 0) == Verdict::match);
  run.has_earlier_suite_failed = true;
  CHECK(try_drawn_case(run, drawn, 0) == Verdict::mismatch);
  CHECK(run.awaiting_triage.size() == 1);
  list_untriaged(run);
  CHECK(result.findings.empty());
}

/// Twenty letters, each in one toy of twenty.
struct RareToys : Toys {
  static Toy draw(Choices& choices, const DrawRequest& /*request*/) {
    Toy toy{1, ""};
    for (char letter = 'a'; letter < 'u'; ++letter) toy.letters.append(choices.percent(5) ? 1 : 0, letter);
    return toy;
  }
};

TEST_CASE("draws that lean toward open pairs cover more of them") {
  const Suite suite = suite_from(source_of<RareToys>({}, {}));
  const Drawer drawer(suite, 1, {});
  const auto pairs_covered = [&](bool leans) {
    PairCoverage coverage;
    std::set<std::string> pairs;
    for (std::uint64_t index = 0; index < 150; ++index) {
      const CasePtr drawn = (leans ? coverage.choose(drawer, index) : drawer.draw(index)).drawn;
      coverage.note_match(*drawn);
      for (const std::string& one : drawn->feature_names()) {
        for (const std::string& other : drawn->feature_names()) pairs.insert(one + other);
      }
    }
    return pairs.size();
  };
  CHECK(pairs_covered(true) > 2 * pairs_covered(false));
}

struct CostlyToys : RareToys {
  static Toy draw(Choices& choices, const DrawRequest& request) {
    return {choices.between(1, 1000), RareToys::draw(choices, request).letters};
  }

  static double relative_effort(const Toy& toy) { return static_cast<double>(toy.size); }
};

TEST_CASE("draws lean toward cheap cases, and not toward a feature that never matches") {
  const Suite suite = suite_from(source_of<CostlyToys>({}, {}));
  const Drawer drawer(suite, 1, {});
  PairCoverage coverage;
  std::array<std::int64_t, 2> sizes{};
  std::array<int, 2> with_a{};
  for (std::uint64_t index = 0; index < 200; ++index) {
    const std::array both{drawer.draw(index).drawn, coverage.choose(drawer, index).drawn};
    if (!both[1]->as<Toy>().has('a')) coverage.note_match(*both[1]);
    for (std::size_t leans = 0; leans < 2; ++leans) {
      // Later there is little left to lean toward.
      if (index < 40) sizes.at(leans) += both.at(leans)->elements();
      with_a.at(leans) += both.at(leans)->as<Toy>().has('a') ? 1 : 0;
    }
  }
  CHECK(5 * sizes[1] < 4 * sizes[0]);
  CHECK(with_a[1] <= with_a[0] + 3);
}

}  // namespace effort_test
