#pragma once

// Defines what engine.hpp declares.

#include <memory>
#include <stridecheck/suites/training/cases.hpp>
#include <stridecheck/suites/training/comparison.hpp>
#include <stridecheck/suites/training/engine_run.hpp>
#include <stridecheck/suites/training/reference.hpp>
#include <utility>

namespace stridecheck::detail {

class TrainingOracle final : public Oracle {
 public:
  void reject_early(const AnyCase& drawn) const override { reject_bad_input(drawn.as<TrainingCase>()); }

  [[nodiscard]] Comparer run_reference(const AnyCase& any, const Setting& setting) const override {
    const auto& drawn = any.as<TrainingCase>();
    const auto runs =
        std::make_shared<const ReferenceRuns>(libtorch_reference(drawn, reference_device(setting.device)));
    return [&drawn, runs](const HostObservations& observations) {
      return compare_training(drawn, outline_of_generated(drawn), runs, observations);
    };
  }
};

// NOLINTBEGIN(misc-definitions-in-headers): see support/entry_point.hpp

STRIDECHECK_ENTRY_POINT Observation run_training(Rank& everyone, const Json& json, EngineSpec spec,
                                                 EngineFactory make) {
  TrainingCase drawn = TrainingCases::read_case(json);
  drawn.subject.spec = std::make_shared<const EngineSpec>(std::move(spec));
  return run_engines(everyone, drawn, make);
}

STRIDECHECK_ENTRY_POINT std::shared_ptr<const Oracle> make_training_oracle() {
  return std::make_shared<const TrainingOracle>();
}

// NOLINTEND(misc-definitions-in-headers)

}  // namespace stridecheck::detail
