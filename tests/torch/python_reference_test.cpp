// The references in Python give what the ones in LibTorch give, on drawn cases.

#include <bridge/oracles.hpp>
#include <stridecheck/catch2.hpp>
#include <stridecheck/collectives.hpp>
#include <stridecheck/suites/collectives/property.hpp>
#include <stridecheck/suites/collectives/source.hpp>
#include <stridecheck/suites/training/reference.hpp>
#include <stridecheck/training.hpp>
#include <subjects/libtorch/subject.hpp>

#include "drawn_cases.hpp"

using namespace stridecheck;
using namespace stridecheck::detail;
using namespace stridecheck::program;
using namespace stridecheck::testing;

namespace {

HostPtr start_python(Device device) {
  const PythonStatus python = python_status({}, "torch");
  if (!python.found) SKIP("there is no Python with PyTorch: " + python.text);
  if (device == Device::cuda && usable_gpus() == 0) SKIP("there is no GPU, or this build has no NCCL");
  return std::make_shared<const PythonHost>("ddp", device, PythonOptions{python.text});
}

/// A GPU gets fewer cases, because each small case waits for it many times.
std::uint64_t scaled_for(Device device, std::uint64_t count) { return device == Device::cuda ? count / 5 : count; }

void check_agrees(const HostTensor& got, const RightValues& right) {
  REQUIRE(got.defined());
  REQUIRE(got.number_count() == right.value.number_count());
  const Comparison comparison = compare_elements(got, right);
  CAPTURE(comparison.lines);
  CHECK(comparison.wrong.empty());
}

/// Allows for the order of sums in float64, relative to the tensor's largest number.
RightValues nearly(const HostTensor& value, double relative) {
  return {value, HostTensor::filled({value.number_count()}, largest_magnitude(value.numbers()) * relative + 1e-30)};
}

void check_reductions(Device device) {
  const Reducer in_python = PythonCollectivesOracle::reducer_in(start_python(device));
  const Reducer in_libtorch = libtorch_reducer(reference_device(device));
  std::uint64_t compared = 0;
  const Reducer both = [&](const HostTensor& terms, ReduceOp op, bool rounds) {
    const RightValues got = in_python(terms, op, rounds);
    RightValues right = in_libtorch(terms, op, rounds);
    CHECK(got.value.dtype() == right.value.dtype());
    CHECK(got.alternative.defined() == right.alternative.defined());
    check_agrees(got.value, {right.value});
    if (right.alternative.defined()) check_agrees(got.alternative, {right.alternative});
    ++compared;
    return right;
  };
  const auto source = collectives_source(Collectives::declared<subjects::Safe>(), {});
  for (const int world : {1, 2, 3, max_world}) {
    for_all_draws(*source, {world, device, "all_reduce"}, scaled_for(device, 100), [&](const AnyCase& drawn) {
      const auto& call = drawn.as<CollectiveCase>();
      if (is_defined_on(call.reduce_op, call.dtype)) references_of(call, both);
    });
  }
  CHECK(compared > scaled_for(device, 350));
}

void check_embeddings(Device device) {
  const HostPtr host = start_python(device);
  const auto source = source_of<EmbeddingCases>({{"resizes", true}}, {});
  std::uint64_t compared = 0;
  for (const std::string& operation : EmbeddingCases::operation_names()) {
    for_all_draws(*source, {3, device, operation}, scaled_for(device, 100), [&](const AnyCase& any) {
      const auto& drawn = any.as<EmbeddingCase>();
      try {
        const Expectation right = EmbeddingProperty::reference(drawn, {3, reference_device(device)}).at(0);
        const Requirements got = PythonEmbeddingOracle::requirements(host, drawn);
        REQUIRE(got.size() == right.size());
        for (const Requirement& required : got)
          check_agrees(required.right.value, {host_view(right.at(required.name).value)});
        ++compared;
      } catch (const InvalidInput&) {
        CHECK_THROWS_AS(PythonEmbeddingOracle::requirements(host, drawn), InvalidInput);
      }
    });
  }
  CHECK(compared > scaled_for(device, 150));
}

Dtype narrower(Dtype one, Dtype other) { return unit_roundoff(one) > unit_roundoff(other) ? one : other; }

Dtype narrowest_dtype(const TrainingCase& drawn) {
  Dtype narrowest = drawn.dtype;
  for (const Place& place : places_of(drawn)) narrowest = narrower(place.dtype, narrowest);
  return narrowest;
}

/// The plain runs are equal where the case is exact, and otherwise within the bound. So are the bounds, nearly.
void check_same_training(const ReferenceRuns& got, const ReferenceRuns& right, const TrainingCase& drawn,
                         bool with_bounds) {
  REQUIRE(got.plain().notes.at("steps") == right.plain().notes.at("steps"));
  CHECK(got.plain().tensors.size() == right.plain().tensors.size());
  for (const auto& [name, value] : right.plain().tensors) {
    CAPTURE(name);
    // A batch's own gradient only helps to name a pattern, so it has no bound. It may be all noise in an inexact layer.
    if (contains_text(name, "term")) {
      if (!gradients_depend_on_weights(drawn))
        check_agrees(got.plain().find(name), nearly(value, 8 * unit_roundoff(narrowest_dtype(drawn))));
      continue;
    }
    // A layer may be narrower than its model, and the judge then goes by the layer's dtype.
    const Dtype dtype = narrower(value.dtype(), drawn.dtype);
    const RightValues within = right.within_rounding(name, dtype);
    const bool is_exact =
        has_exact_weights(drawn) && (contains_text(name, "weight") || contains_text(name, "gradient"));
    check_agrees(got.plain().find(name), is_exact ? RightValues{value} : within);
    if (with_bounds) check_agrees(got.within_rounding(name, dtype).full_bound(), nearly(within.full_bound(), 0.5));
  }
}

void check_trainings(Device device) {
  const HostPtr host = start_python(device);
  EngineSpec spec = libtorch::Trainer::spec();
  spec.axes = {Axis::tp};
  std::uint64_t compared = 0;
  for (const bool with_quirks : {false, true}) {
    spec.unused_gradient_is_zero = spec.scale_grows_late = spec.sparse_gradients = with_quirks;
    const Json declared{{"engine", write_value(spec)},
                        {"resumes", true},
                        {"leanings", {"sharding", "loss-scaling", "embedding", "checkpoint"}}};
    for_all_draws(*source_of<TrainingCases>(declared, {}), {with_quirks ? 3 : 2}, scaled_for(device, 150),
                  [&](const AnyCase& any) {
                    const auto& drawn = any.as<TrainingCase>();
                    try {
                      const ReferenceRuns right = libtorch_reference(drawn, reference_device(device));
                      check_same_training(python_reference(host, drawn), right, drawn,
                                          /*with_bounds=*/++compared % 5 == 0);
                    } catch (const InvalidInput&) {
                      CHECK_THROWS_AS(python_reference(host, drawn), InvalidInput);
                    }
                  });
  }
  CHECK(compared > scaled_for(device, 250));
}

}  // namespace

TEST_CASE("reductions in Python equal those in LibTorch", "[references]") { check_reductions(Device::cpu); }
TEST_CASE("embeddings in Python equal those in LibTorch", "[references]") { check_embeddings(Device::cpu); }
TEST_CASE("training in Python equals training in LibTorch", "[references]") { check_trainings(Device::cpu); }

TEST_CASE("the references in Python equal those in LibTorch on a GPU", "[references][gpu]") {
  check_reductions(Device::cuda);
  check_embeddings(Device::cuda);
  check_trainings(Device::cuda);
}
