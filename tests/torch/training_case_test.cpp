#include <catch2/catch_template_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <libtorch/subject.hpp>
#include <set>
#include <stridecheck/catch2.hpp>
#include <stridecheck/training.hpp>

#include "../core/for_all.hpp"

using namespace stridecheck;
using namespace stridecheck::detail;
using Catch::Matchers::ContainsSubstring;

namespace {

using Offload = Suite<OffloadPart>;

template <class P>
rc::Gen<typename P::Case> cases_of(std::string_view operation, int world) {
  const Json declared{
      {"engine", write_value(libtorch::Trainer::spec())}, {"resumes", true}, {"component", {{"resizes", true}}}};
  return P::generate({world, Device::cpu, std::string(operation), declared});
}

TrainingCase read_training(const std::string& members) {
  return std::get<TrainingCase>(Json::parse(R"({"operation": "train", )" + members + "}").get<Offload::Case>().held);
}

}  // namespace

TEMPLATE_TEST_CASE("a suite's draws, shrinks and repairs survive JSON, and a repair removes its feature", "",
                   ShardingPart, OffloadPart, ScalerPart, EmbeddingPart, CheckpointPart) {
  using P = Suite<TestType>;
  std::vector<std::string_view> operations{"train"};
  operations.insert(operations.end(), TestType::operation_names.begin(), TestType::operation_names.end());
  for (const std::string_view operation : operations) {
    for_all(cases_of<P>(operation, 3), 40, [](const typename P::Case& drawn) {
      CAPTURE(compact_text(drawn));
      std::vector<typename P::Case> family = P::shrink(drawn);
      family.push_back(drawn);
      for (const auto& feature : P::features(drawn)) {
        CAPTURE(feature.name);
        family.push_back(Space<P>::repaired(drawn, feature));
        CHECK_FALSE(contains(Space<P>::feature_names(family.back()), feature.name));
      }
      for (const auto& member : family) {
        CAPTURE(compact_text(member));
        REQUIRE((Json(member).template get<typename P::Case>().held == member.held));
      }
    });
  }
}

TEST_CASE("training draws reach every dimension") {
  std::set<std::string> seen;
  for_all(cases_of<Offload>("train", 2), 1500, [&](const Offload::Case& drawn) {
    for (const std::string& feature : Space<Offload>::feature_names(drawn)) seen.insert(feature);
    seen.insert(cat("stage=", std::get<TrainingCase>(drawn.held).option("stage", 0)));
  });
  for (const char* feature : {"linear",
                              "convolution",
                              "norm",
                              "token_embedding",
                              "position_embedding",
                              "attention",
                              "encoder",
                              "head",
                              "complex_view",
                              "buffered_probe",
                              "gaps",
                              "permuted",
                              "misaligned",
                              "scalar",
                              "empty",
                              "frozen",
                              "tied",
                              "used_twice",
                              "complex",
                              "mixed_dtypes",
                              "groups",
                              "ranks_start_apart",
                              "stage=3",
                              "bucket_size",
                              "offload=file",
                              "overlap",
                              "float16",
                              "bfloat16",
                              "accumulation_dtype",
                              "communication_dtype",
                              "clipping",
                              "momentum",
                              "adam",
                              "adamw",
                              "short_window",
                              "long_window",
                              "unused_by_rank",
                              "unused_by_micro_batch",
                              "overflow",
                              "huge_gradient",
                              "wrong_input_dtype",
                              "another_world",
                              "stray_id",
                              "long_sequence"}) {
    CAPTURE(feature);
    CHECK(seen.contains(feature));
  }
}

TEST_CASE(
    "where a case is called exact, float64 gives the same gradients, and the same weights but for their rounding") {
  int exact = 0;
  for_all(cases_of<Offload>("train", 2), 200, [&](const Offload::Case& drawn) {
    const auto& plan = std::get<TrainingCase>(drawn.held);
    if (!has_exact_weights(plan) || !plan.master_weights || plan.wrong_input_dtype || plan.stray_id ||
        plan.tokens > plan.positions)
      return;
    CAPTURE(compact_text(drawn));
    ++exact;
    const Trace narrow = OneDeviceRun(plan, at::kCPU).run();
    const Trace wide = OneDeviceRun(plan, at::kCPU, OneDeviceRun::Shadow{&narrow, 0}).run();
    for (std::size_t step = 1; step < narrow.size(); ++step) {
      CHECK(std::ranges::equal(narrow[step].gradients, wide[step].gradients,
                               [](const auto& a, const auto& b) { return !a.defined() || a.equal(b); }));
      CHECK(std::ranges::equal(narrow[step].weights, wide[step].weights,
                               [](const auto& a, const auto& b) { return a.equal(b.to(a.scalar_type())); }));
    }
  });
  CHECK(exact > 80);
}

TEST_CASE("the scale follows the sequence that hysteresis 2 is known to give") {
  ScaleMachine machine({.initial = 256, .dynamic = true, .growth_window = 2, .hysteresis = 2, .minimum = 64});
  std::vector<double> scales;
  for (const bool overflows : {true, true, true, true, false, false, true, true}) {
    machine.advance(overflows);
    scales.push_back(machine.scale());
  }
  CHECK(scales == std::vector<double>{256, 128, 64, 64, 64, 128, 128, 64});
}

TEST_CASE("an unused parameter's gradient is absent or zero, as the engine declares") {
  const std::string members = R"("layers": [{}, {}], "momentum": 0.5, "steps": [{}, {"unused": [{"layer": 1}]}])";
  const auto moves = [](const TrainingCase& plan) {
    const Trace trace = OneDeviceRun(plan, at::kCPU).run();
    return !trace.at(2).weights[1].equal(trace[1].weights[1]);
  };
  CHECK_FALSE(moves(read_training(members)));
  TrainingCase plan = read_training(members);
  plan.subject.spec = std::make_shared<const EngineSpec>(EngineSpec{.unused_gradient_is_zero = true});
  CHECK(moves(plan));
}

TEST_CASE("an overflow that depends on the order of a sum ends the comparison") {
  const auto compared_steps = [](const std::string& scale) {
    const TrainingCase plan = read_training(
        R"("dtype": "fp16", "layers": [{"parameters": [{"layout": {"shape": [40]}}]}], "scaling": {"initial": )" +
        scale + "}");
    return OneDeviceRun(plan, at::kCPU).run().size() - 1;
  };
  CHECK(compared_steps("1024") == 1);
  CHECK(compared_steps("8192") == 0);
  CHECK(compared_steps("65536") == 1);
}

TEST_CASE("a plain pattern is named") {
  const at::Tensor right = at::tensor({2.0, -4.0});
  const std::vector local{at::tensor({1.0, 1.0}), at::tensor({3.0, -9.0})};
  CHECK_THAT(pattern_of("update", right * 0.5, right, local), ContainsSubstring("times 0.5"));
  CHECK_THAT(pattern_of("update", right * 0, right, local), ContainsSubstring("no update"));
  CHECK_THAT(pattern_of("gradient", local[1], right, local), ContainsSubstring("rank 1's local gradient"));
  CHECK(pattern_of("gradient", at::tensor({5.0, 1.0}), right, local).empty());
}

TEST_CASE("a training case that cannot be run as written is refused with the place and the cause") {
  CHECK(read_training(R"("width": 3, "layers": [{"kind": "Linear"}])").layers[0].parameters[0].layout.shape ==
        Shape{3, 3});
  CHECK_THROWS_WITH(read_training(R"("layers": [])"), ContainsSubstring("needs \"layers\""));
  CHECK_THROWS_WITH(read_training(R"("layers": [{"knd": "probe"}])"),
                    ContainsSubstring("case.layers[0]") && ContainsSubstring("mean \"kind\""));
  CHECK_THROWS_WITH(read_training(R"("layers": [{"tied_to": 4}])"),
                    ContainsSubstring("/layers/0/tied_to does not fit"));
  CHECK_THROWS_WITH(read_training(R"("layers": [{}], "steps": [{"spike": {}}])"),
                    ContainsSubstring("/steps does not fit"));
  CHECK_THROWS_WITH(read_training(R"("layers": [{"parameters": [{"frozen": true}]}])"),
                    ContainsSubstring("no trainable parameter"));
}

TEST_CASE("draws, repairs and files stay within what the engine declares") {
  const EngineSpec spec{
      .options = {{.name = "stage", .values = {0, 1, 2}, .is_path = true}, {"offload", {true}, "", {"!stage=0"}}},
      .compute_dtypes = {Dtype::float16, Dtype::bfloat16},
      .scales_loss = true,
      .lacks = {{"loss_scaling", "!float16"}}};
  const Json declared{{"engine", write_value(spec)}, {"resumes", false}};
  std::set<std::string> seen;
  for_all(Offload::generate({2, Device::cpu, "train", declared}), 150, [&](const Offload::Case& drawn) {
    const auto names = Space<Offload>::feature_names(drawn);
    seen.insert(names.begin(), names.end());
    CHECK_FALSE(holds({"offload", "stage=0"}, names));
    for (const auto& feature : Offload::features(drawn)) {
      const auto after = Space<Offload>::feature_names(Space<Offload>::repaired(drawn, feature));
      CHECK(holds({"!clipping|resume|adaptive"}, after));
      CHECK_FALSE(holds(spec.lacks[0], after));
    }
  });
  CHECK(holds({"stage=0", "stage=1", "stage=2", "offload", "loss_scaling"}, {seen.begin(), seen.end()}));
  const auto bound = [&](const std::string& members) {
    return std::get<TrainingCase>(
        Space<Offload>::bound({read_training(R"("layers": [{}], )" + members)}, declared).held);
  };
  CHECK(bound(R"("engine": {"Stage": 0.0})").engine.empty());
  CHECK_THROWS_WITH(bound(R"("engine": {"stag": 1})"), ContainsSubstring("mean \"stage\""));
  CHECK_THROWS_WITH(bound(R"("engine": {"stage": 3})"), ContainsSubstring("one of [0,1,2]"));
  CHECK_THROWS_WITH(bound(R"("scaling": {"initial": 2})"), ContainsSubstring("cannot run a case with loss_scaling"));
}
