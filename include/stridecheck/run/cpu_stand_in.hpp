#pragma once

#include <memory>
#include <optional>
#include <stridecheck/run/subject_runner.hpp>
#include <stridecheck/support/time_limit.hpp>
#include <vector>

namespace stridecheck::detail {

/// The subject of a GPU run, on the CPU. Fresh ranks come ten times sooner there, and jobs do not take turns.
///
/// It only ever suggests smaller cases, which the GPU must confirm. So whatever goes wrong with it merely ends its use.
class CpuStandIn {
 public:
  CpuStandIn(const Check& check, const Options& options, Setting of_the_run)
      : check_(check), options_(options), world_(of_the_run.world) {
    const bool runs_on_cpu = check.parts.foreign ? static_cast<bool>(check.parts.start_on_cpu) : !check.device;
    is_of_use_ = runs_on_cpu && of_the_run.device == Device::cuda && options.large == 0;
  }

  /// It starts the subject at the first call. It gives null if there is none.
  const Trials* trials() {
    // Python takes a while to load, which a short run would not earn back.
    constexpr double least_seconds_left = 20;
    if (is_of_use_ && !has_begun_to_start_ && TimeLimit::seconds_left() > least_seconds_left) start();
    // Shrinking on the GPU in the meantime would take longer than this wait, and would slow the other jobs.
    while (is_of_use_ && has_begun_to_start_ && !trials_) {
      throw_if_told_to_stop();
      Baton::wait(0.1);
    }
    return is_of_use_ && trials_ ? &*trials_ : nullptr;
  }

  void add_to(Profile& profile) const {
    if (!runner_) return;
    for (const auto& [activity, spent] : runner_->profile()) profile[activity + " on the CPU"] = spent;
  }

 private:
  void start() {
    has_begun_to_start_ = true;
    try {
      parts_ = check_.parts.foreign ? check_.parts.start_on_cpu() : std::make_shared<const CheckParts>(check_.parts);
      if (!parts_) {
        is_of_use_ = false;
        return;
      }
      runner_.emplace(check_, *parts_, Setting{world_, Device::cpu}, options_, std::vector<Gpu>());
      const auto execute = [this](const AnyCase& drawn, Patience patience, Ranks ranks) {
        return run(drawn, patience, ranks);
      };
      trials_.emplace(execute, options_.strict);
    } catch (const Error&) {
      is_of_use_ = false;
    } catch (...) {
      // Other jobs are waiting for this start.
      is_of_use_ = false;
      throw;
    }
  }

  Outcome run(const AnyCase& drawn, Patience patience, Ranks ranks) {
    try {
      if (is_of_use_ && runner_) return runner_->trials().run(drawn, patience, ranks);
    } catch (const Error&) {
      is_of_use_ = false;
    }
    return {.verdict = Verdict::inconclusive, .ran = false};
  }

  const Check& check_;
  const Options& options_;
  int world_;
  bool is_of_use_ = false;
  bool has_begun_to_start_ = false;
  std::shared_ptr<const CheckParts> parts_;
  std::optional<SubjectRunner> runner_;
  std::optional<Trials> trials_;
};

}  // namespace stridecheck::detail
