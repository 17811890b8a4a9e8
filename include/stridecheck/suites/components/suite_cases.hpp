#pragma once

// The kinds of case of the five training suites and of `model`. None of this needs LibTorch.

#include <stridecheck/search/typed_case.hpp>
#include <stridecheck/suites/components/checkpoint_cases.hpp>
#include <stridecheck/suites/components/embedding_cases.hpp>
#include <stridecheck/suites/components/offload_cases.hpp>
#include <stridecheck/suites/components/scaler_cases.hpp>
#include <stridecheck/suites/components/sharding_cases.hpp>
#include <stridecheck/suites/training/cases.hpp>
#include <string>
#include <utility>
#include <vector>

namespace stridecheck::detail {

#ifdef STRIDECHECK_COMPILED
extern template std::shared_ptr<const CaseSource> source_of<ShardingCases>(Json, Exclusions<ShardingCases::Case>);
extern template std::shared_ptr<const CaseSource> source_of<OffloadCases>(Json, Exclusions<OffloadCases::Case>);
extern template std::shared_ptr<const CaseSource> source_of<ScalerCases>(Json, Exclusions<ScalerCases::Case>);
extern template std::shared_ptr<const CaseSource> source_of<EmbeddingCases>(Json, Exclusions<EmbeddingCases::Case>);
extern template std::shared_ptr<const CaseSource> source_of<CheckpointCases>(Json, Exclusions<CheckpointCases::Case>);
extern template std::shared_ptr<const CaseSource> source_of<TrainingCases>(Json, Exclusions<TrainingCases::Case>);
extern template std::shared_ptr<const CaseSource> source_of<OwnModelCases>(Json, Exclusions<OwnModelCases::Case>);
#endif

/// The training cases of a suite. `declared` is as `TrainingCases` reads it, and has no "engine" if the subject has
/// none.
inline CaseKind training_kind(const Json& declared, Exclusions<TrainingCase> contract) {
  const std::vector<std::string> operations{std::string(TrainingCases::name)};
  return {.source = source_of<TrainingCases>(declared, std::move(contract)),
          .offered = [offered = declared.contains("engine") ? operations : std::vector<std::string>()](
                         int /*world*/) { return offered; },
          .operations = operations,
          .is_shared = true};
}

/// The cases of one component, of which the subject has the operations `offered`.
template <class Cases>
CaseKind component_kind(const Json& declared, Exclusions<typename Cases::Case> contract,
                        std::vector<std::string> offered) {
  return {.source = source_of<Cases>(declared, std::move(contract)),
          .offered = [offered = std::move(offered)](int /*world*/) { return offered; },
          .operations = Cases::operation_names()};
}

}  // namespace stridecheck::detail
