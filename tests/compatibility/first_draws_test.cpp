// Each suite still makes the first 200 draws of release 0.1. The file has four hex digits of a hash for each.

#include <stridecheck/catch2.hpp>
#include <stridecheck/collectives.hpp>
#include <stridecheck/run/suite_of.hpp>
#include <stridecheck/search/drawer.hpp>
#include <subjects/libtorch/subject.hpp>

using namespace stridecheck;
using namespace stridecheck::detail;
using namespace stridecheck::libtorch;

namespace {

const Json& released() {
  static const Json file = Json::parse(read_file(SOURCE_DIR "/tests/compatibility/first_draws.json"));
  return file;
}

void check_draws(const std::string& key, const Suite& suite, int world, Device device) {
  const Drawer drawer(suite, 1, {world, device});
  const std::string hashes = released()["hashes"][key];
  for (std::size_t index = 0; index < 200; ++index) {
    const std::string text = compact_text(drawer.draw(index).drawn->json());
    CAPTURE(key, index, text);
    REQUIRE((text_hash(text) & 0xFFFF) == std::stoul(hashes.substr(4 * index, 4), nullptr, 16));
  }
}

void check_draws(const std::string& key, const Check& check, int world, Device device) {
  check_draws(key, suite_of(check.suite, check.parts.properties(device)), world, device);
}

}  // namespace

TEST_CASE("the collectives suite makes the released draws") {
  check_draws("collectives on safe", collectives_check<subjects::Safe>(), 3, Device::cpu);
  check_draws("collectives on gloo", collectives_check<subjects::Gloo>(), 2, Device::cpu);
  check_draws("collectives on nccl", collectives_check<subjects::Nccl>(), 4, Device::cuda);
}

TEST_CASE("the training suites make the released draws") {
  check_draws("sharding", sharding_check<Subject<FlatSharder>>(), 3, Device::cpu);
  check_draws("offload", offload_check<Subject<HostOffloader>>(), 3, Device::cuda);
  check_draws("loss-scaling", loss_scaling_check<Subject<AmpScaler>>(), 3, Device::cpu);
  check_draws("embedding", embedding_check<Subject<ParallelEmbedding>>(), 3, Device::cpu);
  check_draws("checkpoint", checkpoint_check<Subject<ShardCheckpointer>>(), 3, Device::cpu);
}

TEST_CASE("an engine with conditions gets the released draws") {
  const Json declared{{"engine", released()["picky_engine"]}, {"resumes", true}, {"leanings", {"embedding"}}};
  check_draws("embedding on a picky engine", Suite{"embedding", {training_kind(declared, {})}}, 2, Device::cpu);
}
