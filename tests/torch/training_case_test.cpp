#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <set>
#include <stridecheck/catch2.hpp>
#include <stridecheck/suites/training/reference.hpp>
#include <stridecheck/training.hpp>
#include <subjects/libtorch/subject.hpp>

#include "drawn_cases.hpp"

using namespace stridecheck;
using namespace stridecheck::detail;
using namespace stridecheck::libtorch;
using namespace stridecheck::testing;
using Catch::Matchers::ContainsSubstring;

namespace {

std::shared_ptr<const CaseSource> source_for(const EngineSpec& spec, bool resumes = true) {
  return source_of<TrainingCases>({{"engine", write_value(spec)}, {"resumes", resumes}, {"leanings", {"offload"}}}, {});
}

Json training_json(const std::string& members) { return Json::parse(R"({"operation": "train", )" + members + "}"); }

TrainingCase read_training(const std::string& members) { return TrainingCases::read_case(training_json(members)); }

}  // namespace

TEST_CASE("a suite's draws, shrinks and repairs survive JSON, and a repair removes its feature") {
  const auto make = GENERATE(&sharding_check<Subject<FlatSharder>>, &offload_check<Subject<HostOffloader>>,
                             &loss_scaling_check<Subject<AmpScaler>>, &embedding_check<Subject<ParallelEmbedding>>,
                             &checkpoint_check<Subject<ShardCheckpointer>>);
  for (const AnyProperty& property : make().parts.properties(Device::cpu)) {
    const CaseSource& source = *property.cases.source;
    for (const std::string& operation : property.cases.offered(3)) {
      for_all_draws(source, {3, Device::cpu, operation}, 40, [&](const AnyCase& drawn) {
        check_features(source, drawn);
        for (const CasePtr& member : family_of(drawn)) {
          const CasePtr again = source.read(member->json());
          REQUIRE(again->json() == member->json());
          if (operation == "train") REQUIRE((again->as<TrainingCase>() == member->as<TrainingCase>()));
        }
      });
    }
  }
}

TEST_CASE("training draws reach every registered feature that is not for files alone") {
  EngineSpec spec = Trainer::spec();
  spec.sparse_gradients = true;
  std::set<std::string> seen;
  // A case on a mesh keeps its world size, so half of the draws have no mesh.
  for (const bool has_axes : {false, true}) {
    if (has_axes) spec.axes = {all_axes.begin(), all_axes.end()};
    for_all_draws(*source_for(spec), {4}, 1000, [&](const AnyCase& drawn) {
      seen.insert(drawn.feature_names().begin(), drawn.feature_names().end());
    });
  }
  const std::vector<std::string> registered = source_for(spec)->every_feature();
  CHECK(registered.size() > 60);
  std::vector<std::string> missed;
  std::ranges::copy_if(registered, std::back_inserter(missed),
                       [&](const std::string& name) { return !seen.contains(name); });
  // No parameter is a lazy view. Two need the user's own model, and four a case file or a config file.
  CHECK(missed == std::vector<std::string>{"bucket_size=", "overlap=false", "irregular_windows", "conjugate",
                                           "negative", "float32_norms", "odd_scale", "autocast"});
}

TEST_CASE("an engine that needs epochs gets only the windows that a data loader gives") {
  EngineSpec spec = Trainer::spec();
  spec.lacks.push_back({"irregular_windows"});
  int with_a_second_epoch = 0;
  for_all_draws(*source_for(spec), {2}, 300, [&](const AnyCase& drawn) {
    for (const CasePtr& member : family_of(drawn)) {
      const auto& plan = member->as<TrainingCase>();
      const auto first_short =
          std::ranges::find_if(plan.steps, [](const Step& step) { return step.micro_batches > 0; });
      const auto epoch = static_cast<std::size_t>(first_short - plan.steps.begin()) + 1;
      for (std::size_t step = 0; step < plan.steps.size(); ++step) {
        REQUIRE(plan.steps[step].micro_batches.value_or(0) < plan.accumulation);
        REQUIRE(plan.steps[step].micro_batches == plan.steps[step % epoch].micro_batches);
      }
      with_a_second_epoch += epoch < plan.steps.size() ? 1 : 0;
    }
  });
  CHECK(with_a_second_epoch > 0);
  const Json irregular = training_json(R"("layers": [{}], "accumulation": 2, "steps": [{"micro_batches": 1}, {}])");
  CHECK_THROWS_WITH(source_for(spec)->read(irregular), ContainsSubstring("irregular_windows"));
}

TEST_CASE(
    "where a case is called exact, float64 gives the same gradients, and the same weights but for their rounding") {
  int exact = 0;
  for_all_draws(*source_for(Trainer::spec()), {2}, 200, [&](const AnyCase& drawn) {
    const auto& plan = drawn.as<TrainingCase>();
    if (!has_exact_weights(plan) || !plan.master_weights || plan.wrong_input_dtype || plan.stray_id ||
        plan.tokens > plan.positions)
      return;
    ++exact;
    const Snapshots narrow = OneDeviceRun(plan, at::kCPU).run();
    OneDeviceRun::Perturbation unnudged{.skips = {}, .number = 0};
    for (const Snapshot& snapshot : std::span(narrow).subspan(1)) unnudged.skips.push_back(snapshot.skipped);
    const Snapshots wide = OneDeviceRun(plan, at::kCPU, unnudged).run();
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

TEST_CASE("a rate schedule counts updates and not steps, and is drawn only for an engine that declares it") {
  const std::string members = R"("layers": [{}], "scaling": {"initial": 2}, "rate_schedule": "halving",
      "steps": [{}, {"spike": {}}, {}])";
  const Snapshots snapshots = OneDeviceRun(read_training(members), at::kCPU).run();
  REQUIRE(snapshots.at(2).skipped);
  CHECK((snapshots[2].weights[0] - snapshots.at(3).weights[0]).equal((snapshots[3].gradients[0] / 2).to(at::kFloat)));
  CHECK(TrainingCase{.rate_schedule = RateSchedule::warm_up}.rate_factor(2) == 0.75);
  CHECK(TrainingCase{.rate_schedule = RateSchedule::cosine}.rate_factor(4) == 0.5);

  const auto undeclared = source_for({.scales_loss = true});
  for_all_draws(*undeclared, {2}, 50,
                [](const AnyCase& drawn) { CHECK_FALSE(drawn.json().contains("rate_schedule")); });
  CHECK_THROWS_WITH(undeclared->read(training_json(members)),
                    ContainsSubstring("cannot run a case with rate_schedule"));
}

TEST_CASE("an unused parameter's gradient is absent or zero, as the engine declares") {
  const std::string members = R"("layers": [{}, {}], "momentum": 0.5, "steps": [{}, {"unused": [{"layer": 1}]}])";
  const auto moves = [](const TrainingCase& plan) {
    const Snapshots snapshots = OneDeviceRun(plan, at::kCPU).run();
    return !snapshots.at(2).weights[1].equal(snapshots[1].weights[1]);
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

TEST_CASE("a forward pass that overflows in float16 ends the comparison") {
  // The scores of the second step's attention overflow.
  const TrainingCase plan = read_training(R"("dtype": "fp16", "optimizer": "adam", "scaling": {"initial": 2},
      "layers": [{"kind": "gated_mlp"}, {"kind": "gated_mlp", "chained": true}, {"kind": "encoder", "chained": true}],
      "seed": 42624783, "steps": [{}, {}, {}, {}], "width": 2)");
  CHECK(OneDeviceRun(plan, at::kCPU).run().size() - 1 == 1);
}

TEST_CASE("no repair and no smaller case leaves what the spec pins") {
  EngineSpec spec = Trainer::spec();
  spec.pinned = {{"dtype", "bfloat16"}, {"accumulation", 2}, {"engine", {{"stage", 2}, {"overlap", "free"}}}};
  std::set<bool> overlaps;
  for_all_draws(*source_for(spec), {2}, 20, [&](const AnyCase& drawn) {
    overlaps.insert(drawn.as<TrainingCase>().engine.contains("overlap"));
    CHECK(contains(pinned_features(drawn), "half_precision"));
    for (const CasePtr& member : family_of(drawn)) {
      const auto& within = member->as<TrainingCase>();
      CHECK((within.dtype == Dtype::bfloat16 && within.accumulation == 2 && within.option("stage", 0) == 2));
    }
  });
  CHECK(overlaps.size() == 2);
}

TEST_CASE("a gradient's bound does not grow with another parameter's gradient") {
  const auto bound_of_norm = [](const std::string& steps) {
    const TrainingCase drawn =
        read_training(R"("width": 3, "dtype": "bfloat16", "layers": [{"kind": "norm"}, {}], "steps": )" + steps);
    return libtorch_reference(drawn, at::kCPU).within_rounding("1/gradient/0", drawn.dtype).full_bound().numbers();
  };
  CHECK(bound_of_norm(R"([{"spike": {"kind": "huge", "tensor": 1}}])") == bound_of_norm("[{}]"));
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
  const auto source = source_for(spec, /*resumes=*/false);
  std::set<std::string> seen;
  for_all_draws(*source, {2}, 150, [&](const AnyCase& drawn) {
    const Trigger& names = drawn.feature_names();
    seen.insert(names.begin(), names.end());
    CHECK_FALSE(holds({"offload", "stage=0"}, names));
    for (const auto& feature : drawn.features()) {
      const Trigger after = feature.repaired()->feature_names();
      CHECK(holds({"!clipping|resume|adaptive"}, after));
      CHECK_FALSE(holds(spec.lacks[0], after));
    }
  });
  CHECK(holds({"stage=0", "stage=1", "stage=2", "offload", "loss_scaling"}, {seen.begin(), seen.end()}));
  const auto read_for_engine = [&](const std::string& members) {
    return source->read(training_json(R"("layers": [{}], )" + members))->as<TrainingCase>();
  };
  CHECK(read_for_engine(R"("engine": {"Stage": 0.0})").engine.empty());
  CHECK_THROWS_WITH(read_for_engine(R"("engine": {"stag": 1})"), ContainsSubstring("mean \"stage\""));
  CHECK_THROWS_WITH(read_for_engine(R"("engine": {"stage": 3})"), ContainsSubstring("one of [0,1,2]"));
  CHECK_THROWS_WITH(read_for_engine(R"("scaling": {"initial": 2})"),
                    ContainsSubstring("cannot run a case with loss_scaling"));
}

TEST_CASE("a typo in an engine's spec is an error, and never a condition that silently fails") {
  const auto drawing = [](const EngineSpec& spec) { return source_for(spec)->generator({2}); };
  CHECK_THROWS_WITH(drawing({.lacks = {{"clipping", "flaot16"}}}), ContainsSubstring("mean \"float16\""));
  CHECK_THROWS_WITH(drawing({.options = {{"offload", {true}, "", {"!stage=0"}}}}), ContainsSubstring("stage=0"));
  CHECK_THROWS_WITH(drawing({.options = {{"offload", {true}, "ofload"}}}), ContainsSubstring("mean \"offload\""));
  CHECK_THROWS_WITH(drawing({.dimensions = {"no such thing"}}), ContainsSubstring("no such thing"));
}
