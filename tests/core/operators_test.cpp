#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <set>
#include <stridecheck/placed_generators.hpp>
#include <stridecheck/search/known_list.hpp>
#include <stridecheck/suites/operators/function_cases.hpp>
#include <stridecheck/suites/operators/program_judge.hpp>

#include "for_all.hpp"

namespace stridecheck::detail::operators_test {
namespace {

using Catch::Matchers::ContainsSubstring;

std::vector<CasePtr> drawn_programs(int world, std::uint64_t rounds) {
  const ProgramSource source(Json::object());
  std::vector<CasePtr> drawn;
  for (const std::string& turn : source.turns()) {
    const auto generate = source.generator({.world = world, .operation = turn});
    for (std::uint64_t round = 0; round < rounds; ++round) drawn.push_back(generate({1, drawn.size(), 1, 0}));
  }
  return drawn;
}

Json sum_of_two() {
  return Json::parse(R"({"mesh": {"tp": 2}, "steps": [{"operator": "sum", "arguments": [{"input": 0}]}],
    "inputs": [{"layout": {"shape": [2]}, "values": [1, 2], "placements": {"tp": {"kind": "sharded"}}}]})");
}

HostTensor floats(std::vector<float> values) {
  const Shape shape{std::ssize(values)};
  return HostTensor::holding(Dtype::float32, shape, std::move(values));
}

/// The verdict on `sum_of_two`, where one device has 3 and its noisy runs lie a little off.
Outcome judged(const HostObservations& observations) {
  const Program program = read_program(sum_of_two());
  const HostObservation plain{{{"1 result 0", floats({3})}}, {{"steps", 1}}};
  const auto with_noise = [](double /*roundoff*/) { return NoisyRuns{{{{{"1 result 0", floats({3.000002F})}}}}}; };
  const ProgramReference reference(program, OperatorTable(Json::object()), plain, with_noise);
  return ProgramJudge(program, reference, observations).outcome();
}

HostObservation with_result(float value) { return {{{"1 result 0", floats({value})}}, Json::object()}; }

HostObservation with_error() {
  return {{}, {{"error", {{"prefix", 1}, {"text", "KeyError: no"}, {"signature", "KeyError at a.py:1 in f"}}}}};
}

}  // namespace

TEST_CASE("the pieces of a placed tensor make up its values, and fit its dtype") {
  const int world = GENERATE(1, 2, 3, 4, 6);
  const Dtype dtype =
      GENERATE(Dtype::float32, Dtype::bfloat16, Dtype::int32, Dtype::int8, Dtype::uint8, Dtype::boolean);
  for_all(gen::mesh(world), 4, [&](const MeshShape& shape) {
    const Mesh mesh = mesh_of(shape);
    REQUIRE(mesh.world() == world);
    for_all(gen::placed_tensor(shape, dtype), 25, [&](const PlacedTensor& whole) {
      CAPTURE(mesh_text(shape), whole);
      const auto copies = assemble(mesh, whole.placements, whole.layout.shape, [&](int rank, const Shape& expected) {
        const Piece piece = piece_of(whole, mesh, rank);
        REQUIRE(piece.layout.shape == expected);
        const auto is_held = [&](double value) {
          return !std::isfinite(value) || decode(dtype, encode_exact(dtype, value)) == value;
        };
        REQUIRE(std::ranges::all_of(piece.values, is_held));
        return Copy{rank, HostTensor::of_numbers(expected, piece.values)};
      });
      for (const Copy& copy : copies) {
        const std::vector<double> joined = copy.tensor.numbers();
        CHECK(TensorValues(joined.begin(), joined.end()) == whole.values);
      }
    });
  });
}

TEST_CASE("meshes have one axis or two, and either of two may have size one") {
  std::set<MeshShape> seen;
  for_all(gen::mesh(4), 200, [&](const MeshShape& shape) { seen.insert(shape); });
  CHECK(seen == std::set<MeshShape>{{{Axis::tp, 4}},
                                    {{Axis::dp, 2}, {Axis::tp, 2}},
                                    {{Axis::dp, 1}, {Axis::tp, 4}},
                                    {{Axis::dp, 4}, {Axis::tp, 1}}});
}

TEST_CASE("a drawn program reads back as it was, and the draws reach every feature") {
  const ProgramSource source(Json::object());
  std::set<std::string> features;
  std::set<std::string> operators;
  for (const CasePtr& drawn : drawn_programs(GENERATE(2, 4), 5)) {
    CAPTURE(drawn->describe());
    REQUIRE(source.read(Json::parse(drawn->json().dump()))->json() == drawn->json());
    features.insert(drawn->feature_names().begin(), drawn->feature_names().end());
    operators.insert(drawn->operation());
  }
  CHECK(operators.size() > 230);
  for (const char* feature : {"sharded",
                              "pending_sum",
                              "pending_average",
                              "pending_max",
                              "pending_min",
                              "uneven",
                              "empty_shard",
                              "two_axes",
                              "gradient",
                              "sharded_gradient",
                              "pending_gradient",
                              "transposed_gradient",
                              "negative_dim",
                              "keepdim",
                              "out",
                              "reduction=sum",
                              "ignored_index",
                              "negative_index",
                              "repeated_index",
                              "ties",
                              "nan",
                              "infinity",
                              "past_2_24",
                              "half_precision",
                              "integer",
                              "bool",
                              "complex",
                              "gaps",
                              "permuted",
                              "offset",
                              "after=view"}) {
    CAPTURE(feature);
    CHECK(features.contains(feature));
  }
}

TEST_CASE("each repair and each shrink step of a program can be stored") {
  const auto programs = drawn_programs(4, 1);
  for (std::size_t number = 0; number < programs.size(); number += 5) {
    CAPTURE(programs[number]->describe());
    for (const CaseFeature& feature : programs[number]->features()) {
      CAPTURE(feature.name);
      REQUIRE_NOTHROW(read_program(feature.repaired()->json()));
    }
    for (const auto& [pass, candidates] : programs[number]->shrink_passes()) {
      for (const CasePtr& smaller : candidates) REQUIRE_NOTHROW(read_program(smaller->json()));
    }
  }
}

TEST_CASE("a wrong program is refused with its place") {
  const auto [place, value, complaint] = GENERATE(table<const char*, const char*, const char*>({
      {"/steps/0/operator", R"("load")", "has no operator \"load\""},
      {"/steps/0/arguments/0", R"({"input": 1})", "at case.steps[0].arguments[0].input"},
      {"/steps/0/arguments/0", R"({"step": 0})", "the first step has no earlier result"},
      {"/steps/0/options", R"({"dim": {"dim": 0}})", "\"of\" beside \"dim\""},
      {"/inputs/0/values", "[1]", "its shape needs 2 values, and it has 1"},
      {"/inputs/0/placements/tp/dim", "1", "does not fit the rest of the case"},
      {"/mesh", R"({"tq": 2})", "tq"},
      {"/mesh", R"({"dp": 8, "tp": 8})", "at most 16 ranks"},
  }));
  Json stored = sum_of_two();
  stored[Json::json_pointer(place)] = Json::parse(value);
  CHECK_THROWS_WITH(ProgramSource(Json::object()).read(stored), ContainsSubstring(complaint));
}

TEST_CASE("a program's verdict tells rounding from a fault, and a refusal from an error on one rank") {
  CHECK(judged({with_result(3), with_result(3)}).exact);
  const Outcome rounded = judged({with_result(3.000004F), with_result(3.000004F)});
  CHECK((rounded.verdict == Verdict::match && !rounded.exact));
  CHECK(judged({with_result(3.001F), with_result(3.001F)}).verdict == Verdict::mismatch);
  CHECK_THAT(judged({with_result(3), with_result(3.000004F)}).summary,
             ContainsSubstring("differs from a lower rank's"));
  CHECK(judged({with_error(), with_error()}).verdict == Verdict::refused);
  const Outcome on_one_rank = judged({with_result(3), with_error()});
  CHECK((on_one_rank.verdict == Verdict::error && on_one_rank.rank == 1 && on_one_rank.operation == "sum"));
}

TEST_CASE("a jump from noise in exact inputs widens no bound, and one from an earlier rounding does") {
  const std::vector<HostObservation> jumps{{{{"floor", floats({1})}}}};
  const double roundoff = unit_roundoff(Dtype::float32);
  CHECK(bound_from_spread("floor", floats({2}), {.in_inputs = jumps}, roundoff).number(0) < 0.001);
  CHECK(bound_from_spread("floor", floats({2}), {.in_results = jumps}, roundoff).number(0) >= 1);
}

TEST_CASE("where there are pending terms, a steep slope widens the bound and a jump does not") {
  const auto bound_of_two = [](float under_noise, float under_magnified_noise) {
    const NoisyRuns runs{.in_inputs = {{{{"y", floats({under_noise})}}}},
                         .magnified_in_inputs = {{{{"y", floats({under_magnified_noise})}}}}};
    return bound_from_spread("y", floats({2}), runs, unit_roundoff(Dtype::float32)).number(0);
  };
  CHECK(bound_of_two(2.01F, 2.16F) > 0.039);
  CHECK(bound_of_two(2.01F, 2.16F) < 0.041);
  CHECK(bound_of_two(1, 1) < 0.001);
  CHECK(bound_of_two(1, std::nanf("")) < 0.001);
}

TEST_CASE("a program may write a position with a point, and may not leave out a placement's kind") {
  Json written = sum_of_two();
  written["steps"][0]["arguments"][0]["input"] = 0.0;
  CHECK(write_value(read_program(written)).dump() == write_value(read_program(sum_of_two())).dump());
  written["inputs"][0]["placements"]["tp"] = {{"dim", 0}};
  CHECK_THROWS_WITH(read_program(written), ContainsSubstring("kind"));
}

TEST_CASE("a known entry stands for each operation that it lists") {
  Json entry{
      {"suite", "operators"},  {"subject", "dtensor"},     {"backend", "gloo"},           {"device", "cpu"},
      {"verdict", "mismatch"}, {"trigger", Json::array()}, {"also_in", {"mean", "prod"}}, {"case", sum_of_two()}};
  entry["case"]["operation"] = "sum";
  std::vector<std::string> operations;
  for (const StoredCase& stored : known_list_from(Json{{"format", 1}, {"findings", {entry}}}.dump(), "list.json"))
    operations.push_back(ProgramSource(Json::object()).read(stored.content)->operation());
  CHECK(operations == std::vector<std::string>{"sum", "mean", "prod"});
}

TEST_CASE("a known entry stands for each backend that it lists, with all of its operations") {
  Json entry{{"suite", "operators"},  {"subject", "dtensor"},     {"backend", "gloo"},   {"device", "cpu"},
             {"verdict", "mismatch"}, {"trigger", Json::array()}, {"also_in", {"mean"}}, {"case", sum_of_two()}};
  entry["case"]["operation"] = "sum";
  const auto entries_about = [&](const std::string& backend, Device device) {
    const Target target{"operators", "dtensor", backend, device};
    return std::ranges::count_if(known_list_from(Json{{"format", 1}, {"findings", {entry}}}.dump(), "list.json"),
                                 [&](const StoredCase& stored) { return is_about(stored, target); });
  };
  CHECK(entries_about("nccl", Device::cuda) == 0);
  entry["also_on"] = Json::parse(R"([{"backend": "nccl", "device": "cuda"}])");
  CHECK(entries_about("nccl", Device::cuda) == 2);
  CHECK(entries_about("gloo", Device::cpu) == 2);
  CHECK(entries_about("gloo", Device::cuda) == 0);
  entry["also_on"][0].erase("device");
  CHECK_THROWS_WITH(entries_about("nccl", Device::cuda), ContainsSubstring("device"));
}

TEST_CASE("a function's cases keep to its signature as they shrink") {
  const ShardedSignature signature{
      .name = "lookup",
      .inputs = {{"table", "rows 3", sharded(Axis::tp, -2)},
                 {.name = "ids", .dims = "tokens", .placements = sharded(Axis::dp, 0), .indices_below = "rows"}},
      .outputs = {{"found"}},
      .even_shards = true};
  const FunctionSource source(std::make_shared<const ShardedSignature>(checked_signature(signature)));
  for (std::uint64_t draw = 0; draw < 30; ++draw) {
    for (const auto& [pass, candidates] : source.generator({.world = 4})({1, draw, 1, 0})->shrink_passes()) {
      for (const CasePtr& smaller : candidates) {
        const auto& drawn = smaller->as<FunctionCase>();
        const Shape& table = drawn.inputs[0].layout.shape;
        REQUIRE((table[0] % drawn.mesh.at(Axis::tp) == 0 && table[1] == 3));
        REQUIRE(std::ranges::max(drawn.inputs[1].values) < static_cast<double>(table[0]));
        REQUIRE(source.read(smaller->json())->json() == smaller->json());
      }
    }
  }
}

TEST_CASE("a signature that no case could have is refused") {
  const auto complaint_about = [](const ShardedSignature::Input& input) {
    return checked_signature({"f", {input}, {{"y"}}});
  };
  CHECK_THROWS_WITH(complaint_about({"x", "rows", sharded(Axis::tp, 1)}), ContainsSubstring("has 1 dimension"));
  CHECK_THROWS_WITH(complaint_about({"y", "rows"}), ContainsSubstring("a name of its own"));
  CHECK_THROWS_WITH(complaint_about({.name = "x", .dims = "rows", .indices_below = "row"}), ContainsSubstring("rows"));
}

}  // namespace stridecheck::detail::operators_test
