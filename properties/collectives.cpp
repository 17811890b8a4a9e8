#include <catch2/generators/catch_generators.hpp>
#include <filesystem>
#include <stridecheck/catch2.hpp>
#include <stridecheck/collectives.hpp>

using namespace stridecheck;

namespace {

std::filesystem::path folder() { return std::filesystem::path(SOURCE_DIR) / "properties"; }

void skip_without_gpu() {
  if (stridecheck::detail::usable_gpus() == 0) SKIP("there is no GPU, or this build has no NCCL");
}

/// Each regression case fails on its subject as its file says, and passes through `safe`.
template <class Subject>
void check_regressions() {
  Options options{.device = Subject::device};
  for (const auto& file : std::filesystem::directory_iterator(folder() / "regressions")) {
    const StoredCase stored = read_case_file(file.path());
    if (stored.subject != Subject::name) continue;
    const Result result = check_collectives<Subject>({.replay = {file.path()}});
    CAPTURE(file.path(), result);
    CHECK(result.count(stored.verdict.value_or(Verdict::match)) == 1);
    options.replay.push_back(file.path());
  }
  REQUIRE_FALSE(options.replay.empty());
  CHECK_THAT(check_collectives<subjects::Safe>(options), Passes());
}

}  // namespace

TEST_CASE("safe collectives on Gloo equal one device", "[collectives][cpu]") {
  const int world = GENERATE(1, 2, 3, 4, 8, max_world);
  CHECK_THAT(
      check_collectives<subjects::Safe>({.world = world, .device = Device::cpu, .seed = 1, .cases = 2400 / world}),
      Passes());
}

TEST_CASE("Gloo has no fault but the known ones", "[collectives][cpu]") {
  const int world = GENERATE(1, 2, 3);
  CHECK_THAT(check_collectives<subjects::Gloo>({.world = world, .seed = 1, .known = {folder() / "known/gloo.json"}}),
             Passes());
}

TEST_CASE("the regression cases on Gloo give their verdicts", "[collectives][cpu]") {
  check_regressions<subjects::Gloo>();
}

TEST_CASE("safe collectives on NCCL equal one GPU", "[collectives][gpu]") {
  skip_without_gpu();
  const int world = GENERATE(1, 2, 3);
  CHECK_THAT(check_collectives<subjects::Safe>({.world = world, .device = Device::cuda, .seed = 1, .cases = 240}),
             Passes());
}

TEST_CASE("NCCL has no fault but the known ones", "[collectives][gpu]") {
  skip_without_gpu();
  CHECK_THAT(check_collectives<subjects::Nccl>({.seed = 1, .cases = 300, .known = {folder() / "known/nccl.json"}}),
             Passes());
}

TEST_CASE("the regression cases on NCCL give their verdicts", "[collectives][gpu]") {
  skip_without_gpu();
  check_regressions<subjects::Nccl>();
}
