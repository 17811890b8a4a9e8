#include <catch2/matchers/catch_matchers_string.hpp>
#include <set>
#include <stridecheck/catch2.hpp>
#include <stridecheck/collectives.hpp>
#include <stridecheck/suites/collectives/property.hpp>
#include <stridecheck/suites/collectives/source.hpp>

#include "drawn_cases.hpp"

using namespace stridecheck;
using namespace stridecheck::detail;
using namespace stridecheck::testing;
using Catch::Matchers::ContainsSubstring;

namespace {

struct HasSettings : subjects::Safe {
  static CollectiveSpec spec() { return {.settings = {{"launch", {"grouped", "graph"}}}, .sub_groups = true}; }
};

struct TakesPointers {
  static CollectiveSpec spec() {
    return {
        .lacks = {"complex", "negative", "overlap", "gaps", "permuted", "float16", "bfloat16", "indivisible", "empty"}};
  }
};

template <class Subject>
std::shared_ptr<const CaseSource> source_for() {
  return collectives_source(Collectives::declared<Subject>(), {});
}

template <class Test>
void for_all_cases(std::uint64_t count, std::initializer_list<int> worlds, Test test) {
  for (const int world : worlds) {
    for (const std::string_view operation : operation_names) {
      if (world == 1 && operation == "send") continue;
      for_all_draws(*source_for<HasSettings>(), {world, Device::cuda, std::string(operation)}, count, test);
    }
  }
}

/// What the reference makes of one piece from each rank.
RightValues reduce_on_one_device(const std::vector<at::Tensor>& pieces, ReduceOp op, bool exact) {
  const HostTensor terms = host_view(at::stack(pieces));
  const HostTensor bound = reduction_bound(terms, op, exact);
  RightValues right = libtorch_reducer(at::kCPU)(terms, op, /*rounds=*/!bound.defined());
  right.bound = bound;
  return right;
}

Comparison compare_elements(const at::Tensor& got, const RightValues& right) {
  return stridecheck::detail::compare_elements(host_view(got), right);
}

/// Reduces as a backend would: in the given order, rounding to the dtype at every step.
at::Tensor reduce_stepwise(const std::vector<at::Tensor>& pieces, ReduceOp op, bool scale_first) {
  const at::ScalarType dtype = pieces[0].scalar_type();
  const auto rounded = [&](const at::Tensor& wide) { return wide.to(dtype).to(at::kDouble); };
  const double scale = op.kind == ReduceOp::avg ? 1.0 / static_cast<double>(pieces.size()) : op.factor;
  const at::Tensor factor = rounded(at::scalar_tensor(scale, at::kDouble));
  at::Tensor result;
  for (const at::Tensor& piece : pieces) {
    const at::Tensor term = scale_first ? rounded(piece.to(at::kDouble) * factor) : piece.to(at::kDouble);
    result = !result.defined() ? term : rounded(op.kind == ReduceOp::product ? result * term : result + term);
  }
  return (scale_first ? result : result * scale).to(dtype);
}

std::vector<at::Tensor> pieces_of(const CollectiveCase& call) {
  std::vector<at::Tensor> pieces;
  for (int rank = 0; rank < call.world; ++rank) {
    pieces.push_back(
        GuardedTensor::filled(Layout::contiguous(call.shape), call.dtype, values_for(call), {1, rank}).tensor());
  }
  return pieces;
}

}  // namespace

TEST_CASE("drawn cases, their shrinks and their repairs all survive JSON") {
  for_all_cases(25, {1, 2, 3}, [](const AnyCase& drawn) {
    CHECK(std::ranges::all_of(family_of(drawn), [](const CasePtr& member) {
      return member->json().get<CollectiveCase>() == member->as<CollectiveCase>();
    }));
  });
}

TEST_CASE("repairing a feature of a collective removes it") {
  const auto source = source_for<HasSettings>();
  for_all_cases(60, {2, 3, max_world}, [&](const AnyCase& drawn) { check_features(*source, drawn); });
}

TEST_CASE("layouts are drawn apart for each rank and argument, and sometimes alike") {
  int apart = 0;
  int alike = 0;
  for_all_draws(*source_for<subjects::Safe>(), {2, Device::cpu, "all_gather"}, 300, [&](const AnyCase& drawn) {
    const auto& call = drawn.as<CollectiveCase>();
    const auto buffers = all_buffers(call);
    std::set<std::string> layouts;
    for (const Buffer& buffer : buffers) layouts.insert(cat(buffer.layout));
    apart += layouts.size() == buffers.size() ? 1 : 0;
    alike += layouts.size() == 1 && !call.layouts.empty() ? 1 : 0;
  });
  CHECK(apart > 10);
  CHECK(alike > 10);
}

TEST_CASE("what a subject lacks is neither drawn nor taken from a file, and timing is drawn for GPUs alone") {
  const Json declared = Collectives::declared<TakesPointers>();
  std::map<Device, int> timed;
  int with_offsets = 0;
  for (const Device device : {Device::cpu, Device::cuda}) {
    for_all_draws(*source_for<TakesPointers>(), {3, device, "all_gather"}, 200, [&](const AnyCase& drawn) {
      const auto& call = drawn.as<CollectiveCase>();
      CHECK_NOTHROW(Collectives::bind(call, declared));
      for (const auto& [slot, layout] : call.layouts) {
        CHECK(layout.is_contiguous());
        with_offsets += layout.offset > 0 ? 1 : 0;
      }
      timed[device] += call.timing != Timing{} ? 1 : 0;
    });
  }
  CHECK(with_offsets > 50);
  CHECK(timed[Device::cpu] == 0);
  CHECK(timed[Device::cuda] > 10);
  CHECK_THROWS_WITH(Collectives::bind({.dtype = Dtype::complex64}, declared), ContainsSubstring("has complex"));
  CHECK_THROWS_WITH(Collectives::bind({.settings = {{"launch", "grahp"}}}, Collectives::declared<HasSettings>()),
                    ContainsSubstring("mean \"graph\""));
}

TEST_CASE("a typo in what a subject lacks is an error") {
  struct Typo {
    static CollectiveSpec spec() { return {.lacks = {"compelx"}}; }
  };
  CHECK_THROWS_WITH(source_for<Typo>()->generator({2, Device::cpu, "all_gather"}),
                    ContainsSubstring("mean \"complex\""));
}

TEST_CASE("every order of reduction meets the oracle, which is exact where it says so and checks most elements") {
  Choices choices(1);
  for (const Dtype dtype :
       {Dtype::float8_e4m3fn, Dtype::float8_e5m2, Dtype::float16, Dtype::bfloat16, Dtype::float32, Dtype::float64}) {
    for (const ReduceOp op : {ReduceOp(ReduceOp::sum),
                              {ReduceOp::avg},
                              {ReduceOp::product},
                              {ReduceOp::premul_sum, 4},
                              {ReduceOp::premul_sum, 0.3}}) {
      for (int variant = 0; variant < 3 * max_world; ++variant) {
        CollectiveCase call{.world = 1 + variant / 3,
                            .dtype = dtype,
                            .shape = {2000},
                            .reduce_op = op,
                            .full_range = variant % 3 == 0,
                            .exponent = variant % 3 == 1 ? lowest_exponent : highest_exponent};
        normalise_call(call);
        CAPTURE(compact_text(call));
        std::vector<at::Tensor> pieces = pieces_of(call);
        const RightValues expected = reduce_on_one_device(pieces, op, reduces_exactly(call));
        if (reduces_exactly(call)) CHECK_FALSE(expected.bound.defined());
        for (const bool scale_first : {false, true}) {
          choices.shuffle(pieces);
          const Comparison comparison = compare_elements(reduce_stepwise(pieces, op, scale_first), expected);
          CAPTURE(comparison.lines);
          CHECK(comparison.wrong.empty());
          // Past a dozen ranks, some order of a product over the full range overflows for half of the elements.
          const bool overflows_often = op.kind == ReduceOp::product && call.full_range && call.world > 12;
          if (item_size(dtype) > 1) CHECK(comparison.checked * (overflows_often ? 2 : 1) > comparison.unchecked);
        }
      }
    }
  }
}

TEST_CASE("products and logical reductions do not saturate") {
  for (const ReduceOp op : {ReduceOp::sum, ReduceOp::product, ReduceOp::band, ReduceOp::bor}) {
    for (const Dtype dtype : {Dtype::boolean, Dtype::int8}) {
      const CollectiveCase call{.world = max_world, .dtype = dtype, .shape = {1000}, .reduce_op = op};
      const at::Tensor result =
          torch_tensor(reduce_on_one_device(pieces_of(call), op, /*exact=*/true).value).to(at::kLong);
      CAPTURE(compact_text(call));
      CHECK((result == std::get<0>(result.mode())).sum().item<int>() < 800);
    }
  }
}

TEST_CASE("a complex average may spread an infinity to the other part, as it does on one device") {
  const std::vector pieces{at::view_as_complex(at::tensor({unbounded, 1.0}).view({1, 2})),
                           at::ones({1}, at::kComplexDouble)};
  CHECK(compare_elements(at::stack(pieces).mean(0), reduce_on_one_device(pieces, ReduceOp::avg, false)).wrong.empty());
  CHECK_FALSE(
      compare_elements(at::stack(pieces).mean(0), reduce_on_one_device(pieces, ReduceOp::sum, false)).wrong.empty());
}

TEST_CASE("a minimum may keep or skip a NaN, and nothing else") {
  const auto one = [](double value) { return at::full({1}, value, at::kFloat); };
  const RightValues expected = reduce_on_one_device({one(1), one(std::nan("")), one(5)}, ReduceOp::min, false);
  CHECK(compare_elements(one(1), expected).wrong.empty());
  CHECK(compare_elements(one(std::nan("")), expected).wrong.empty());
  CHECK_FALSE(compare_elements(one(5), expected).wrong.empty());
}

TEST_CASE("a minimum may skip a signalling NaN too") {
  const at::Tensor number = at::ones({1}, at::kDouble);
  const at::Tensor signalling = at::full({1}, 0x7FF0000000000001, at::kLong).view(at::kDouble);
  CHECK(compare_elements(number, reduce_on_one_device({number, signalling}, ReduceOp::min, false)).wrong.empty());
  CHECK(compare_elements(number, reduce_on_one_device({signalling, number}, ReduceOp::max, false)).wrong.empty());
}

TEST_CASE("a case that cannot be run is refused with the place and the cause") {
  const auto read = [](const std::string& members) { return Json::parse("{" + members + "}").get<CollectiveCase>(); };
  const std::string call = R"("operation": "all_reduce", "shape": [2, 2], )";
  CHECK(read(call + R"("dtype": "Torch.Half")").dtype == Dtype::float16);
  CHECK_THROWS_WITH(read(call + R"("dtype": "flaot32")"),
                    ContainsSubstring("case.dtype") && ContainsSubstring("mean \"float32\""));
  CHECK_THROWS_WITH(read(call + R"("root": 1)"), ContainsSubstring("means nothing"));
  CHECK_THROWS_WITH(read(call + R"("timing": {"late_rank": 2})"), ContainsSubstring("below 2"));
  CHECK_THROWS_WITH(read(call + R"("timing": {"microseconds": 1e9})"), ContainsSubstring("case.timing.microseconds"));
  CHECK_THROWS_WITH(read(call + R"("outsiders": [3])"), ContainsSubstring("from 0 to 2"));
  CHECK_THROWS_WITH(read(call + R"("outsiders": [1, 1])"), ContainsSubstring("twice"));
  CHECK_THROWS_WITH(read(call + R"("sequence": {"after": [{}]})"), ContainsSubstring("set \"mode\""));
  CHECK_THROWS_WITH(read(call + R"("sequence": {"mode": "coalesced", "after": [{"operation": "reduce"}]})"),
                    ContainsSubstring("coalesced calls are all"));
  CHECK_THROWS_WITH(Collectives::bind(read(call + R"("sequence": {"mode": "Asynchronous"})"), {}),
                    ContainsSubstring("has asynchronous all_reduce"));
  CHECK_THROWS_WITH(read(call + R"("world": 17)"), ContainsSubstring("from 1 to 16"));
  CHECK_THROWS_WITH(read(call + R"("dtype": "complex64", "reduce_op": "max")"),
                    ContainsSubstring("no max of complex64"));
  CHECK_THROWS_WITH(read(call + R"("layouts": [{"rank": 0, "strides": [1]}])"),
                    ContainsSubstring("case.layouts[0].strides"));
  CHECK_THROWS_WITH(read(call + R"("layouts": [{"rank": 0, "strides": [0, 1]}])"),
                    ContainsSubstring("must not overlap"));
  CHECK_THROWS_WITH(read(call + R"("layouts": [{"rank": 0, "argument": "input"}])"),
                    ContainsSubstring("one of [tensor]"));
  CHECK_THROWS_WITH(read(call + R"("layouts": [{"rank": 0, "strides": [9223372036854775807, 1]}])"),
                    ContainsSubstring("whole number"));
  CHECK_THROWS_WITH(read(R"("operation": "all_reduce", "shape": [1e8, 1e8, 1e8])"), ContainsSubstring("at most"));
  CHECK_THROWS_WITH(read(call + R"("layouts": [{"rank": 0, "strides": [6e10, 6e10]}])"), ContainsSubstring("spans"));
  CHECK_THROWS_WITH(Collectives::bind(read(R"("operation": "all_gather", "shape": [1e8])"), {}),
                    ContainsSubstring("MiB"));
}
