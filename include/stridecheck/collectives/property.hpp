#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <stridecheck/collectives/case_json.hpp>
#include <stridecheck/collectives/contracts.hpp>
#include <stridecheck/collectives/describe.hpp>
#include <stridecheck/collectives/features.hpp>
#include <stridecheck/collectives/generate.hpp>
#include <stridecheck/collectives/judge.hpp>
#include <stridecheck/collectives/large_call.hpp>
#include <stridecheck/collectives/rank_side.hpp>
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
    return {{"collectives", detail::write_value(detail::abilities_of<Subject>())}};
  }

  static void bind(const Case& call, const Json& declared) {
    detail::require_within(detail::read_abilities(declared), call);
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
        [operation, request, abilities = detail::read_abilities(request.declared)](detail::Dice& dice) {
          constexpr int most_tries = 100;
          for (int tries = 0; tries < most_tries; ++tries) {
            Case call = detail::draw_collective(dice, operation, request, abilities);
            if (!detail::first_lacking(abilities, call)) return call;
          }
          throw Error("the subject's spec lacks so much that no " + request.operation + " is left; shorten its list");
        },
        shrink);
  }

  static std::vector<Case> shrink(const Case& call) { return detail::CollectiveShrinks::of(call); }
  static std::optional<Case> enlarged(const Case& call) { return detail::with_many_values(call); }
  static std::vector<Feature<Case>> features(const Case& call) { return detail::CollectiveFeatures::of(call); }
  static std::string_view operation(const Case& call) { return stridecheck::name(call.operation); }
  static int world(const Case& call) { return detail::process_count(call); }
  static std::vector<int> members(const Case& call) { return detail::members_of(call); }
  static std::vector<std::string> describe(const Case& call) { return detail::describe_collective(call); }
  static std::vector<std::string> labels(const Case& call) { return detail::collective_labels(call); }

  static std::optional<Case> steadied(const Case& call, Device device) {
    return device == Device::cuda ? std::optional(detail::with_late_streams(call)) : std::nullopt;
  }

  static std::int64_t elements(const Case& call) {
    std::int64_t largest = 0;
    for (const Case& each : detail::calls_of(call)) largest = std::max(largest, detail::largest_tensor(each));
    return largest;
  }

  template <class Subject>
  static Observation run(Rank& rank, Subject& subject, const Case& call) {
    if constexpr (requires { subject.use_settings(call.settings); }) subject.use_settings(call.settings);
    return detail::rehearsed(call, [&](const Case& made) { return detail::run_collective(made, rank, subject); });
  }

  /// A repair or a shrink step may lead to what the subject lacks, or to more than fits.
  static double admit(const Case& call, const ReferenceSetup& setup) {
    detail::require_within(detail::read_abilities(*setup.declared), call);
    return static_cast<double>(detail::require_room(call, goes_to_kernels(call, setup))) / detail::gibibyte;
  }

  /// One for each call, and none for a case that the ranks' kernels check.
  static std::vector<detail::CollectiveReference> reference(const Case& call, const ReferenceSetup& setup) {
    detail::reject_mistakes(call);
    std::vector<detail::CollectiveReference> references;
    if (goes_to_kernels(call, setup)) return references;
    for (const Case& each : detail::calls_of(call)) references.emplace_back(each, setup.device);
    return references;
  }

  static Outcome compare(const Case& call, const std::vector<detail::CollectiveReference>& references,
                         const Observations& observations) {
    if (references.empty()) return detail::judge_summaries(observations);
    return detail::judge_calls(call.sequence, references, observations);
  }

 private:
  static bool goes_to_kernels(const Case& call, const ReferenceSetup& setup) {
    return detail::is_checked_by_kernels(call, setup.device) && detail::has_cpp_ranks(*setup.declared);
  }
};

}  // namespace stridecheck
