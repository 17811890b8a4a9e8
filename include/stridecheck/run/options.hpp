#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <stridecheck/ranks/capacity.hpp>
#include <stridecheck/search/result.hpp>
#include <stridecheck/support/device.hpp>
#include <stridecheck/support/error.hpp>
#include <stridecheck/support/text.hpp>
#include <string>
#include <vector>

namespace stridecheck {

struct Options {
  int world = 2;
  std::optional<Device> device{};       ///< Default: the subject's own, else CUDA if there is a GPU, else the CPU.
  std::optional<std::uint64_t> seed{};  ///< Default: a random one, which the result states.
  std::optional<std::int64_t> cases{};  ///< Default: 1,000, or no limit if `seconds` is set.
  std::optional<double> seconds{};
  std::vector<std::filesystem::path> known{};   ///< Known lists.
  std::vector<std::filesystem::path> replay{};  ///< Case files to run instead of drawn cases.
  bool strict = false;                          ///< `refused` is a finding.
  int require_gpus = 0;
  std::filesystem::path out = "stridecheck-out";  ///< Where case files go.
  std::optional<double> deadline{};               ///< Seconds for one case. Default: 10, and 20 on a GPU.
  bool quiet = false;                             ///< No progress on standard error.
  int large = 0;  ///< On GPUs, draw tensors of up to so many GiB. Default: up to 64 MiB.
  Shard shard{};
  bool replay_saved = true;            ///< The failures that earlier runs saved in `out` go first.
  std::int64_t min_cases = 0;          ///< The check does not pass with fewer compared cases.
  std::vector<std::string> require{};  ///< Operations that the subject must have, and that must each be compared.
  int jobs = 1;                        ///< Groups of ranks at work at once. With 0, as many as fit the machine.
  bool verbose = false;                ///< The result's text lists the coverage and the workarounds too.
};

namespace detail {

inline constexpr std::int64_t default_cases = 1000;

inline void validate(const Options& options) {
  if (options.world < 1 || options.world > max_world) {
    throw Error(cat("the world size is ", options.world, "; choose one from 1 to ", max_world));
  }
  if (options.large < 0 || options.large > 32) throw Error(cat("tensors of ", options.large, " GiB; choose 1 to 32"));
  if (options.shard.index < 0 || options.shard.index >= options.shard.count)
    throw Error("a shard's index must lie from 0 to below its count");
  if (options.shard.count > 1 && !options.seed)
    throw Error("shards share out one run's draws; give each the same seed");
  if (options.cases.value_or(0) < 0) throw Error("the number of cases is negative; ask for at least one");
  if (options.jobs < 0 || options.jobs > most_jobs)
    throw Error(cat("the number of jobs is ", options.jobs, "; choose 1 to ", most_jobs, ", or 0 to fit the machine"));
  if (options.min_cases < 0) throw Error("the fewest cases to compare is negative; ask for 0 or more");
  for (const auto& seconds : {options.seconds, options.deadline}) {
    if (seconds && !(*seconds > 0)) throw Error(cat("a time limit is ", *seconds, " seconds; choose one above zero"));
  }
  if (options.require_gpus > 0 && options.device == Device::cpu) {
    throw Error("GPUs are required, but the device is the CPU; drop one of the two");
  }
}

inline Device choose_device(const Options& options, const std::string& subject, std::optional<Device> own, int gpus) {
  const auto asked = options.require_gpus > 0 ? Device::cuda : options.device;
  if (own && asked && own != asked) {
    throw Error(cat("the subject ", subject, " runs on ", name(*own), ", not on ", name(*asked),
                    "; choose another subject or device"));
  }
  if (own || asked) return own ? *own : *asked;
  return gpus > 0 ? Device::cuda : Device::cpu;
}

}  // namespace detail
}  // namespace stridecheck
