#include <catch2/matchers/catch_matchers_string.hpp>
#include <stridecheck/catch2.hpp>
#include <stridecheck/layout/device_checks.hpp>
#include <stridecheck/ranks/worker.hpp>
#include <stridecheck/suites/collectives/calls.hpp>

#include "catch_fault.hpp"
#include "planted_collectives.hpp"
#include "planted_forms.hpp"
#include "planted_hangs.hpp"

using namespace stridecheck;
using namespace planted;
using Catch::Matchers::ContainsSubstring;
using stridecheck::testing::catch_fault;
using Trigger = std::vector<std::string>;

namespace {

template <class Subject>
Finding expect(Verdict verdict, const Trigger& trigger, const Options& options = {}) {
  CAPTURE(stridecheck::detail::subject_name<Subject>());
  Finding finding = catch_fault(check_collectives<Subject>, verdict, options);
  CAPTURE(finding.description, finding.outcome.summary);
  CHECK(finding.trigger == trigger);
  CHECK(finding.elements <= (stridecheck::detail::contains(trigger, "large") ? 33'000 : 16));
  return finding;
}

void expect_last_words(const Finding& finding) {
  CHECK(finding.outcome.rank == finding.world - 1);
  CHECK_THAT(finding.outcome.output,
             ContainsSubstring(stridecheck::detail::cat("last words of rank ", finding.world - 1)));
}

template <auto fault>
struct OneProduct : AfterAllReduce<fault> {
  using AfterAllReduce<fault>::AfterAllReduce;
  static constexpr std::string_view name = "product";
};

template <Misstep misstep>
Result replay_a_scalar(Device device) {
  const ScratchFolder folder;
  const auto path = folder.path() / "scalar.json";
  stridecheck::detail::write_file(
      path, R"({"format": 1, "suite": "collectives", "case": {"operation": "all_reduce", "world": 2, "shape": []}})");
  // Only the ranks' records can end a hang before the test's own time limit does.
  return check_collectives<OutOfStep<misstep>>({.device = device, .replay = {path}, .deadline = 3600, .quiet = true});
}

template <Misstep misstep>
void expect_parting(Device device, const std::string& what_rank_1_did) {
  const Result result = replay_a_scalar<misstep>(device);
  CAPTURE(result);
  REQUIRE(result.findings.size() == 1);
  const Outcome& outcome = result.findings[0].outcome;
  // Gloo aborts where the sizes differ.
  CHECK(outcome.verdict == (misstep == Misstep::resizes && device == Device::cpu ? Verdict::crash : Verdict::hang));
  CHECK_THAT(outcome.where, ContainsSubstring("is an all_reduce of 4 float32 elements") &&
                                ContainsSubstring(what_rank_1_did) && ContainsSubstring("at planted::OutOfStep"));
}

void expect_partings(Device device) {
  expect_parting<Misstep::skips>(device, "rank 1 had returned");
  expect_parting<Misstep::reorders>(device, "is a broadcast");
  expect_parting<Misstep::resizes>(device, "1048576 float32 elements");
  expect_parting<Misstep::takes_another_group>(device, "in group 2 of ranks [0, 1]");
  CHECK_THAT(replay_a_scalar<Misstep::is_only_slow>(device), Passes());
}

}  // namespace

TEST_CASE("planted missteps are found from the ranks' records, with their places", "[planted][lockstep]") {
  expect_partings(Device::cpu);
  expect<OutOfStep<Misstep::skips>>(Verdict::hang, {"scalar"}, {.cases = 40, .deadline = 1});
}

TEST_CASE("planted missteps on a GPU are found from the ranks' records", "[planted][lockstep][gpu]") {
  if (stridecheck::detail::usable_gpus() == 0) SKIP("there is no GPU, or this build has no NCCL");
  expect_partings(Device::cuda);
}

TEST_CASE("planted layout faults are mismatches", "[planted]") {
  expect<IgnoresOffset>(Verdict::mismatch, {"offset"});
  expect<IgnoresConjugate>(Verdict::mismatch, {"conjugate"}, {.cases = 300});
  CHECK(catch_fault(check_collectives<NeverCopiesBack>, Verdict::mismatch).elements <= 4);
  CHECK_THAT(catch_fault(check_collectives<AfterAllReduce<squeeze>>, Verdict::mismatch).outcome.summary,
             ContainsSubstring("changed it to shape"));
}

TEST_CASE("planted size and rank faults are mismatches", "[planted]") {
  expect<ReducesAPart<whole_shares>>(Verdict::mismatch, {"indivisible"});
  expect<ReducesAPart<first_chunk>>(Verdict::mismatch, {"large"}, {.cases = 400});
  const Finding last = expect<AfterAllReduce<spoil_on_last_rank>>(Verdict::mismatch, {}, {.world = 3});
  CHECK(last.outcome.rank == last.world - 1);
}

TEST_CASE("planted arithmetic faults are mismatches", "[planted]") {
  catch_fault(check_collectives<BeforeAllReduce<round_to_half>>, Verdict::mismatch);
  expect<BeforeAllReduce<flush_subnormals>>(Verdict::mismatch, {"full_range"}, {.cases = 500});
  expect<BeforeAllReduce<zero_nans>>(Verdict::mismatch, {"full_range"}, {.cases = 500});
  catch_fault(check_collectives<LosesNegativeZero>, Verdict::mismatch, {.cases = 500});
  const Finding disagreement = expect<SumsInOwnOrder>(Verdict::mismatch, {"full_range"}, {.world = 3, .cases = 300});
  CHECK_THAT(disagreement.outcome.summary, ContainsSubstring("disagree"));
}

TEST_CASE("the bound is tight enough for an error of one in a million in float32", "[planted]") {
  const ScratchFolder folder;
  const auto path = folder.path() / "average.json";
  stridecheck::detail::write_file(
      path,
      R"({"format": 1, "suite": "collectives", "case": {"operation": "all_reduce", "world": 3, "shape": [16], "reduce_op": "avg"}})");
  const Options options{.device = Device::cpu, .replay = {path}, .quiet = true};
  CHECK_THAT(check_collectives<subjects::Safe>(options), Passes());
  CHECK_THAT(check_collectives<AveragesCoarsely>(options).findings.at(0).outcome.details.at(0),
             ContainsSubstring("within"));
  expect<AveragesCoarsely>(Verdict::mismatch, {"avg"}, {.world = 3, .cases = 300});
}

TEST_CASE("planted faults in sub-groups and sequences are mismatches", "[planted]") {
  const Finding group = expect<RemembersTheWorld>(Verdict::mismatch, {"sub_group"}, {.world = 3});
  const auto call = group.witness.get<CollectiveCase>();
  CHECK(group.outcome.rank == stridecheck::detail::members_of(call).back());
  expect<CoalescesAllButTheLast>(Verdict::mismatch, {"companions"});
  expect<WaitsForTheOldest>(Verdict::mismatch, {"out_of_order"}, {.cases = 300});
  CHECK_THAT(expect<KeepsUsingATensor>(Verdict::mismatch, {"companions"}, {.cases = 300}).outcome.summary,
             ContainsSubstring("changed after its wait"));
}

TEST_CASE("a planted one-in-ten race is a flaky mismatch", "[planted]") {
  CHECK(
      catch_fault(check_collectives<AfterAllReduce<spoil_one_time_in_ten>>, Verdict::mismatch, {.cases = 200}).flaky());
}

TEST_CASE("planted stray writes are corruptions", "[planted]") {
  const Options few{.cases = 20};
  CHECK_THAT(expect<AfterAllReduce<write_past_the_end>>(Verdict::corruption, {}, few).outcome.details.back(),
             ContainsSubstring("o!"));
  CHECK_THAT(expect<AfterAllReduce<write_before_the_start>>(Verdict::corruption, {}, few).outcome.details.back(),
             ContainsSubstring("!o"));
  CHECK_THAT(expect<ClobbersInput>(Verdict::corruption, {}, few).outcome.details.front(),
             ContainsSubstring("read-only element"));
  expect<ClobbersOtherSlices>(Verdict::corruption, {"in_place"});
  expect<IgnoresRoot>(Verdict::corruption, {"nonzero_root"});
}

TEST_CASE("planted exceptions are errors", "[planted]") {
  expect<BeforeAllReduce<require_alignment>>(Verdict::error, {"misaligned"}, {.cases = 60});
  const Finding empty = expect<BeforeAllReduce<reject_empty_on_last_rank>>(Verdict::error, {"empty"});
  CHECK_THAT(empty.outcome.summary, ContainsSubstring("rank 1 threw: nothing to do"));
}

TEST_CASE("planted lapses in checking are accepted", "[planted]") {
  expect<WrapsRoot>(Verdict::accepted, {"bad_root"}, {.cases = 400});
  expect<IgnoresExtraOutputs>(Verdict::accepted, {"extra_piece"}, {.cases = 400});
}

TEST_CASE("planted deaths are crashes of the rank that died first", "[planted]") {
  const Options few{.cases = 60};
  expect_last_words(expect<BeforeAllReduce<raise_signal<SIGSEGV>>>(Verdict::crash, {"scalar"}, few));
  expect_last_words(expect<BeforeAllReduce<raise_signal<SIGABRT>>>(Verdict::crash, {"scalar"}, few));
  expect_last_words(expect<BeforeAllReduce<raise_signal<SIGKILL>>>(Verdict::crash, {"scalar"}, few));
  expect_last_words(expect<TakesPeersAlong>(Verdict::crash, {"scalar"}, few));
}

TEST_CASE("planted stalls are hangs of the rank that stalled", "[planted]") {
  const Options few{.cases = 40, .deadline = 1};
  expect_last_words(expect<BeforeAllReduce<sleep_for_ever>>(Verdict::hang, {"scalar"}, few));
  expect_last_words(expect<BeforeAllReduce<raise_signal<SIGSTOP>>>(Verdict::hang, {"scalar"}, few));
}

TEST_CASE("a second fault in an operation that has a known one still fails the run", "[planted]") {
  const ScratchFolder folder;
  Options options{.device = Device::cpu, .seed = 1, .cases = 200, .out = folder.path(), .quiet = true};
  stridecheck::accept_findings(folder.path() / "known.json", {check_collectives<OneProduct<spoil_if_gaps>>(options)});
  options.known = {folder.path() / "known.json"};
  options.seed = 2;
  CHECK_THAT(check_collectives<OneProduct<spoil_if_gaps>>(options), Passes());

  const Result result = check_collectives<OneProduct<spoil_if_gaps_or_offset>>(options);
  CAPTURE(result);
  REQUIRE(result.findings.size() == 2);
  CHECK(result.findings[0].known);
  CHECK(result.findings[1].trigger == Trigger{"offset"});
  CHECK_FALSE(result.passed());
}

TEST_CASE("planted faults on a GPU get their verdicts", "[planted][gpu]") {
  if (stridecheck::detail::usable_gpus() == 0) SKIP("there is no GPU, or this build has no NCCL");
  const Options few{.device = Device::cuda, .cases = 40};
  expect<IgnoresOffset>(Verdict::mismatch, {"offset"}, few);
  expect<ClobbersOtherSlices>(Verdict::corruption, {"in_place"}, few);
  const Finding assertion = expect<BeforeAllReduce<index_out_of_range>>(Verdict::crash, {"scalar"}, few);
  CHECK(assertion.outcome.rank == 1);
  CHECK_THAT(assertion.outcome.output, ContainsSubstring("device-side assert"));
}

TEST_CASE("a subject that always uses device 0 passes on one GPU, and fails on two", "[planted][gpu]") {
  if (stridecheck::detail::usable_gpus() == 0) SKIP("there is no GPU, or this build has no NCCL");
  const ScratchFolder folder;
  const Options alone{.world = 1, .device = Device::cuda, .seed = 1, .cases = 20, .out = folder.path(), .quiet = true};
  CHECK_THAT(check_collectives<AlwaysUsesDeviceZero>(alone), Passes());
  if (stridecheck::detail::usable_gpus() == 1) SKIP("there is only one GPU, so every rank's device is device 0");
  const Finding finding =
      catch_fault(check_collectives<AlwaysUsesDeviceZero>, Verdict::error, {.device = Device::cuda, .cases = 20});
  CHECK(finding.outcome.rank == 1);
}

TEST_CASE("the kernels give planted faults in large cases their verdicts", "[planted][large][gpu][alone]") {
  if (stridecheck::detail::usable_gpus() == 0 || stridecheck::detail::DeviceChecks::make == nullptr)
    SKIP("there is no GPU, or this build has no NCCL or no nvcc");
  const ScratchFolder folder;
  const auto replay = [&](stridecheck::testing::Checker check, const std::string& members) {
    const auto path = folder.path() / "large.json";
    stridecheck::detail::write_file(
        path, R"({"format": 1, "suite": "collectives", "case": {"world": 1, "shape": [300, 1000], )" + members + "}}");
    return check({.device = Device::cuda, .replay = {path}, .quiet = true});
  };
  const std::string all_reduce = R"("operation": "all_reduce")";
  CHECK(replay(check_collectives<AfterAllReduce<write_past_the_end>>, all_reduce).count(Verdict::corruption) == 1);
  CHECK(replay(check_collectives<ClobbersInput>, R"("operation": "reduce_scatter")").count(Verdict::corruption) == 1);
  CHECK_THAT(stridecheck::detail::cat(replay(check_collectives<AfterAllReduce<spoil_on_last_rank>>, all_reduce)),
             ContainsSubstring("1 number wrong") && ContainsSubstring("first at [0, 0]"));
  if (stridecheck::detail::Registry::instance().find_gpus().at(0).gibibytes < 64)
    SKIP("the 32-bit fault needs a GPU of 64 GiB");
  const Result result = check_collectives<CountsIn32Bits>(
      {.world = 1, .device = Device::cuda, .seed = 1, .cases = 150, .out = folder.path(), .quiet = true, .large = 8});
  CAPTURE(result);
  REQUIRE_FALSE(result.findings.empty());
  CHECK(result.findings[0].outcome.verdict == Verdict::mismatch);
  CHECK(result.findings[0].elements >= std::int64_t{1} << 31);
}

TEST_CASE("a planted stall on a GPU is a hang of the rank that stalled", "[planted][gpu]") {
  if (stridecheck::detail::usable_gpus() == 0) SKIP("there is no GPU, or this build has no NCCL");
  const ScratchFolder folder;
  const auto path = folder.path() / "scalar.json";
  stridecheck::detail::write_file(
      path, R"({"format": 1, "suite": "collectives", "case": {"operation": "all_reduce", "shape": []}})");
  const Result result =
      check_collectives<BeforeAllReduce<sleep_for_ever>>({.device = Device::cuda, .replay = {path}, .deadline = 1});
  REQUIRE(result.count(Verdict::hang) == 1);
  expect_last_words(result.findings.at(0));
}
