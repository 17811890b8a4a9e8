#include <catch2/matchers/catch_matchers_string.hpp>
#include <stridecheck/catch2.hpp>
#include <stridecheck/collectives.hpp>
#include <stridecheck/training.hpp>

#include "../core/scratch_folder.hpp"

namespace near_misses {
namespace {

using Catch::Matchers::ContainsSubstring;
using stridecheck::Rank;
using Names = std::vector<std::string>;

struct RightBroadcast {
  explicit RightBroadcast(const stridecheck::Group& group) : safe(group) {}
  void broadcast(at::Tensor& tensor, int root) const { safe.broadcast(tensor, root); }
  stridecheck::SafeCollectives safe;
};

struct Careless : RightBroadcast {
  using RightBroadcast::RightBroadcast;
  static void all_reduce(at::Tensor& /*tensor*/) {}
  static void all_gather(at::Tensor& /*input*/, std::vector<at::Tensor>& /*outputs*/) {}
  static void all_gather(int /*overload*/) {}
  static void alltoall(std::vector<at::Tensor>& /*outputs*/, std::vector<at::Tensor>& /*inputs*/) {}
  static void send(at::Tensor& /*tensor*/, int /*to*/) {}
  [[nodiscard]] stridecheck::CollectiveSpec spec() const { return own_spec; }
  stridecheck::CollectiveSpec own_spec;

 protected:
  static void reduce(at::Tensor& /*tensor*/, int /*root*/, stridecheck::ReduceOp /*op*/) {}
};

struct Sealed final : RightBroadcast {
  using RightBroadcast::RightBroadcast;
  static void allreduce(at::Tensor& /*tensor*/, stridecheck::ReduceOp /*op*/) {}
};

struct WithoutWeights {
  WithoutWeights(Rank& /*rank*/, const stridecheck::TrainingCase& /*drawn*/, stridecheck::Model& /*model*/) {}
  static stridecheck::EngineSpec spec() { return {}; }
  static stridecheck::StepReport step(const std::vector<stridecheck::Batch>& /*batches*/) { return {}; }
};

struct HalfResumable : WithoutWeights {
  using WithoutWeights::WithoutWeights;
  static std::vector<at::Tensor> weights() { return {}; }
  static std::string save() { return {}; }
  static void load(const std::string& /*saved*/) {}
};

struct MisnamedLoss {
  MisnamedLoss(Rank& /*rank*/, const at::Tensor& /*table*/, const stridecheck::EmbeddingOptions& /*options*/) {}
  static at::Tensor lookup(const at::Tensor& ids) { return ids; }
  static at::Tensor gradient(const at::Tensor& ids, const at::Tensor& /*output_gradient*/) { return ids; }
  static void cross_entropy_loss() {}
};

template <class OwnEngine, class OwnComponent>
struct Bundle {
  using Engine = OwnEngine;
  using Component = OwnComponent;
};

/// What each warning is about, without its namespace.
Names warned_of(const stridecheck::Check& check) {
  Names names;
  for (const std::string& warning : check.parts.warnings) {
    const std::string name = warning.substr(0, warning.find(' '));
    names.push_back(name.substr(name.rfind(':') + 1));
  }
  return names;
}

}  // namespace

TEST_CASE("a member with a wrong spelling, arguments or access is named") {
  using stridecheck::collectives_check;
  CHECK(warned_of(collectives_check<Careless>()) ==
        Names{"all_reduce", "reduce", "all_gather", "alltoall", "send", "spec"});
  CHECK(warned_of(collectives_check<Sealed>()) == Names{"allreduce"});
  CHECK(warned_of(collectives_check<RightBroadcast>()).empty());
  CHECK(warned_of(collectives_check<stridecheck::subjects::Safe>()).empty());
  CHECK(warned_of(collectives_check<stridecheck::subjects::Gloo>()).empty());
}

TEST_CASE("an engine or a component that is silently left out is named") {
  using stridecheck::embedding_check;
  CHECK(warned_of(embedding_check<HalfResumable>()) == Names{"save", "load"});
  CHECK(warned_of(embedding_check<Bundle<WithoutWeights, MisnamedLoss>>()) ==
        Names{"WithoutWeights", "cross_entropy_loss"});
  CHECK(warned_of(embedding_check<Bundle<HalfResumable, Sealed>>()) == Names{"save", "load", "Sealed"});
}

TEST_CASE("a near miss passes with a warning, unless its operation is required") {
  const ScratchFolder folder;
  stridecheck::Options options{.device = stridecheck::Device::cpu,
                               .seed = 1,
                               .cases = 5,
                               .out = folder.path(),
                               .quiet = true,
                               .require = {"broadcast"}};
  const stridecheck::Result result = stridecheck::check_collectives<Sealed>(options);
  CHECK(result.passed());
  CHECK_THAT(stridecheck::detail::cat(result), ContainsSubstring("Sealed::allreduce is never called") &&
                                                   ContainsSubstring("all_reduce(at::Tensor& tensor, "));
  options.require.emplace_back("all_reduce");
  CHECK_THROWS_WITH(stridecheck::check_collectives<Sealed>(options),
                    ContainsSubstring("no operation \"all_reduce\"") && ContainsSubstring("Sealed::allreduce"));
}

}  // namespace near_misses
