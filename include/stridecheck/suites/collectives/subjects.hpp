#pragma once

#include <functional>
#include <stridecheck/suites/collectives/any_collectives.hpp>
#include <stridecheck/suites/collectives/spec.hpp>
#include <stridecheck/tensor/c10d_collectives.hpp>
#include <stridecheck/tensor/safe_collectives.hpp>
#include <string_view>

namespace stridecheck::detail {

/// A backend that has every form of call.
struct WholeBackend : C10dCollectives {
  using C10dCollectives::all_gather_into_tensor_coalesced;
  using C10dCollectives::all_reduce_coalesced;
  using C10dCollectives::C10dCollectives;
  using C10dCollectives::reduce_scatter_tensor_coalesced;
  using C10dCollectives::start;
  static CollectiveSpec spec() { return {.sub_groups = true}; }
};

}  // namespace stridecheck::detail

/// The built-in subjects of the collectives suite.
namespace stridecheck::subjects {

struct Gloo : detail::WholeBackend {
  using WholeBackend::WholeBackend;
  static constexpr std::string_view name = "gloo";
  static constexpr Device device = Device::cpu;
  static Contract<CollectiveCase> contract(Device /*device*/) {
    return detail::linked_backend_contract(Device::cpu, /*with_layouts=*/true);
  }
};

struct Nccl : detail::WholeBackend {
  using WholeBackend::WholeBackend;
  static constexpr std::string_view name = "nccl";
  static constexpr Device device = Device::cuda;
  static Contract<CollectiveCase> contract(Device /*device*/) {
    return detail::linked_backend_contract(Device::cuda, /*with_layouts=*/true);
  }
};

/// The control: it excludes nothing, and must pass on every backend.
struct Safe : SafeCollectives {
  using SafeCollectives::SafeCollectives;
  static constexpr std::string_view name = "safe";
  static Contract<CollectiveCase> contract(Device /*device*/) { return {}; }
  static CollectiveSpec spec() { return {.sub_groups = true}; }

  static std::function<void()> start(const std::function<void()>& call) {
    call();
    return [] {};
  }
};

}  // namespace stridecheck::subjects
