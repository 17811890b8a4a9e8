// A user's test program, written against release 0.1. It uses every documented header and name, and nothing from
// `detail`. It is one file because each file that calls a check compiles the library again.

#include <array>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <stridecheck/catch2.hpp>
#include <stridecheck/collectives.hpp>
#include <stridecheck/collectives/contracts.hpp>
#include <stridecheck/generators.hpp>
#include <stridecheck/property.hpp>
#include <stridecheck/reports.hpp>
#include <stridecheck/safe.hpp>
#include <stridecheck/tensor/guarded_tensor.hpp>
#include <stridecheck/training.hpp>
#include <stridecheck/training/case.hpp>
#include <stridecheck/version.hpp>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "collective_subjects.hpp"
#include "data_members.hpp"
#include "properties.hpp"
#include "scratch.hpp"
#include "training_subjects.hpp"

using namespace stridecheck;
using Catch::Matchers::ContainsSubstring;
using consumer::Scratch;
using consumer::was_called;

static_assert(std::is_invocable_v<decltype(&serve_ranks_if_asked)>);
static_assert(subjects::Nccl::name == "nccl" && subjects::Nccl::device == Device::cuda);
static_assert(Property<Collectives> && Collectives::name == "collectives");
static_assert(!version.empty() && file_format >= 1);

namespace {

using Names = std::vector<std::string>;

Options drawing(std::int64_t cases, int world = 2) {
  return {.world = world,
          .device = Device::cpu,
          .seed = 1,
          .cases = cases,
          .out = Scratch::folder() / "out",
          .quiet = true};
}

std::filesystem::path write_file(const std::string& file_name, const std::string& text) {
  std::filesystem::path path = Scratch::folder() / file_name;
  std::ofstream(path) << text;
  return path;
}

Options replaying(const std::string& case_file_text) {
  Options options = drawing(1);
  options.replay = {write_file("case.json", case_file_text)};
  return options;
}

std::string errand_file(const std::string& kind, int size) {
  const consumer::Errand errand{.kind = kind, .size = size, .is_bound = false};
  return Json{{"format", 1}, {"suite", "every-hook"}, {"case", errand}}.dump();
}

const Finding& finding_in(const Result& result, const std::string& operation) {
  for (const Finding& finding : result.findings) {
    if (finding.operation == operation) return finding;
  }
  throw Error("there is no finding in " + operation);
}

void check_calls(const Names& members) {
  for (const std::string& member : members) {
    CAPTURE(member);
    CHECK(was_called(member));
  }
}

/// Sets a variable for as long as it lives.
class Variable {
 public:
  Variable(const char* variable, const std::string& value) : variable_(variable) {
    ::setenv(variable, value.c_str(), 1);
  }
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;
  ~Variable() { ::unsetenv(variable_); }

 private:
  const char* variable_;
};

}  // namespace

TEST_CASE("every member of a collectives subject is used") {
  const Result result = check_collectives<consumer::EveryCollective>(drawing(200));
  CHECK_THAT(result, Passes());
  CHECK(result.target == Target{"collectives", "every-collective", "own-backend", Device::cpu});
  CHECK(result.grid.size() == 12);
  CHECK(result.coverage.contains("dtypes/float32"));
  CHECK_FALSE(result.coverage.contains("dtypes/float8_e5m2"));
  check_calls({"constructor from a Rank", "use_settings"});

  Options on_a_gpu = drawing(1);
  on_a_gpu.device = Device::cuda;
  CHECK_THROWS_WITH(check_collectives<consumer::EveryCollective>(on_a_gpu), ContainsSubstring("runs on cpu"));
}

// These cases come from files, because they are too rare to count on among a few draws.
TEST_CASE("a collectives subject's contract and forms of call are used") {
  Options options = drawing(1);
  const auto add = [&](Json call) {
    call["shape"] = Json::array({2});
    const Json file{{"format", 1}, {"suite", "collectives"}, {"case", call}};
    options.replay.push_back(write_file("call-" + std::to_string(options.replay.size()) + ".json", file.dump()));
  };
  const auto in_sequence = [](const std::string& operation, const std::string& mode) {
    const Json companion{{"operation", operation}, {"size", 2}};
    return Json{{"operation", operation}, {"sequence", {{"mode", mode}, {"after", Json::array({companion})}}}};
  };
  add(in_sequence("all_reduce", "coalesced"));
  add(in_sequence("all_gather_into_tensor", "coalesced"));
  add(in_sequence("reduce_scatter_tensor", "coalesced"));
  add(in_sequence("all_reduce", "asynchronous"));
  add({{"operation", "all_reduce"}, {"outsiders", Json::array({1})}});
  add({{"operation", "broadcast"}, {"dtype", "float64"}});

  const Result result = check_collectives<consumer::EveryCollective>(options);
  CAPTURE(result);
  CHECK(result.count(Verdict::match) == 5);
  CHECK(result.refusals.contains("no float64"));
  check_calls({"start", "all_reduce_coalesced", "all_gather_into_tensor_coalesced", "reduce_scatter_tensor_coalesced"});
}

TEST_CASE("the README's faulty broadcast gives a finding, which every report has") {
  const Result result = check_collectives<consumer::ForgetfulBroadcast>(drawing(25));
  CHECK_FALSE(result.passed());
  CHECK(result.problem.empty());
  CHECK(result.count(Verdict::mismatch) > 0);
  CHECK(result.target.subject == "consumer::ForgetfulBroadcast");
  const Finding finding = finding_in(result, "broadcast");
  CHECK(std::filesystem::exists(finding.case_file));

  std::ostringstream text;
  text << result;
  CHECK_THAT(text.str(), ContainsSubstring(finding.replay_command));
  const Json report = json_report({result});
  CHECK(report.at("findings").size() == result.findings.size());
  CHECK_THAT(junit_report(report), ContainsSubstring("<failure"));
  CHECK_THAT(html_report(report), ContainsSubstring("broadcast"));

  const Variable replay("STRIDECHECK_REPLAY", finding.case_file);
  const Result again = check_collectives<consumer::ForgetfulBroadcast>(drawing(25));
  CHECK(again.cases() == 1);
  CHECK(again.count(finding.outcome.verdict) == 1);
}

TEST_CASE("the built-in subjects and a bare backend can be checked") {
  const Options gaps = replaying(R"({"format": 1, "suite": "collectives",
      "case": {"operation": "all_reduce", "shape": [3], "layouts": [{"rank": 0, "strides": [2]}]}})");
  CHECK(check_collectives<subjects::Gloo>(gaps).count(Verdict::corruption) == 1);
  CHECK_THAT((check<Collectives, subjects::Safe>(gaps)), Passes());

  const Result bare = check_collectives<consumer::BackendOnly>(gaps);
  CHECK(bare.count(Verdict::corruption) == 1);
  CHECK(bare.target.backend == "custom");
  CHECK(was_called("make_group"));
}

TEST_CASE("a reduction converts to c10d's") {
  using Theirs = c10d::ReduceOp;
  const std::array<std::pair<ReduceOp, Theirs::RedOpType>, 9> pairs{
      {{ReduceOp::sum, Theirs::SUM},
       {ReduceOp::avg, Theirs::AVG},
       {ReduceOp::product, Theirs::PRODUCT},
       {ReduceOp::min, Theirs::MIN},
       {ReduceOp::max, Theirs::MAX},
       {ReduceOp::band, Theirs::BAND},
       {ReduceOp::bor, Theirs::BOR},
       {ReduceOp::bxor, Theirs::BXOR},
       {ReduceOp(ReduceOp::premul_sum, 2), Theirs::PREMUL_SUM}}};
  for (const auto& [ours, theirs] : pairs) {
    c10d::AllreduceOptions options;
    options.reduceOp = ours;
    CHECK(options.reduceOp.op_ == theirs);
  }
  CHECK(pairs.back().first.kind == ReduceOp::premul_sum);
  CHECK(pairs.back().first.factor == 2);
}

TEST_CASE("each training suite takes its component") {
  CHECK_THAT(check_sharding<consumer::Sharder>(drawing(10)), Passes());
  CHECK_THAT(check_offload<consumer::Offloader>(drawing(10)), Passes());
  CHECK_THAT(check_loss_scaling<consumer::Scaler>(drawing(10)), Passes());
  CHECK_THAT(check_embedding<consumer::Embedding>(drawing(60)), Passes());
  CHECK_THAT(check_checkpoint<consumer::Checkpointer>(drawing(10)), Passes());
  check_calls({"sharder contract", "offloader contract", "scaler contract", "embedding contract",
               "checkpointer contract", "resize", "cross_entropy"});
}

TEST_CASE("a training suite takes an engine") {
  CHECK_THAT(check_checkpoint<consumer::Engine>(drawing(30)), Passes());
  check_calls({"engine contract", "engine option", "engine load"});
}

TEST_CASE("specs keep the order of their members") {
  const CollectiveSpec collective{{"gaps"}, {{"route", {"scenic"}}}, true};
  CHECK(collective.lacks == Names{"gaps"});
  CHECK(collective.settings.at("route") == Names{"scenic"});
  CHECK(collective.sub_groups);

  const EngineOption option{"stage", {0, 1}, "sharding", {"float16"}, true};
  CHECK(option.name == "stage");
  CHECK(option.values.size() == 2);
  CHECK(option.suite == "sharding");
  CHECK(option.needs == Names{"float16"});
  CHECK(option.is_path);

  const EngineSpec engine{{option},
                          {Dtype::float16},
                          {Dtype::bfloat16},
                          {Dtype::float32},
                          {Optimizer::adam},
                          true,
                          false,
                          true,
                          false,
                          true,
                          false,
                          true,
                          false,
                          false,
                          true,
                          {Names{"sparse"}}};
  CHECK(engine.compute_dtypes == std::vector{Dtype::float16});
  CHECK(engine.accumulation_dtypes == std::vector{Dtype::bfloat16});
  CHECK(engine.communication_dtypes == std::vector{Dtype::float32});
  CHECK((engine.momentum_and_decay && engine.without_master_weights && engine.scales_loss &&
         engine.unused_gradient_is_zero && engine.sparse_gradients));
  CHECK_FALSE((engine.mixed_dtypes || engine.clips || engine.resumes_at_another_world || engine.scale_grows_late ||
               engine.spreads_buffers));
}

TEST_CASE("a training case keeps its defaults, which case files leave out") {
  const TrainingCase documented{.world = 2,
                                .seed = 0,
                                .dtype = Dtype::float32,
                                .width = 1,
                                .tokens = 1,
                                .vocabulary = 2,
                                .positions = 4,
                                .ranks_start_apart = false,
                                .optimizer = Optimizer::sgd,
                                .groups = 1,
                                .learning_rate = 1,
                                .momentum = 0,
                                .weight_decay = 0,
                                .epsilon = 1e-8,
                                .clip = 0,
                                .master_weights = true,
                                .accumulation = 1,
                                .steps = {Step{}},
                                .wrong_input_dtype = false};
  CHECK((TrainingCase{} == documented));
  CHECK((LossScaling{} == LossScaling{1, false, 1000, 1, 1}));
}

TEST_CASE("every optional member of a property is used") {
  const Result result = check<consumer::EveryHook, consumer::Courier>(drawing(10));
  CAPTURE(result);
  CHECK(result.findings.size() == 2);
  CHECK(result.count(Verdict::invalid) > 0);
  CHECK(result.coverage.contains("kind/plain"));
  check_calls({"declared", "enlarged", "admit"});

  const Finding faulty = finding_in(result, "faulty");
  CHECK(faulty.outcome.summary == "the wrong answer");
  CHECK(faulty.trigger == Names{"red", "round"});
  CHECK(faulty.description == Names{"a faulty errand"});
  CHECK(faulty.elements == 5);
  CHECK(faulty.world == 3);

  const Finding racy = finding_in(result, "racy");
  CHECK(racy.witness.at("steady").get<bool>());
  CHECK_FALSE(racy.flaky());
}

TEST_CASE("a property binds a case from a file to its subject") {
  const auto check_courier = check<consumer::EveryHook, consumer::Courier>;
  CHECK_THAT(check_courier(replaying(errand_file("plain", 7))), Passes());
  CHECK_THROWS_AS(check_courier(replaying(errand_file("plain", 700))), Error);

  Options strict = replaying(errand_file("forbidden", 7));
  CHECK(check_courier(strict).refusals.contains("forbidden errands"));
  strict.strict = true;
  CHECK(check_courier(strict).findings.size() == 1);
}

TEST_CASE("a property may give each rank its own expectation, with a bound") {
  CHECK_THAT(check<consumer::RankNumber>(drawing(3)), Passes());
  const Options past_the_bound =
      replaying(R"({"format": 1, "suite": "rank-number", "case": {"world": 2, "error": 0.75}})");
  CHECK(check<consumer::RankNumber>(past_the_bound).count(Verdict::mismatch) == 1);
}

TEST_CASE("the options keep their order and meaning") {
  Options options{.world = 3,
                  .device = Device::cpu,
                  .seed = 7,
                  .cases = 12,
                  .seconds = 600,
                  .known = {write_file("known.json", R"({"format": 1, "findings": []})")},
                  .replay = {},
                  .strict = false,
                  .require_gpus = 0,
                  .out = Scratch::folder() / "out",
                  .deadline = 30,
                  .quiet = true,
                  .large = 0,
                  .shard = {.index = 1, .count = 3},
                  .replay_saved = false};
  const Result result = check<consumer::SumOfLayout>(options);
  CHECK_THAT(result, Passes());
  CHECK(result.world == 3);
  CHECK(result.seed == 7);
  CHECK(result.cases() == 4);

  options.known = {Scratch::folder() / "absent.json"};
  CHECK_THROWS_AS(check<consumer::SumOfLayout>(options), Error);
  CHECK_THROWS_AS(check<consumer::SumOfLayout>({.world = 0}), Error);
}

TEST_CASE("the environment overrides the options") {
  Options options = drawing(1);
  options.device = Device::cuda;
  const Variable device("STRIDECHECK_DEVICE", "cpu");
  SECTION("seed, cases, world and shard") {
    const Variable seed("STRIDECHECK_SEED", "9");
    const Variable cases("STRIDECHECK_CASES", "12");
    const Variable world("STRIDECHECK_WORLD", "1");
    const Variable shard("STRIDECHECK_SHARD", "1/2");
    const Result result = check<consumer::SumOfLayout>(options);
    CHECK(result.seed == 9);
    CHECK(result.world == 1);
    CHECK(result.cases() == 6);
  }
  SECTION("a time, which lifts the limit on cases") {
    const Variable time("STRIDECHECK_TIME", "1");
    options.cases = 0;
    CHECK(check<consumer::SumOfLayout>(options).cases() > 0);
  }
}

TEST_CASE("the generators and guarded tensors work with plain RapidCheck") {
  CHECK(rc::check([] {
    const Shape shape = *gen::shape();
    const Dtype dtype = *gen::dtype();
    RC_ASSERT(shape.size() <= 6U);
    RC_ASSERT((*gen::layout(shape, dtype, Access::write)).shape == shape);

    const Layout layout = *gen::layout(Dtype::float32, Access::read);
    const auto input = GuardedTensor::filled(layout, Dtype::float32, {Pattern::integers, 1000});
    const auto output = GuardedTensor::poisoned(Layout::contiguous(layout.shape), Dtype::float32, {.buffer = 1});
    output.tensor().copy_(input.tensor());
    RC_ASSERT(output.tensor().equal(input.initial_values()));
    RC_ASSERT(input.damage(Access::read).empty());
    RC_ASSERT(output.damage(Access::write).empty());
  }));

  const auto input = GuardedTensor::filled(Layout::contiguous({3}), Dtype::float32, {Pattern::nonzero, 9});
  input.tensor().zero_();
  CHECK_FALSE(input.damage(Access::read).empty());
}

TEST_CASE("a JSON report of release 0.1 can still be turned into JUnit and HTML") {
  const Json report = Json::parse(std::ifstream(SOURCE_DIR "/tests/compatibility/format-1/report.json"));
  const std::string junit = junit_report(report);
  const std::string html = html_report(report);
  CHECK_THAT(junit, ContainsSubstring("<failure"));
  CHECK_THAT(html, ContainsSubstring("<polyline"));
  REQUIRE_FALSE(report.at("findings").empty());
  for (const Json& finding : report.at("findings")) {
    const auto case_file = finding.at("case_file").get<std::string>();
    CHECK_THAT(junit, ContainsSubstring(case_file));
    CHECK_THAT(html, ContainsSubstring(case_file));
  }
}
