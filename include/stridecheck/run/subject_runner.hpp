#pragma once

#include <exception>
#include <memory>
#include <optional>
#include <stridecheck/judge/locate.hpp>
#include <stridecheck/run/check.hpp>
#include <stridecheck/run/rank_executor.hpp>
#include <stridecheck/run/suite_of.hpp>
#include <stridecheck/search/history.hpp>
#include <stridecheck/search/slots.hpp>
#include <string>
#include <utility>
#include <vector>

namespace stridecheck::detail {

/// Runs the cases of one check on one device, each by the oracle of its kind.
class SubjectRunner {
 public:
  /// `gpus` are those of this host. With `options.jobs` at 0, as many cases run at once as fit the machine.
  SubjectRunner(const Check& check, const CheckParts& parts, Setting setting, const Options& options,
                const std::vector<Gpu>& gpus)
      : subject_(check.subject),
        properties_(parts.properties(setting.device)),
        suite_(suite_of(check.suite, properties_)),
        ranks_(parts.foreign ? *parts.foreign
                             : ForeignRanks{std::make_shared<RankPool>(parts.worker, setting.device, gpus)}),
        deadline_(options.deadline.value_or(ranks_.deadline.value_or(setting.device == Device::cuda ? 20 : 10))),
        executor_(*ranks_.pool, suite_.name, setting, {deadline_, ranks_.sleeps_only_on_peers ? deadline_ / 10 : 0}),
        slots_(std::make_shared<Slots>(options.jobs > 0 ? options.jobs : ranks_.pool->capacity().jobs(setting.world))),
        trials_(with_histories(executor(), slots_), options.strict) {
    // A history must hold only cases that this suite can read, and other suites may have used the same ranks.
    ranks_.pool->forget_histories();
    ranks_.pool->expect_jobs(jobs(), setting.world);
  }
  SubjectRunner(const SubjectRunner&) = delete;
  SubjectRunner& operator=(const SubjectRunner&) = delete;

  [[nodiscard]] const ForeignRanks& ranks() const { return ranks_; }
  [[nodiscard]] const Trials& trials() const { return trials_; }
  [[nodiscard]] const Profile& profile() const { return executor_.profile(); }
  [[nodiscard]] double deadline() const { return deadline_; }
  [[nodiscard]] int jobs() const { return slots_->count(); }

  /// Throws if the ranks, computing the case on one device, disagree with the reference too.
  void cross_check(const AnyCase& drawn) const {
    const Oracle& oracle = oracle_for(drawn);
    auto request = oracle.cross_check_request(drawn, executor_.setting_for(drawn));
    if (!request) return;
    const Slots::Held held(*slots_, 1);
    // What an engine has left in used ranks can make this fail, but not pass.
    if (!is_failure(executor_.run_instead(drawn, oracle, *request, Ranks::any).verdict, /*strict=*/true)) return;
    const Outcome outcome = executor_.run_instead(drawn, oracle, *std::move(request), Ranks::fresh);
    if (!is_failure(outcome.verdict, /*strict=*/true)) return;
    throw Error(cat(
        "plain PyTorch on one device disagrees with the reference, so the fault is stridecheck's; please report it\n",
        outcome.summary, '\n', join(outcome.details, "\n"), "\nThe case: ", compact_text(drawn.json())));
  }

  /// Ranks that were out of step have parted at a collective, which the outcome names already. A trace runs one case,
  /// so it cannot show a failure that needs earlier ones.
  [[nodiscard]] std::optional<Location> locate(const Trial& failure) const {
    const AnyCase& drawn = *failure.drawn;
    if (failure.outcome.verdict != Verdict::mismatch || !failure.outcome.where.empty()) return std::nullopt;
    const Oracle& oracle = oracle_for(drawn);
    const AskRanks ask_ranks = [&](std::string request) {
      const Slots::Held held(*slots_, 1);
      return executor_.observe(drawn, oracle, std::move(request));
    };
    try {
      if (drawn.history().empty()) {
        if (auto traced = oracle.trace(drawn, executor_.setting_for(drawn), ask_ranks)) return traced;
      }
    } catch (const std::exception& error) {
      // The finding stands, whatever has kept its trace from running.
      auto location = location_of_result(failure.outcome);
      if (location) location->details.push_back("there is no trace: " + first_line(error.what()));
      return location;
    }
    return location_of_result(failure.outcome);
  }

 private:
  [[nodiscard]] Executor executor() const {
    return [this](const AnyCase& drawn, Patience patience, Ranks wanted) {
      return executor_.run(drawn, oracle_for(drawn), patience, wanted);
    };
  }

  [[nodiscard]] const Oracle& oracle_for(const AnyCase& drawn) const {
    const auto& oracle = properties_[properties_.size() == 1 ? 0 : suite_.kind_of(drawn.operation())].oracle;
    if (!oracle) throw Error(cat(subject_, " has no ", drawn.operation(), "; correct the stored case's subject"));
    return *oracle;
  }

  std::string subject_;
  std::vector<AnyProperty> properties_;
  Suite suite_;
  ForeignRanks ranks_;
  double deadline_;
  RankExecutor executor_;
  std::shared_ptr<Slots> slots_;
  Trials trials_;
};

}  // namespace stridecheck::detail
