#pragma once

#include <cstdint>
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
    if (runs_on_cpu && of_the_run.device == Device::cuda && options.large == 0) state_ = State::not_started;
  }

  /// It starts the subject at the first call. It gives null if there is none.
  const Trials* trials() {
    // Python takes a while to load, which a short run would not earn back.
    constexpr double least_seconds_left = 20;
    if (state_ == State::not_started && TimeLimit::seconds_left() > least_seconds_left) start();
    // Shrinking on the GPU in the meantime would take longer than this wait, and would slow the other jobs.
    while (state_ == State::starting) {
      throw_if_told_to_stop();
      Baton::wait(0.1);
    }
    return state_ == State::ready && trials_ ? &*trials_ : nullptr;
  }

  void add_to(Profile& profile) const {
    if (!runner_) return;
    for (const auto& [activity, spent] : runner_->profile()) profile[activity + " on the CPU"] = spent;
  }

 private:
  enum class State : std::uint8_t { not_started, starting, ready, unusable };

  void start() {
    state_ = State::starting;
    try {
      state_ = start_subject() ? State::ready : State::unusable;
    } catch (const Error&) {
      state_ = State::unusable;
    } catch (...) {
      // Other jobs are waiting for this start.
      state_ = State::unusable;
      throw;
    }
  }

  /// Returns whether the subject runs on the CPU.
  bool start_subject() {
    parts_ = check_.parts.foreign ? check_.parts.start_on_cpu() : std::make_shared<const CheckParts>(check_.parts);
    if (!parts_) return false;
    runner_.emplace(check_, *parts_, Setting{world_, Device::cpu}, options_, std::vector<Gpu>());
    const auto execute = [this](const AnyCase& drawn, Patience patience, Ranks ranks) {
      return run(drawn, patience, ranks);
    };
    trials_.emplace(execute, options_.strict);
    return true;
  }

  Outcome run(const AnyCase& drawn, Patience patience, Ranks ranks) {
    try {
      if (state_ == State::ready && runner_) return runner_->trials().run(drawn, patience, ranks);
    } catch (const Error&) {
      state_ = State::unusable;
    }
    return {.verdict = Verdict::inconclusive, .ran = false};
  }

  const Check& check_;
  const Options& options_;
  int world_;
  State state_ = State::unusable;
  std::shared_ptr<const CheckParts> parts_;
  std::optional<SubjectRunner> runner_;
  std::optional<Trials> trials_;
};

}  // namespace stridecheck::detail
