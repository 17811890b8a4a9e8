// How a pool spares a GPU's driver. The ranks never touch the GPU that they are given.

#include <unistd.h>

#include <catch2/generators/catch_generators.hpp>
#include <stridecheck/catch2.hpp>
#include <stridecheck/ranks/rank_pool.hpp>

namespace gpu_pool_test {

using namespace stridecheck;
using namespace stridecheck::detail;

int open_nccl_groups = 0;

// NOLINTNEXTLINE(readability-identifier-naming): it stands in for NCCL's own function
extern "C" int ncclGroupEnd() {
  constexpr int invalid_usage = 5;
  if (open_nccl_groups == 0) return invalid_usage;
  --open_nccl_groups;
  return 0;
}

class Answers : public Worker {
 public:
  explicit Answers(const RankContext& context) : is_last_(context.index == context.world - 1) {}

  static std::unique_ptr<Worker> make(const RankContext& context) { return std::make_unique<Answers>(context); }

  std::string run(std::string_view request) override {
    if (request == "pid") return std::to_string(::getpid());
    if (request == "throw in a group" && is_last_) ++open_nccl_groups;
    throw std::runtime_error("no complex values");
  }

 private:
  bool is_last_;
};

RankPool pool_on(Device device) { return {Registered<Answers::make>::id, device, {Gpu{"made up", 80}}}; }

std::string pid_of(RankPool& pool, int world, Ranks wanted) { return pool.run(world, "pid", {}, wanted)[0].payload; }

TEST_CASE("ranks on a GPU outlive an error, unless it has left a group of NCCL calls open in one of them") {
  RankPool pool = pool_on(Device::cuda);
  const std::string before = pid_of(pool, 2, Ranks::any);
  REQUIRE(pool.run(2, "throw")[0].failed());
  CHECK(pid_of(pool, 2, Ranks::any) == before);
  REQUIRE(pool.run(2, "throw in a group", {}, Ranks::any)[0].failed());
  CHECK(pid_of(pool, 2, Ranks::any) != before);
}

TEST_CASE("on a GPU, ranks that have only confirmed a failure do not displace those that have done much") {
  const Device device = GENERATE(Device::cpu, Device::cuda);
  RankPool pool = pool_on(device);
  const std::string seasoned = pid_of(pool, 2, Ranks::any);
  REQUIRE(pool.run(2, "throw", {}, Ranks::fresh)[0].failed());
  CHECK((pid_of(pool, 2, Ranks::any) == seasoned) == (device == Device::cuda));
}

TEST_CASE("on a GPU, ranks that have matched where others failed do displace those") {
  RankPool pool = pool_on(Device::cuda);
  static_cast<void>(pid_of(pool, 2, Ranks::any));
  REQUIRE(pool.run(2, "throw", {}, Ranks::any)[0].failed());
  const std::string newer = pid_of(pool, 2, Ranks::fresh);
  CHECK(pid_of(pool, 2, Ranks::any) == newer);
}

TEST_CASE("on a GPU, groups of the run's own size outlive cases of other sizes") {
  const Device device = GENERATE(Device::cpu, Device::cuda);
  RankPool pool = pool_on(device);
  pool.expect_jobs(1, 2);
  const std::string first = pid_of(pool, 2, Ranks::any);
  for (const int world : {1, 3}) static_cast<void>(pid_of(pool, world, Ranks::any));
  CHECK((pid_of(pool, 2, Ranks::any) == first) == (device == Device::cuda));
}

}  // namespace gpu_pool_test
