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
#include <stridecheck/collectives/large_call.hpp>
#include <stridecheck/collectives/reference.hpp>
#include <stridecheck/collectives/shrink.hpp>
#include <stridecheck/collectives/spec.hpp>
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
    const bool has_gpu_ranks =
        detail::has_cpp_ranks(declared) && detail::case_bytes(call) > detail::gibibyte && detail::usable_gpus() > 0;
    detail::require_room(call, has_gpu_ranks && detail::is_checked_by_kernels(call, at::kCUDA));
  }

  static rc::Gen<Case> generate(const DrawRequest& request) {
    const auto operation =
        detail::Field(request.operation, "operation").choice<Operation>("operation", detail::operation_names);
    if (request.world < (operation == Operation::send ? 2 : 1) || request.world > max_world) {
      throw Error(detail::cat("cannot draw ", request.operation, " for ", detail::counted(request.world, "rank")));
    }
    return detail::structural_generator<Case>(
        [operation, request, spec = detail::collective_spec(request.declared)](detail::Dice& dice) {
          constexpr int most_tries = 100;
          for (int tries = 0; tries < most_tries; ++tries) {
            Case call = draw(dice, operation, request, spec);
            if (!detail::first_lacking(spec, call)) return call;
          }
          throw Error("the subject's spec lacks so much that no " + request.operation + " is left; shorten its list");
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
      if (!detail::is_checked_by_kernels(made, rank.device())) {
        detail::CollectiveCall invocation(made, rank);
        invocation.invoke_on_time(subject, rank);
        return invocation.observe();
      }
      Observation summary;
      {
        detail::LargeTensors tensors(made, rank.index());
        detail::CollectiveCall invocation(made, rank, tensors.allocate(rank.device()));
        invocation.invoke_on_time(subject, rank);
        summary.notes = tensors.check(invocation.observe().notes);
      }
      detail::give_back_room(made);
      return summary;
    });
  }

  /// A repair or a shrink step may lead to what the subject lacks, or to more than fits.
  static double admit(const Case& call, const ReferenceSetup& setup) {
    detail::require_within(detail::collective_spec(*setup.declared), call);
    const bool by_kernels = detail::has_cpp_ranks(*setup.declared) && detail::is_checked_by_kernels(call, setup.device);
    return static_cast<double>(detail::require_room(call, by_kernels)) / detail::gibibyte;
  }

  /// Empty for a case that the ranks' kernels check.
  static std::optional<detail::CollectiveReference> reference(const Case& call, const ReferenceSetup& setup) {
    detail::reject_mistakes(call);
    if (detail::is_checked_by_kernels(call, setup.device)) return std::nullopt;
    return detail::CollectiveReference(call, setup.device);
  }

  static Outcome compare(const Case& call, const std::optional<detail::CollectiveReference>& reference,
                         const Observations& observations) {
    if (reference) return detail::CollectiveJudge(call).judge(*reference, observations);
    const auto is_summary = [](const auto& seen) { return !seen || seen->tensors.empty(); };
    if (std::ranges::all_of(observations, is_summary)) return detail::judge_summaries(observations);
    // Ranks in Python have no kernels.
    return detail::CollectiveJudge(call).judge({call, at::kCPU}, observations);
  }

 private:
  static Case draw(detail::Dice& dice, Operation operation, const DrawRequest& request, const CollectiveSpec& spec) {
    Case call = detail::draw_collective(dice, operation, request.world);
    const bool is_on_gpus = request.device == Device::cuda && detail::has_cpp_ranks(request.declared);
    if (is_on_gpus) call.timing = detail::draw_timing(dice, request.world);
    detail::fit_to(spec, dice, call);
    if (is_on_gpus && detail::DeviceChecks::make != nullptr && !detail::contains(spec.lacks, "large"))
      detail::draw_huge_size(dice, call, request.large_bytes);
    return call;
  }
};

}  // namespace stridecheck
