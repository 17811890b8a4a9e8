#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <stridecheck/property.hpp>

#include "catch_fault.hpp"
#include "planted_functions.hpp"

namespace stridecheck::testing::probes {
namespace {

using Catch::Matchers::ContainsSubstring;

enum class Slip : std::uint8_t { activation, sum, gradient, after_every_probe };

at::Tensor probed_mlp(const at::Tensor& x, const at::Tensor& up, const at::Tensor& down, const at::Tensor& bias) {
  const at::Tensor hidden = probe("hidden", at::silu(probe("projected", x.matmul(up))));
  return probe("summed", probe("term", hidden.matmul(down))) + bias;
}

/// The first two probes see shards, the third a term of a sum, and the last the whole.
template <Slip slip>
at::Tensor probed_parallel_mlp(MeshRank& mesh, const at::Tensor& x, const at::Tensor& up, const at::Tensor& down,
                               const at::Tensor& bias) {
  const Rank& rank = mesh.along(Axis::tp);
  at::Tensor projected = probe("projected", functions::with_summed_gradient(x, rank).matmul(up));
  if (slip == Slip::gradient)
    projected = functions::with_changed_gradient(projected, [](const at::Tensor& gradient) { return gradient * 2; });
  const at::Tensor hidden = probe("hidden", at::silu(projected) * (slip == Slip::activation ? 2 : 1));
  const at::Tensor term = probe("term", hidden.matmul(down));
  const at::Tensor sum = probe("summed", functions::summed(term, rank) * (slip == Slip::sum ? 3 : 1));
  return sum + bias * (slip == Slip::after_every_probe ? 2 : 1);
}

template <Slip slip>
Result check_probed_mlp(const Options& options) {
  return check_sharded(probed_parallel_mlp<slip>, probed_mlp, functions::mlp_signature(), options);
}

/// Each rank adds one too many.
struct ProbedCount {
  using Case = std::int64_t;
  static constexpr std::string_view name = "probed count";

  static Case draw(Choices& choices, const DrawRequest& /*request*/) { return choices.between(2, 9); }

  static Observation run(Rank& rank, const Case& size) {
    const at::Tensor values = probe("values", at::arange(size, at::kFloat));
    return {{{"next", probe("next", values + rank.world())}}};
  }

  static Expectation reference(const Case& size, const ReferenceSetup& /*setup*/) {
    return {{"next", {probe("next", probe("values", at::arange(size, at::kFloat)) + 1)}}};
  }
};

}  // namespace

TEST_CASE("the first probe that differs is a sharded function's location") {
  struct Planted {
    Checker check;
    const char* phase;
    const char* probe;
  };
  const Planted planted = GENERATE(values<Planted>({{check_probed_mlp<Slip::activation>, "forward", "hidden"},
                                                    {check_probed_mlp<Slip::sum>, "forward", "summed"},
                                                    {check_probed_mlp<Slip::gradient>, "backward", "projected"}}));
  const Location location = catch_fault(planted.check, Verdict::mismatch, {.cases = 20}).location.value_or(Location{});
  CHECK(location.phase == planted.phase);
  CHECK(location.name == planted.probe);
  CHECK_THAT(location.source, ContainsSubstring("probe_test.cpp:"));
}

TEST_CASE("a fault that no probe sees has no location") {
  CHECK_FALSE(catch_fault(check_probed_mlp<Slip::after_every_probe>, Verdict::mismatch, {.cases = 20}).location);
}

TEST_CASE("a property's probe gives the wrong elements") {
  const Location location =
      catch_fault(check<ProbedCount>, Verdict::mismatch, {.cases = 5}).location.value_or(Location{});
  CHECK(location.name == "next");
  CHECK_THAT(detail::join(location.details), ContainsSubstring("[0]  got 2, expected 1"));
}

}  // namespace stridecheck::testing::probes
