#pragma once

#include <memory>
#include <stridecheck/layout/record.hpp>
#include <stridecheck/run/subject.hpp>
#include <stridecheck/search/condition.hpp>
#include <string>
#include <utility>
#include <vector>

#include "interpreter.hpp"

namespace stridecheck::program {

/// An entry of a Python subject's `CONTRACT`.
struct DeclaredExclusion {
  std::string reason{};
  std::string source{};
  std::string message{};
  Condition when{};

  static void members(auto& self, auto& visit) {
    visit("reason", self.reason);
    visit("source", self.source);
    visit("message", self.message);
    visit("when", self.when);
  }
};

/// One Python process with a subject imported, and the ranks that it forks. Every suite of the subject shares it.
class PythonHost {
 public:
  PythonHost(std::string subject, Device device, const PythonOptions& options)
      : subject_(std::move(subject)), device_(device) {
    const Json settings{{"subject", subject_},
                        {"device", name(device)},
                        {"model", options.model},
                        {"config", options.config},
                        {"own_optimizers", options.own_optimizers}};
    const int gpus = device == Device::cuda ? detail::usable_gpus() : 0;
    pool_ = std::make_shared<detail::RankPool>(worker_command(options.executable, {"serve", settings.dump()}), device,
                                               gpus, gpus > 0 ? detail::gpu_gibibytes() : 0);
    about_ = Json::parse(ask_one_rank({{"kind", "describe"}}));
    if (about_.contains("problem")) throw Error(detail::printable(about_["problem"].get<std::string>()));
  }

  [[nodiscard]] const std::string& subject() const { return subject_; }
  [[nodiscard]] Device device() const { return device_; }

  /// What the worker says of the subject.
  [[nodiscard]] const Json& about() const { return about_; }

  /// For work that is no test of the subject, so that any failure is an `Error`.
  [[nodiscard]] std::string ask_one_rank(const Json& request) const {
    constexpr double seconds = 600;
    auto report = pool_->run({.world = 1, .payload = request.dump(), .deadline = seconds}).front();
    if (report.state == detail::RankReport::State::returned) return std::move(report.payload);
    throw Error(
        detail::printable(detail::cat("in one Python process, with no engine: ",
                                      report.failed() ? detail::first_line(report.payload) : "no answer in ten minutes",
                                      "; mend that first\n", report.output)));
  }

  /// Everything but the requests.
  template <Property P>
  [[nodiscard]] detail::SubjectFacts<typename P::Case> facts(std::vector<std::string> operations) const {
    using Case = typename P::Case;
    Json declared{{"component", {{"resizes", about_["resizes"]}}}, {"resumes", about_["resumes"]}};
    if (!about_["engine"].is_null()) declared["engine"] = about_["engine"];
    Contract<Case> contract;
    for (auto& entry : detail::read_value<std::vector<DeclaredExclusion>>({about_["contract"], "CONTRACT"})) {
      contract.push_back({entry.reason, entry.source, entry.message, [when = entry.when](const Case& drawn) {
                            return detail::holds(when, detail::Space<P>::feature_names(drawn));
                          }});
    }
    return {subject_,
            device_,
            0,
            [](Device device) { return std::string(detail::default_backend(device)); },
            [contract](Device /*device*/) { return contract; },
            [operations = std::move(operations)](int /*world*/) { return operations; },
            [declared] { return declared; },
            detail::ForeignRanks<Case>{.pool = pool_,
                                       .request = {},
                                       .sleeps_only_on_peers = !subject_.starts_with("python:"),
                                       .versions = about_["versions"].get<std::map<std::string, std::string>>(),
                                       .notes = about_["notes"].get<std::vector<std::string>>(),
                                       .workarounds = about_["workarounds"].get<std::vector<std::string>>()}};
  }

 private:
  std::string subject_;
  Device device_;
  std::shared_ptr<detail::RankPool> pool_;
  Json about_;
};

}  // namespace stridecheck::program
