#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <csignal>
#include <fstream>
#include <iostream>
#include <set>
#include <stridecheck/catch2.hpp>
#include <stridecheck/ranks/control_link.hpp>
#include <stridecheck/ranks/rank_pool.hpp>
#include <stridecheck/run/blame.hpp>
#include <stridecheck/run/cpu_stand_in.hpp>
#include <stridecheck/run/rank_executor.hpp>
#include <stridecheck/support/choices.hpp>

#include "scratch_folder.hpp"
#include "toy_search.hpp"

using namespace stridecheck;
using namespace stridecheck::detail;
using Catch::Matchers::ContainsSubstring;
using State = RankReport::State;

namespace {

/// Does what the request says. Only the last rank misbehaves, and its peers then wait for ever.
class Puppet : public Worker {
 public:
  explicit Puppet(const RankContext& context) : context_(context) {}

  std::string run(std::string_view request) override {
    if (request == "pid") return std::to_string(::getpid());
    if (request == "large") return std::string(std::size_t{8} << 20, static_cast<char>('a' + context_.index));
    if (request == "count") return count();
    if (request == "orphan") return start_orphan();
    if (request == "observe" && !is_wedged_) return encode(HostObservation{});
    if (request == "wedge") is_wedged_ = true;
    if (request == "all throw" || request == "wedge") throw std::runtime_error("no luck anywhere");
    if (request == "throw out of step") throw_out_of_step();
    if (request == "wait") std::this_thread::sleep_for(std::chrono::hours(1));
    if (is_last()) misbehave(request);
    for (;;) ::pause();
  }

  std::int64_t progress() override { return is_last() ? 0 : 1; }

 private:
  [[nodiscard]] bool is_last() const { return context_.index == context_.world - 1; }

  [[nodiscard]] std::string count() const {
    const auto sum = context_.link->write(ControlLink::Write::add, "count", {'1'}).value_or(ControlLink::Value{});
    return {sum.begin(), sum.end()};
  }

  void throw_out_of_step() const {
    if (is_last()) CollectiveLog::instance().add({.group = "all", .members = {0, 1}, .number = 1});
    throw std::runtime_error("no luck anywhere");
  }

  static std::string start_orphan() {
    const pid_t child = ::fork();
    if (child != 0) return std::to_string(child);
    ::setsid();
    for (;;) ::pause();
  }

  static void misbehave(std::string_view how) {
    std::cout << std::string(100'000, '.') << "\nabout to " << how << '\n';
    if (how == "throw") throw std::runtime_error("no such luck");
    if (how == "exit") std::exit(0);
    if (how == "abort") std::abort();
    if (how == "segfault") static_cast<void>(std::raise(SIGSEGV));
    if (how == "kill") static_cast<void>(std::raise(SIGKILL));
    if (how == "stop") static_cast<void>(std::raise(SIGSTOP));
    for (int descriptor = 3; how == "scribble" && descriptor < 64; ++descriptor)
      ::send(descriptor, std::string(64, '\xFF').data(), 64, MSG_NOSIGNAL);
  }

  RankContext context_;
  bool is_wedged_ = false;
};

struct NeverStarts : Puppet {
  explicit NeverStarts(const RankContext& context) : Puppet(context) { throw std::runtime_error("no licence"); }
};

/// The first three groups are stopped or killed before they are ready.
struct StartsLate : Puppet {
  explicit StartsLate(const RankContext& context) : Puppet(context) {
    std::error_code ignored;
    for (const int turn : {0, 1, 2}) {
      if (context.index == 0 && std::filesystem::create_directory(cat(variable("TURNS"), '/', turn), ignored))
        static_cast<void>(std::raise(turn == 1 ? SIGKILL : SIGSTOP));
    }
  }
};

std::ptrdiff_t open_descriptors(const std::string& pid) {
  return std::distance(std::filesystem::directory_iterator("/proc/" + pid + "/fd"), {});
}

std::string parent_of(const std::string& pid) {
  std::ifstream stat("/proc/" + pid + "/stat");
  std::string word;
  stat >> word >> word >> word >> word;
  return word;
}

template <class Made>
std::unique_ptr<Worker> make(const RankContext& context) {
  return std::make_unique<Made>(context);
}

RankPool puppets() { return {Registered<make<Puppet>>::id, Device::cpu}; }

/// It sends the puppets one request, and takes whatever they observe for a match.
struct Asks : Oracle {
  explicit Asks(std::string what) : words(std::move(what)) {}

  [[nodiscard]] std::string request(const AnyCase& /*drawn*/, const Setting& /*setting*/) const override {
    return words;
  }

  [[nodiscard]] Comparer run_reference(const AnyCase& /*drawn*/, const Setting& /*setting*/) const override {
    return [](const HostObservations& /*seen*/) { return Outcome{Verdict::match}; };
  }

  std::string words;
};

RankReport threw(const std::string& text, int order) { return {State::threw, text, "", "", order, {}}; }

}  // namespace

TEST_CASE("ranks are processes that live from case to case, until fresh ones are asked for") {
  RankPool pool = puppets();
  const auto first = pool.run(2, "pid");
  CHECK(first[0].payload != first[1].payload);
  CHECK(first[0].payload != std::to_string(::getpid()));
  CHECK(pool.run(2, "pid")[0].payload == first[0].payload);
  CHECK(pool.run(2, "pid", {}, Ranks::fresh)[0].payload != first[0].payload);
}

TEST_CASE("several cases are in flight at once, each on ranks of its own") {
  RankPool pool = puppets();
  Lease stuck = pool.lease(2);
  stuck.start("wait");
  Lease first = pool.lease(2);
  Lease second = pool.lease(2);
  first.start("pid");
  second.start("pid");
  const std::string later = second.finish()[0].payload;
  const std::string earlier = first.finish()[0].payload;
  CHECK(std::stoi(earlier) != std::stoi(later));
  CHECK(stuck.finish({.deadline = 0.05})[0].busy());
}

TEST_CASE("a lease knows whether its ranks are clean") {
  RankPool pool = puppets();
  const auto pid_after = [&](void (Lease::*mark)(), Ranks wanted) {
    std::string before;
    {
      Lease ranks = pool.lease(2);
      ranks.start("pid");
      before = ranks.finish()[0].payload;
      (ranks.*mark)();
    }
    return pool.run(2, "pid", {}, wanted)[0].payload == before ? "same" : "other";
  };
  CHECK(pool.lease(2).was_fresh());
  CHECK(pid_after(&Lease::mark_failed, Ranks::any) == std::string("same"));
  CHECK(pid_after(&Lease::mark_failed, Ranks::clean) == std::string("other"));
  CHECK(pid_after(&Lease::mark_damaged, Ranks::any) == std::string("other"));
  CHECK_FALSE(pool.lease(2).was_fresh());
}

TEST_CASE("a lasting group outlives the others, until a case fails in it") {
  RankPool pool = puppets();
  const auto pid = [&](int world, Ranks wanted) { return pool.run(world, "pid", {}, wanted)[0].payload; };
  const std::string lasting = pid(2, Ranks::lasting);
  CHECK(pid(2, Ranks::fresh) != lasting);
  CHECK(pid(2, Ranks::any) != lasting);
  CHECK(pid(1, Ranks::clean) != pid(3, Ranks::clean));
  CHECK(pid(2, Ranks::lasting) == lasting);
  pool.lease(2, Ranks::lasting).mark_failed();
  CHECK(pid(2, Ranks::lasting) != lasting);
}

TEST_CASE("an error or a crash has its type and its place as a signature") {
  RankPool pool = puppets();
  CHECK(pool.run(2, "throw")[1].signature == "std::runtime_error saying \"no such luck\"");
  CHECK(pool.run(2, "kill")[1].signature == "SIGKILL");
  const std::string crash = pool.run(2, "segfault")[1].signature;
  CHECK(crash.starts_with("SIGSEGV at "));
  CHECK(pool.run(2, "segfault")[1].signature == crash);

  CHECK(
      exception_signature("c10::Error", "bad size 7\nException raised from narrow at /src/Shape.cpp:12 (most recent") ==
      "c10::Error at Shape.cpp:12 in narrow");
  CHECK(exception_signature("E", "[/src/gloo/pair.cc:446] length 8") == "E at pair.cc:446");
  CHECK(exception_signature("E", "size 7 is odd") == exception_signature("E", "size 131 is odd"));
  CHECK(exception_signature("E", "cannot reduce Half") == "E saying \"cannot reduce\"");
  CHECK(exception_signature("E", "Cannot open /tmp/abc") == "E saying \"Cannot open\"");
  CHECK(exception_signature("E", "no float16 here") == "E saying \"no\"");
  CHECK(crash_signature(SIGABRT, "", "  what():  [enforce fail at /a/pair.cc:456] 4 vs 2\n") ==
        "SIGABRT at pair.cc:456");
  CHECK(crash_signature(SIGSEGV, "", "Fatal Python error: Segmentation fault\n\n  File \"/a/b.py\", line 4 in f\n") ==
        "SIGSEGV at b.py:4 in f");
}

namespace {

template <class Number>
[[gnu::noinline]] Number doubled(Number number) {
  return number * 2;
}

std::string signature_at(const void* address) {
  return crash_signature(SIGSEGV, cat("program ", address_in_own_file(address)), "");
}

}  // namespace

TEST_CASE("a crash in the program is known by its function, whatever the template's arguments") {
  CHECK(signature_at(reinterpret_cast<void*>(&doubled<int>)) == "SIGSEGV at program in doubled");
  CHECK(signature_at(reinterpret_cast<void*>(&doubled<float>)) == "SIGSEGV at program in doubled");
  CHECK(crash_signature(SIGSEGV, "program 0", "") == "SIGSEGV at program");
}

TEST_CASE("a crash in Python keeps its place however deep the stack is") {
  std::string output;
  append_to_tail(output, "Fatal Python error: Aborted\n\n  File \"/a/b.py\", line 4 in f\n");
  for (int frame = 0; frame < 200; ++frame) append_to_tail(output, "  File \"/a/caller.py\", line 9 in call\n");
  CHECK(crash_signature(SIGABRT, "", output) == "SIGABRT at b.py:4 in f");
}

TEST_CASE("large results arrive whole") {
  const auto reports = puppets().run(3, "large");
  CHECK((reports[2].payload == std::string(std::size_t{8} << 20, 'c')));
}

TEST_CASE("every rank sees the store's writes in one order") {
  std::set<int> counts;
  for (const RankReport& report : puppets().run(max_world, "count")) counts.insert(std::stoi(report.payload));
  CHECK(counts.size() == max_world);
  CHECK(*counts.rbegin() == max_world);
}

TEST_CASE("a death is a crash of that rank, with its output, and the next case runs") {
  RankPool pool = puppets();
  for (const auto& [how, text] : {std::pair("segfault", "signal 11"),
                                  {"abort", "signal 6"},
                                  {"kill", "signal 9"},
                                  {"scribble", "signal 9"},
                                  {"exit", "exit"}}) {
    const Outcome outcome = find_crash(pool.run(3, how)).value_or(Outcome{});
    CHECK(outcome.verdict == Verdict::crash);
    CHECK(outcome.rank == 2);
    CHECK_THAT(outcome.summary, ContainsSubstring(text));
    CHECK_THAT(outcome.output, ContainsSubstring(cat("about to ", how)));
    CHECK(outcome.output.size() <= 4096);
    CHECK(pool.run(3, "pid")[2].state == State::returned);
  }
}

TEST_CASE("after an error the group is replaced") {
  RankPool pool = puppets();
  const std::string before = pool.run(2, "pid")[0].payload;
  CHECK(pool.run(2, "throw")[1].payload == "no such luck");
  CHECK(pool.run(2, "pid")[0].payload != before);
}

TEST_CASE("ranks that all threw in step are kept for shrinking, and are no longer clean") {
  RankPool pool = puppets();
  const auto pid = [&](Ranks wanted) { return pool.run(2, "pid", {}, wanted)[0].payload; };
  const std::string first = pid(Ranks::clean);
  CHECK(pool.run(2, "all throw")[0].failed());
  CHECK(pool.lease(2, Ranks::any).was_doubtful());
  CHECK(pid(Ranks::any) == first);
  const std::string second = pid(Ranks::clean);
  CHECK(second != first);
  CHECK(pool.run(2, "throw out of step")[0].failed());
  CHECK(pid(Ranks::any) != second);
}

TEST_CASE("a case never runs in cheap ranks that an earlier one has thrown in") {
  RankPool pool = puppets();
  const RankExecutor executor(pool, "toys", {2, Device::cpu}, {.seconds = 60, .stall = 0});
  const Suite suite = toys::toy_suite();
  const CasePtr drawn = Drawer(suite, 1, {}).draw(0).drawn;
  for (int turn = 0; turn < 2; ++turn) {
    const Outcome outcome = executor.run(*drawn, Asks("all throw"), Patience::patient, Ranks::any);
    CHECK(outcome.verdict == Verdict::error);
    CHECK(outcome.in_fresh_ranks);
  }
}

TEST_CASE("on a GPU, a case that cannot finish after an error in its ranks moves to clean ones") {
  RankPool pool = puppets();
  const RankExecutor executor(pool, "toys", {2, Device::cuda}, {.seconds = 2, .stall = 0});
  const Suite suite = toys::toy_suite();
  const CasePtr drawn = Drawer(suite, 1, {}).draw(0).drawn;

  REQUIRE(pool.run(2, "wedge")[0].failed());
  const Outcome moved = executor.run(*drawn, Asks("observe"), Patience::patient, Ranks::any);
  CHECK(moved.verdict == Verdict::match);
  CHECK(moved.in_fresh_ranks);

  const RankExecutor hasty(pool, "toys", {2, Device::cuda}, {.seconds = 0.05, .stall = 0});
  REQUIRE(pool.run(2, "all throw")[0].failed());
  const Outcome hung = hasty.run(*drawn, Asks("wait"), Patience::patient, Ranks::any);
  CHECK(hung.verdict == Verdict::hang);
  CHECK_FALSE(hung.follows_error);
}

TEST_CASE("a job waits while another starts the subject on the CPU, even if that comes to nothing") {
  const bool can_start = GENERATE(true, false);
  const auto no_properties = [](Device /*device*/) { return std::vector<AnyProperty>(); };
  const CheckParts on_cpu{nullptr, no_properties, Registered<make<Puppet>>::id};
  Check check{"toys", "puppets", {}, {nullptr, no_properties, 0, ForeignRanks{}}};
  int starts = 0;
  check.parts.start_on_cpu = [&] {
    ++starts;
    Baton::wait(0.2);
    return can_start ? std::make_shared<const CheckParts>(on_cpu) : nullptr;
  };
  const Options options;
  CpuStandIn stand_in(check, options, {2, Device::cuda});
  int jobs_with_trials = 0;
  Baton::run_together(3, [&](std::size_t /*job*/) {
    if (stand_in.trials() != nullptr) ++jobs_with_trials;
  });
  CHECK(starts == 1);
  CHECK(jobs_with_trials == (can_start ? 3 : 0));
}

TEST_CASE("the next case of a history gets the ranks of the last, whichever others are idle") {
  RankPool pool = puppets();
  pool.expect_jobs(2, 2);
  const std::string lasting = pool.run(2, "pid", {}, Ranks::lasting)[0].payload;
  const std::string other = pool.run(2, "pid", {}, Ranks::fresh)[0].payload;
  CHECK(pool.run(2, "pid", {}, Ranks::same)[0].payload == other);
  pool.run(2, "pid", {}, Ranks::lasting);
  CHECK(pool.run(2, "pid", {}, Ranks::same)[0].payload == lasting);
}

TEST_CASE("jobs wait for their own ranks at the same time") {
  RankPool pool = puppets();
  pool.expect_jobs(3, 2);
  std::set<std::string> pids;
  std::set<std::size_t> finished;
  Baton::run_together(3, [&](std::size_t job) {
    Lease ranks = pool.lease(2);
    ranks.start(job == 0 ? "wait" : "pid");
    const RankReports reports = ranks.finish({.deadline = job == 0 ? 0.3 : 60});
    if (!reports[0].busy()) pids.insert(reports[0].payload);
    // Each keeps its lease until all are done, so no two can have had the same ranks.
    finished.insert(job);
    while (finished.size() < 3) Baton::wait(0.01);
  });
  CHECK(pids.size() == 2);
}

TEST_CASE("a stopped agent is an error, and no hang of the subject's") {
  RankPool pool = puppets();
  const pid_t agent = std::stoi(parent_of(pool.run(2, "pid")[0].payload));
  ::kill(agent, SIGSTOP);
  const TimeLimit limit(now() + 3.5);
  CHECK_THROWS_WITH(pool.run(2, "pid", {.deadline = 0.1}), ContainsSubstring("is stopped or starved"));
}

TEST_CASE("a hang names the rank that the others wait for") {
  RankPool pool = puppets();
  for (const char* how : {"sleep", "stop"}) {
    const Outcome outcome = find_hang(pool.run(3, how, {.deadline = 0.5}), 0.5).value_or(Outcome{});
    CHECK(outcome.verdict == Verdict::hang);
    CHECK(outcome.rank == 2);
    CHECK_THAT(outcome.output, ContainsSubstring(cat("about to ", how)));
  }
}

TEST_CASE("no rank outlives its pool, nor does what a rank has started") {
  std::vector<std::string> pids;
  {
    RankPool pool = puppets();
    for (const char* request : {"pid", "orphan"}) pids.push_back(pool.run(2, request)[1].payload);
  }
  for (const std::string& pid : pids) CHECK(::kill(std::stoi(pid), 0) != 0);
}

TEST_CASE("ranks that cannot start are an error with the cause") {
  RankPool pool(Registered<make<NeverStarts>>::id, Device::cpu);
  CHECK_THROWS_WITH(pool.run(2, "pid"), ContainsSubstring("no licence"));
}

TEST_CASE("ranks that are killed or stopped as they start are started again") {
  const ScratchFolder turns;
  ::setenv("TURNS", turns.path().c_str(), 1);
  CHECK(RankPool(Registered<make<StartsLate>>::id, Device::cpu).run(2, "pid")[0].state == State::returned);
  CHECK(std::filesystem::exists(turns.path() / "2"));
}

TEST_CASE("each of 200 kills and stops is a verdict on that rank, and nothing is left") {
  const std::ptrdiff_t descriptors = open_descriptors("self");
  std::set<std::string> pids;
  {
    RankPool pool = puppets();
    Choices choices(1);
    std::ptrdiff_t most_of_agent = 0;
    for (int turn = 0; turn < 200; ++turn) {
      const auto alive = pool.run(3, "pid");
      for (const RankReport& rank : alive) pids.insert({rank.payload, parent_of(rank.payload)});
      most_of_agent = std::max(most_of_agent, open_descriptors(parent_of(alive[0].payload)));
      const auto victim = choices.between<std::size_t>(0, 2);
      const bool stops = choices.percent(15);
      const auto strike = [&] { ::kill(std::stoi(alive[victim].payload), stops ? SIGSTOP : SIGKILL); };
      const bool strikes_first = choices.percent(50);
      Lease ranks = pool.lease(3);
      if (strikes_first) strike();
      ranks.start("wait");
      if (!strikes_first) strike();
      const auto reports =
          ranks.finish({.deadline = stops ? 0.05 : 60, .grace = [](const RankReport& /*failed*/) { return 0.0; }});
      const Outcome outcome = (stops ? find_hang(reports, 0) : find_crash(reports)).value_or(Outcome{});
      CAPTURE(turn, stops, outcome.summary);
      CHECK(outcome.verdict == (stops ? Verdict::hang : Verdict::crash));
      CHECK(outcome.rank == static_cast<int>(victim));
    }
    CHECK(most_of_agent < 40);
  }
  CHECK(open_descriptors("self") == descriptors);
  for (const std::string& pid : pids) CHECK_FALSE(std::filesystem::exists("/proc/" + pid));
}

TEST_CASE("the cause among several errors is not a lost connection, and not a refusal") {
  const Excuse excuse = [](std::string_view error) {
    return error == "unsupported" ? std::optional<std::string>("says so") : std::nullopt;
  };
  const auto blamed = [&](const RankReports& reports) {
    const Outcome outcome = find_error(reports, excuse).value_or(Outcome{});
    return std::pair(outcome.verdict, outcome.rank);
  };
  CHECK(blamed({threw("Connection closed by peer", 1), threw("bad", 2)}) == std::pair(Verdict::error, 1));
  CHECK(blamed({threw("unsupported", 1), threw("bad", 2)}) == std::pair(Verdict::error, 1));
  CHECK(blamed({threw("Connection closed by peer", 1), threw("unsupported", 2)}) == std::pair(Verdict::refused, 1));
  CHECK(blamed({threw("bad", 2), threw("bad", 1), {}}) == std::pair(Verdict::error, 1));
}

TEST_CASE("a stack trace does not push its message out of a rank's output") {
  std::string tail;
  append_to_tail(tail, "device-side assert triggered\n");
  for (int frame = 0; frame < 200; ++frame)
    append_to_tail(tail, cat("frame #", frame, ": ", std::string(100, 'x'), '\n'));
  CHECK(tail == "device-side assert triggered\n");
}
