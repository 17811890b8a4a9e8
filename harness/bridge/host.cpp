#include "host.hpp"

#include <cstdint>
#include <limits>
#include <stridecheck/judge/observation_bytes.hpp>
#include <stridecheck/ranks/rank_pool.hpp>
#include <utility>

namespace stridecheck::program {

namespace {

using detail::RankPool;

std::shared_ptr<RankPool> start_parent(const PythonOptions& options, Device device, Json settings,
                                       std::int64_t cases_per_group) {
  settings.update({{"device", name(device)},
                   {"model", options.model},
                   {"config", options.config},
                   {"own_optimizers", options.own_optimizers},
                   {"case_options", options.case_options}});
  const auto gpus = device == Device::cuda ? detail::Registry::instance().find_gpus() : std::vector<detail::Gpu>();
  auto pool = std::make_shared<RankPool>(worker_command(options.executable, {"serve", settings.dump()}), device, gpus,
                                         cases_per_group);
  pool->prepare(1);
  return pool;
}

/// This is for work that is no test of the subject, so any failure is an `Error`.
std::string ask_one_rank(RankPool& pool, std::string request) {
  constexpr double seconds = 600;
  detail::RankReport report = std::move(pool.run(1, std::move(request), {seconds}).front());
  if (report.state == detail::RankReport::State::returned) return std::move(report.payload);
  const std::string cause = report.failed() ? detail::first_line(report.payload) : "no answer in ten minutes";
  throw Error(detail::printable(
      detail::cat("in one Python process, with no engine: ", cause, "; mend that first\n", report.output)));
}

}  // namespace

PythonHost::PythonHost(std::string subject, Device device, const PythonOptions& options)
    : subject_(std::move(subject)), device_(device) {
  // Engines leak memory and state, so their ranks are replaced after so many cases.
  constexpr std::int64_t cases_per_group = 250;
  // Both start at once, since each takes seconds to import PyTorch.
  ranks_ = start_parent(options, device, {{"subject", subject_}}, cases_per_group);
  reference_ =
      start_parent(options, device, {{"subject", ""}, {"role", "reference"}}, std::numeric_limits<std::int64_t>::max());
  about_ = Json::parse(ask_one_rank(*ranks_, Json{{"kind", "describe"}}.dump()));
  if (about_.contains("problem")) throw Error(detail::printable(about_["problem"].get<std::string>()));
}

detail::ForeignRanks PythonHost::ranks() const {
  // The user's own code may sleep while it waits for anything, such as its data.
  const bool runs_own_code = subject_.starts_with("python:") || !about_["parameters"].empty();
  return {.pool = ranks_,
          .sleeps_only_on_peers = !runs_own_code,
          .versions = about_["versions"].get<std::map<std::string, std::string>>(),
          .notes = about_["notes"].get<std::vector<std::string>>(),
          .workarounds = about_["workarounds"].get<std::vector<std::string>>()};
}

detail::HostObservation PythonHost::ask_reference(const Json& request, std::string_view attached) const {
  return detail::decode_observation(ask_one_rank(*reference_, request.dump() + '\0' + std::string(attached)));
}

}  // namespace stridecheck::program
