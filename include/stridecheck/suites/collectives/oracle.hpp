#pragma once

#include <functional>
#include <memory>
#include <stridecheck/run/oracle.hpp>
#include <stridecheck/suites/collectives/abilities.hpp>
#include <stridecheck/suites/collectives/judge.hpp>
#include <stridecheck/suites/collectives/large.hpp>
#include <utility>
#include <vector>

namespace stridecheck::detail {

class CollectivesOracle : public Oracle {
 public:
  CollectivesOracle(const Json& declared, Reducer reduce)
      : abilities_(read_abilities(declared)), has_kernels_(has_cpp_ranks(declared)), reduce_(std::move(reduce)) {}

  /// A repair or a shrink step may lead to what the subject lacks, or to more than fits.
  [[nodiscard]] double gibibytes(const CollectiveCase& call, Device device) const {
    require_within(abilities_, call);
    return static_cast<double>(require_room(call, goes_to_kernels(call, device))) / gibibyte;
  }

  [[nodiscard]] Comparer run_reference(const CollectiveCase& call, Device device) const {
    reject_mistakes(call);
    if (goes_to_kernels(call, device)) return judge_summaries;
    const auto references = std::make_shared<const std::vector<CollectiveReference>>(references_of(call, reduce_));
    return [sequence = call.sequence, references](const HostObservations& observations) {
      return judge_calls(sequence, *references, observations);
    };
  }

  [[nodiscard]] double gibibytes(const AnyCase& drawn, const Setting& setting) const final {
    return gibibytes(drawn.as<CollectiveCase>(), setting.device);
  }

  void reject_early(const AnyCase& drawn) const final { reject_mistakes(drawn.as<CollectiveCase>()); }

  [[nodiscard]] Comparer run_reference(const AnyCase& drawn, const Setting& setting) const final {
    return run_reference(drawn.as<CollectiveCase>(), setting.device);
  }

 private:
  [[nodiscard]] bool goes_to_kernels(const CollectiveCase& call, Device device) const {
    return has_kernels_ && is_checked_by_kernels(call, device);
  }

  Abilities abilities_;
  bool has_kernels_;
  Reducer reduce_;
};

}  // namespace stridecheck::detail
