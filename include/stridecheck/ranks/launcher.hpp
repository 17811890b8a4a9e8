#pragma once

// What torchrun, mpirun, srun and CTest tell a process through its environment.

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <optional>
#include <sstream>
#include <stridecheck/ranks/ancestry.hpp>
#include <stridecheck/support/error.hpp>
#include <stridecheck/support/json.hpp>
#include <stridecheck/support/text.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace stridecheck::detail {

inline constexpr const char* launcher_variable = "STRIDECHECK_LAUNCHER";

/// This process's place among several that were started together.
struct Launch {
  std::string launcher;
  int index;
  int count;
  std::string store_address{};
  int store_port = 29500;
  bool store_exists = false;  ///< torchrun serves it. Otherwise the first process does.
  int seconds = 300;          ///< For all processes to arrive.
};

inline std::string variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value == nullptr ? "" : value;
}

inline int whole_variable(const std::string& name, int lowest, int highest, std::optional<int> unset = {}) {
  if (unset && variable(name).empty()) return *unset;
  const Json parsed = Json::parse(variable(name), nullptr, /*allow_exceptions=*/false);
  const Json value = parsed.is_number() ? parsed : Json(printable(variable(name)));
  return Field(value, name).integer(lowest, highest);
}

/// Whether srun's variables were meant for another process than this one, whose fellow tasks will therefore not come.
inline bool has_only_inherited_srun_variables() {
  // The shell of `srun --pty bash` is a task, but the other tasks do not run what is typed into it.
  if (!variable("SLURM_PTY_PORT").empty() && is_typed_at_prompt()) return true;
  // sbatch hands a script all the variables of the task that submitted it.
  return is_in_batch_script();
}

/// `srun --mpi=pmi2` sets PMI's variables too. Of the two, only MPICH's mpirun says how many processes are on this
/// host.
inline bool has_pmi_of_srun() {
  return variable("MPI_LOCALNRANKS").empty() && variable("PMI_SIZE") == variable("SLURM_STEP_NUM_TASKS");
}

/// Empty for a process that runs alone.
inline std::optional<Launch> read_launch() {
  struct Names {
    const char* launcher;
    const char* index;
    const char* count;
    const char* count_here;
  };
  // Innermost first: torchrun and mpirun are often started by srun. A batch script has SLURM_NTASKS but is no step.
  constexpr std::array<Names, 4> all{{
      {"torchrun", "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"},
      {"mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"},
      {"mpirun", "PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"},
      {"srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE"},
  }};
  const std::string asked = lowercase(variable(launcher_variable));
  if (asked == "none") return std::nullopt;
  if (!asked.empty()) throw Error(cat(launcher_variable, " is ", printable(asked), "; set it to none, or unset it"));
  const auto* const names = std::ranges::find_if(all, [](const Names& each) {
    if (std::string_view(each.index) == "PMI_RANK" && has_pmi_of_srun()) return false;
    return !variable(each.index).empty() && !variable(each.count).empty();
  });
  if (names == all.end()) return std::nullopt;
  if (std::string_view(names->launcher) == "srun" && has_only_inherited_srun_variables()) return std::nullopt;
  const int count = whole_variable(names->count, 1, 1 << 16);
  if (count == 1) return std::nullopt;
  Launch launch{names->launcher, whole_variable(names->index, 0, count - 1), count, variable("MASTER_ADDR")};
  if (launch.store_address.empty() && variable(names->count_here) == variable(names->count))
    launch.store_address = "127.0.0.1";
  if (launch.store_address.empty()) {
    throw Error(cat(launch.launcher, " started ", count,
                    " processes, which need a place to meet; set MASTER_ADDR in all ",
                    "of them to the first one's host, or set ", launcher_variable, "=none to have each run alone"));
  }
  launch.store_port = whole_variable("MASTER_PORT", 1, 65535, launch.store_port);
  launch.store_exists = lowercase(variable("TORCHELASTIC_USE_AGENT_STORE")) == "true";
  launch.seconds = whole_variable("STRIDECHECK_JOIN_TIME", 1, 86400, launch.seconds);
  return launch;
}

/// The message for processes that did not all arrive. `awaited` is what was waited for in vain.
inline std::string failed_meeting(const Launch& launch, std::string_view awaited, std::string_view cause) {
  const std::string restarts = variable("TORCHELASTIC_RESTART_COUNT");
  const char* after_restart =
      "\ntorchrun has restarted this process, but restarts none on a host where all have "
      "exited with 0, as they do after a finding; drop --max-restarts";
  return cat("the ", launch.count, " processes of ", launch.launcher, " could not meet at ",
             printable(launch.store_address), ':', launch.store_port, ", for want of ", awaited, ": ",
             first_line(cause), "\nStart the same program in all, and check MASTER_ADDR and MASTER_PORT; or set ",
             launcher_variable, "=none to run alone", restarts.empty() || restarts == "0" ? "" : after_restart);
}

/// An agent calls this. The launcher knows nothing of its ranks, and PyTorch, DeepSpeed, Accelerate and Lightning would
/// take its word for their own.
inline void forget_launcher() {
  constexpr auto starts = std::to_array<std::string_view>(
      {// These are torchrun's.
       "RANK=", "WORLD_SIZE=", "LOCAL_RANK=", "LOCAL_WORLD_SIZE=", "GROUP_RANK=", "GROUP_WORLD_SIZE=", "ROLE_RANK=",
       "ROLE_WORLD_SIZE=", "TORCHELASTIC_",
       // These are mpirun's.
       "PMI_", "PMIX_", "OMPI_COMM_WORLD_", "MV2_COMM_WORLD_", "MPI_LOCALRANKID=", "MPI_LOCALNRANKS=",
       // These are srun's.
       "SLURM_PROCID=", "SLURM_LOCALID=", "SLURM_NODEID=", "SLURM_NTASKS="});
  std::vector<std::string> names;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text(*entry);
    if (std::ranges::any_of(starts, [&](std::string_view start) { return text.starts_with(start); }))
      names.emplace_back(text.substr(0, text.find('=')));
  }
  for (const std::string& name : names) ::unsetenv(name.c_str());
}

inline std::vector<std::string> split_at(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream in(text);
  for (std::string part; std::getline(in, part, separator);) parts.push_back(part);
  return parts;
}

/// Hides every GPU but those of this test's `RESOURCE_GROUPS`, whose ids count among the visible ones.
inline void take_ctest_gpus() {
  const std::vector<std::string> visible = split_at(variable("CUDA_VISIBLE_DEVICES"), ',');
  const bool is_limited = std::getenv("CUDA_VISIBLE_DEVICES") != nullptr;
  std::vector<std::string> given;
  for (int group = 0; group < whole_variable("CTEST_RESOURCE_GROUP_COUNT", 0, 1024, 0); ++group) {
    // Each is "id:0,slots:1".
    for (const std::string& resource : split_at(variable(cat("CTEST_RESOURCE_GROUP_", group, "_GPUS")), ';')) {
      std::istringstream text(resource.substr(resource.find(':') + 1));
      std::size_t ordinal = 0;
      if (!(text >> ordinal) || (is_limited && ordinal >= visible.size()))
        throw Error(
            cat("CTest gave the GPU ", printable(resource), "; number the visible ones from 0 in its resource file"));
      const std::string id = is_limited ? visible[ordinal] : std::to_string(ordinal);
      if (!contains(given, id)) given.push_back(id);
    }
  }
  if (given.empty()) return;
  ::setenv("CUDA_VISIBLE_DEVICES", join(given, ",").c_str(), 1);
  ::unsetenv("CTEST_RESOURCE_GROUP_COUNT");  // Or a child would choose among the chosen.
}

}  // namespace stridecheck::detail
