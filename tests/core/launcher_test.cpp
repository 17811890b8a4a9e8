#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <map>
#include <stridecheck/ranks/launcher.hpp>

using namespace stridecheck::detail;
using Catch::Matchers::ContainsSubstring;

namespace {

using Variables = std::map<std::string, std::string>;

/// Calls `use` in an environment of these variables alone.
template <class Use>
auto with_only(const Variables& variables, Use use) {
  struct Restorer {
    Variables saved;
    ~Restorer() {
      ::clearenv();
      for (const auto& [name, value] : saved) ::setenv(name.c_str(), value.c_str(), 1);
    }
  } restorer;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text(*entry);
    restorer.saved[text.substr(0, text.find('='))] = text.substr(text.find('=') + 1);
  }
  ::clearenv();
  for (const auto& [name, value] : variables) ::setenv(name.c_str(), value.c_str(), 1);
  return use();
}

std::string launch_in(const Variables& variables) {
  const auto launch = with_only(variables, read_launch);
  if (!launch) return "alone";
  return cat(launch->launcher, ' ', launch->index, '/', launch->count, ' ', launch->store_address, ':',
             launch->store_port);
}

std::string gpus_in(const Variables& variables) {
  return with_only(variables, [] {
    take_ctest_gpus();
    take_ctest_gpus();
    return variable("CUDA_VISIBLE_DEVICES");
  });
}

}  // namespace

TEST_CASE("the innermost launcher counts, and a batch script is none") {
  Variables variables{{"SLURM_PROCID", "1"}, {"SLURM_NTASKS", "4"}};
  CHECK(launch_in(variables) == "alone");
  variables.insert({{"SLURM_STEP_NUM_TASKS", "4"}, {"SLURM_STEP_TASKS_PER_NODE", "2(x2)"}});
  CHECK_THROWS_WITH(launch_in(variables), ContainsSubstring("set MASTER_ADDR"));
  variables["SLURM_STEP_TASKS_PER_NODE"] = "4";
  CHECK(launch_in(variables) == "srun 1/4 127.0.0.1:29500");
  variables.insert({{"MASTER_ADDR", "first"}, {"MASTER_PORT", "1234"}, {"PMI_RANK", "2"}, {"PMI_SIZE", "3"}});
  CHECK(launch_in(variables) == "mpirun 2/3 first:1234");
  variables.insert({{"RANK", "7"}, {"WORLD_SIZE", "8"}});
  CHECK(launch_in(variables) == "torchrun 7/8 first:1234");
  variables["RANK"] = "8";
  CHECK_THROWS_WITH(launch_in(variables), ContainsSubstring("at RANK"));
  variables["STRIDECHECK_LAUNCHER"] = "None";
  CHECK(launch_in(variables) == "alone");
  CHECK(launch_in({{"RANK", "0"}, {"WORLD_SIZE", "1"}}) == "alone");
}

TEST_CASE("PMI's variables are srun's own, unless MPICH has set them") {
  Variables variables{{"SLURM_PROCID", "1"},
                      {"SLURM_STEP_NUM_TASKS", "2"},
                      {"SLURM_STEP_TASKS_PER_NODE", "2"},
                      {"PMI_RANK", "1"},
                      {"PMI_SIZE", "2"}};
  CHECK(launch_in(variables) == "srun 1/2 127.0.0.1:29500");
  variables["MPI_LOCALNRANKS"] = "2";
  CHECK(launch_in(variables) == "mpirun 1/2 127.0.0.1:29500");
}

TEST_CASE("a rank inherits no launcher's idea of its place") {
  const Variables variables{{"SLURM_NTASKS", "2"},
                            {"SLURM_LOCALID", "1"},
                            {"MPI_LOCALNRANKS", "2"},
                            {"GROUP_RANK", "1"},
                            {"SLURM_JOB_ID", "7"}};
  const auto left = with_only(variables, [] {
    forget_launcher();
    std::vector<std::string> entries;
    for (char** entry = environ; *entry != nullptr; ++entry) entries.emplace_back(*entry);
    return entries;
  });
  CHECK(left == std::vector<std::string>{"SLURM_JOB_ID=7"});
}

TEST_CASE("a test sees only the GPUs of its resource groups") {
  Variables variables{{"CTEST_RESOURCE_GROUP_COUNT", "3"},
                      {"CTEST_RESOURCE_GROUP_0_GPUS", "id:2,slots:1"},
                      {"CTEST_RESOURCE_GROUP_1_GPUS", "id:2,slots:1;id:0,slots:1"}};
  CHECK(gpus_in(variables) == "2,0");
  variables["CUDA_VISIBLE_DEVICES"] = "4,5,GPU-ab";
  CHECK(gpus_in(variables) == "GPU-ab,4");
  variables["CUDA_VISIBLE_DEVICES"] = "4";
  CHECK_THROWS_WITH(gpus_in(variables), ContainsSubstring("resource file"));
  CHECK(gpus_in({{"CUDA_VISIBLE_DEVICES", "3"}}) == "3");
}
