#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <stridecheck/collectives/call.hpp>
#include <stridecheck/collectives/case_json.hpp>
#include <stridecheck/collectives/contracts.hpp>
#include <stridecheck/collectives/describe.hpp>
#include <stridecheck/collectives/features.hpp>
#include <stridecheck/collectives/generate.hpp>
#include <stridecheck/collectives/judge.hpp>
#include <stridecheck/collectives/reference.hpp>
#include <stridecheck/collectives/shrink.hpp>
#include <stridecheck/collectives/spec.hpp>
#include <stridecheck/run/pacer.hpp>
#include <stridecheck/run/rank_executor.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace stridecheck {

/// The `collectives` suite, as a property.
struct Collectives {
  using Case = CollectiveCase;
  static constexpr std::string_view name = "collectives";

  template <class Subject>
  static std::vector<std::string> operations(int world) {
    std::vector<std::string> names;
    for (std::size_t i = 0; i < detail::operation_names.size(); ++i) {
      const bool has_enough_ranks = world > 1 || static_cast<Operation>(i) != Operation::send;
      if (detail::operations_of<Subject>[i] && has_enough_ranks) names.emplace_back(detail::operation_names[i]);
    }
    return names;
  }

  /// A subject with no contract of its own may lack what its backend lacks. No layout is excused.
  static Contract<Case> default_contract(Device device) {
    return device == Device::cuda ? detail::nccl_gaps() : detail::gloo_gaps();
  }

  template <class Subject>
  static Json declared() {
    CollectiveSpec spec;
    if constexpr (requires { CollectiveSpec(Subject::spec()); }) spec = Subject::spec();
    return {{"collectives", detail::write_value(spec)}};
  }

  static void bind(const Case& call, const Json& declared) {
    detail::require_within(detail::collective_spec(declared), call);
  }

  static rc::Gen<Case> generate(const DrawRequest& request) {
    const auto operation =
        detail::Field(request.operation, "operation").choice<Operation>("operation", detail::operation_names);
    if (request.world < (operation == Operation::send ? 2 : 1) || request.world > max_world) {
      throw Error(detail::cat("cannot draw ", request.operation, " for ", detail::counted(request.world, "rank")));
    }
    return detail::structural_generator<Case>(
        [operation, request, spec = detail::collective_spec(request.declared)](detail::Dice& dice) {
          Case call = detail::draw_collective(dice, operation, request.world);
          if (request.device == Device::cuda) call.timing = detail::draw_timing(dice, request.world);
          detail::fit_to(spec, dice, call);
          return call;
        },
        shrink);
  }

  static std::vector<Case> shrink(const Case& call) { return detail::CollectiveShrinks::of(call); }
  static std::optional<Case> enlarged(const Case& call) { return detail::with_many_values(call); }
  static std::vector<Feature<Case>> features(const Case& call) { return detail::CollectiveFeatures::of(call); }
  static std::string_view operation(const Case& call) { return stridecheck::name(call.operation); }
  static std::int64_t elements(const Case& call) { return detail::largest_tensor(call); }
  static std::vector<std::string> describe(const Case& call) { return detail::describe_collective(call); }
  static std::vector<std::string> labels(const Case& call) { return detail::collective_labels(call); }

  template <class Subject>
  static Observation run(Rank& rank, Subject& subject, const Case& call) {
    if constexpr (requires { subject.use_settings(call.settings); }) subject.use_settings(call.settings);
    return detail::rehearsed(call, [&](const Case& made) {
      detail::CollectiveCall invocation(made, rank);
      if (made.timing == Timing{}) {
        invocation.invoke(subject);
      } else {
        const auto storages = invocation.storages();
        detail::Pacer pacer(made.timing, rank, storages);
        pacer.pace(0, storages.size(), [&] { invocation.invoke(subject); });
        pacer.finish();
      }
      return invocation.observe();
    });
  }

  static detail::CollectiveReference reference(const Case& call, const ReferenceSetup& setup) {
    return {call, setup.device};
  }

  static Outcome compare(const Case& call, const detail::CollectiveReference& reference,
                         const Observations& observations) {
    return detail::CollectiveJudge(call).judge(reference, observations);
  }
};

}  // namespace stridecheck
