#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <stridecheck/search/feature.hpp>
#include <stridecheck/suites/collectives/abilities.hpp>
#include <stridecheck/suites/collectives/case_json.hpp>
#include <stridecheck/suites/collectives/describe.hpp>
#include <stridecheck/suites/collectives/features.hpp>
#include <stridecheck/suites/collectives/generate.hpp>
#include <stridecheck/suites/collectives/shrink.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace stridecheck::detail {

/// How the cases of the `collectives` suite are drawn, read, shrunk and described.
struct CollectiveCases {
  using Case = CollectiveCase;
  static constexpr std::string_view name = "collectives";

  static std::function<Case(Choices&)> drawer(const DrawRequest& request) {
    const auto operation = Field(request.operation, "operation").choice<Operation>("operation", operation_names);
    if (request.world < (operation == Operation::send ? 2 : 1) || request.world > max_world)
      throw Error(cat("cannot draw ", request.operation, " for ", counted(request.world, "rank")));
    const Abilities abilities = read_abilities(request.declared);
    require_known_features(abilities.spec);
    return [operation, request, abilities](Choices& choices) {
      constexpr int most_tries = 100;
      for (int tries = 0; tries < most_tries; ++tries) {
        Case call = draw_collective(choices, operation, request, abilities);
        if (!first_lacking(abilities, call)) return call;
      }
      throw Error("the subject's spec lacks so much that no " + request.operation + " is left; shorten its list");
    };
  }

  static Json write_case(const Case& call) { return collective_json(call); }
  static Case read_case(const Json& json) { return read_collective(json); }

  static void bind(const Case& call, const Json& declared) {
    require_within(read_abilities(declared), call);
    const bool may_go_to_kernels =
        has_cpp_ranks(declared) && case_bytes(call) > gibibyte && !Registry::instance().find_gpus().empty();
    require_room(call, may_go_to_kernels && is_checked_by_kernels(call, Device::cuda));
  }

  static std::vector<ShrinkPass<Case>> shrink_passes(const Case& call) { return smaller_collectives(call); }
  static std::optional<Case> enlarged(const Case& call) { return with_many_values(call); }
  static std::vector<Feature<Case>> features(const Case& call) { return collective_features(call); }
  static std::string_view operation(const Case& call) { return stridecheck::name(call.operation); }
  static int world(const Case& call) { return process_count(call); }
  static std::vector<int> members(const Case& call) { return members_of(call); }
  static std::vector<std::string> describe(const Case& call) { return describe_collective(call); }
  static std::vector<std::string> labels(const Case& call) { return collective_labels(call); }

  static std::vector<std::string> every_feature(const Json& declared) {
    return every_collective_feature(read_abilities(declared).spec);
  }

  static std::optional<Case> steadied(const Case& call, Device device) {
    return device == Device::cuda ? std::optional(with_late_streams(call)) : std::nullopt;
  }

  static std::int64_t elements(const Case& call) {
    std::int64_t largest = 0;
    for (const Case& each : calls_of(call)) largest = std::max(largest, largest_tensor(each));
    return largest;
  }
};

}  // namespace stridecheck::detail
