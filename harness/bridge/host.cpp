#include "host.hpp"

#include <algorithm>
#include <stridecheck/judge/observation_bytes.hpp>
#include <stridecheck/ranks/rank_pool.hpp>
#include <utility>

namespace stridecheck::program {

namespace {

using detail::RankPool;

constexpr double seconds_to_compile = 120;

std::shared_ptr<RankPool> start_parent(const PythonOptions& options, Device device, Json settings) {
  settings.update({{"device", name(device)},
                   {"model", options.model},
                   {"model_is_from_case", options.model_is_from_case},
                   {"config", options.config},
                   {"asked_options", options.asked_options}});
  const auto gpus = device == Device::cuda ? detail::Registry::instance().find_gpus() : std::vector<detail::Gpu>();
  auto pool = std::make_shared<RankPool>(worker_command(options.executable, {"serve", settings.dump()}), device, gpus);
  pool->prepare(1);
  return pool;
}

/// This is for work that is no test of the subject, so any failure is an `Error`.
std::string ask_first_rank(RankPool& pool, std::string request, int world = 1) {
  constexpr double seconds = 600;
  detail::RankReports reports = pool.run(world, std::move(request), {seconds});
  const auto failed = std::ranges::find_if(reports, &detail::RankReport::failed);
  detail::RankReport& report = failed == reports.end() ? reports.front() : *failed;
  if (report.state == detail::RankReport::State::returned) return std::move(report.payload);
  const std::string cause = report.failed() ? detail::first_line(report.payload) : "no answer in ten minutes";
  throw Error(detail::printable(
      detail::cat("in plain PyTorch, with no engine: ", cause, "; mend that first\n", report.output)));
}

}  // namespace

PythonHost::PythonHost(std::string subject, Device device, const PythonOptions& options)
    : subject_(std::move(subject)), device_(device) {
  // Both start at once, since each takes seconds to import PyTorch.
  ranks_ = start_parent(options, device, {{"subject", subject_}});
  reference_ = start_parent(options, device, {{"subject", ""}, {"role", "reference"}});
  reference_->keep_all_groups();
  about_ = Json::parse(ask_first_rank(*ranks_, Json{{"kind", "describe"}}.dump()));
  if (about_.contains("problem")) throw Error(detail::printable(about_["problem"].get<std::string>()));
  // Masters, gradients, the optimizer's state and the snapshots of each step come to about this much.
  constexpr double bytes_per_number = 128;
  ranks_->expect_model_of(parameter_count() * bytes_per_number / (1 << 30));
}

double PythonHost::parameter_count() const {
  double count = 0;
  for (const Json& parameter : about_["parameters"]) count += parameter.at("size").get<double>();
  return count;
}

detail::ForeignRanks PythonHost::ranks() const {
  // The user's own code may sleep while it waits for anything, such as its data. A rank that compiles does too.
  const bool runs_own_code = is_own_python(subject_) || !about_["parameters"].empty();
  std::optional<double> deadline;
  if (about_["model_is_large"]) deadline = 20 + parameter_count() / 1e6 * (device_ == Device::cpu ? 2 : 0.2);
  if (about_["compiles"]) deadline = deadline.value_or(0) + seconds_to_compile;
  return {.pool = ranks_,
          .sleeps_only_on_peers = !runs_own_code && !about_["compiles"],
          .deadline = deadline,
          .versions = about_["versions"].get<std::map<std::string, std::string>>(),
          .notes = about_["notes"].get<std::vector<std::string>>(),
          .workarounds = about_["workarounds"].get<std::vector<std::string>>()};
}

detail::HostObservation PythonHost::ask_reference(const Json& request, std::string_view attached) const {
  return detail::decode_observation(ask_first_rank(*reference_, request.dump() + '\0' + std::string(attached)));
}

detail::HostObservations PythonHost::ask_ranks(std::string request, int world) const {
  detail::HostObservations observations;
  for (detail::RankReport& report : ranks_->run(world, std::move(request), {ranks().deadline.value_or(0) + 30})) {
    if (report.state != detail::RankReport::State::returned) return {};
    observations.emplace_back(detail::decode_observation(std::move(report.payload)));
  }
  return observations;
}

Json PythonHost::ask_two_reference_ranks(const Json& request) const {
  Json notes = detail::decode_observation(ask_first_rank(*reference_, request.dump(), 2)).notes;
  reference_->stop_used_groups();
  return notes;
}

}  // namespace stridecheck::program
