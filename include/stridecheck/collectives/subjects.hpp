#pragma once

#include <stridecheck/collectives/c10d_collectives.hpp>
#include <stridecheck/collectives/contracts.hpp>
#include <stridecheck/safe.hpp>
#include <string_view>

/// The built-in subjects of the collectives suite.
namespace stridecheck::subjects {

struct Gloo : C10dCollectives {
  using C10dCollectives::C10dCollectives;
  static constexpr std::string_view name = "gloo";
  static constexpr Device device = Device::cpu;
  static Contract<CollectiveCase> contract(Device /*device*/) { return detail::gloo_contract(); }
};

struct Nccl : C10dCollectives {
  using C10dCollectives::C10dCollectives;
  static constexpr std::string_view name = "nccl";
  static constexpr Device device = Device::cuda;
  static Contract<CollectiveCase> contract(Device /*device*/) { return detail::nccl_contract(); }
};

/// The control: it excludes nothing, and must pass on every backend.
struct Safe : SafeCollectives {
  using SafeCollectives::SafeCollectives;
  static constexpr std::string_view name = "safe";
  static Contract<CollectiveCase> contract(Device /*device*/) { return {}; }
};

}  // namespace stridecheck::subjects
