#pragma once

// Defines what any_collectives.hpp declares.

#include <memory>
#include <stridecheck/suites/collectives/any_collectives.hpp>
#include <stridecheck/suites/collectives/contracts.hpp>
#include <stridecheck/suites/collectives/oracle.hpp>
#include <stridecheck/suites/collectives/rank_side.hpp>
#include <stridecheck/suites/collectives/reduce_in_libtorch.hpp>
#include <stridecheck/suites/collectives/source.hpp>
#include <type_traits>
#include <utility>
#include <vector>

namespace stridecheck::detail {

// NOLINTBEGIN(misc-definitions-in-headers): see support/entry_point.hpp

STRIDECHECK_ENTRY_POINT std::unique_ptr<RankSide> make_collectives_side(Rank& everyone, CollectivesFactory make) {
  return std::make_unique<CollectivesSide>(everyone, make);
}

STRIDECHECK_ENTRY_POINT std::vector<AnyProperty> collectives_property(Device device,
                                                                      const std::vector<Operation>& operations,
                                                                      const Abilities& abilities,
                                                                      Contract<CollectiveCase> contract) {
  const Json declared = declared_in_cpp(abilities);
  const CaseKind cases{collectives_source(declared, {std::move(contract)}),
                       [operations](int world) { return runnable_names(operations, world); }};
  return {{cases, std::make_shared<const CollectivesOracle>(declared, libtorch_reducer(reference_device(device)))}};
}

STRIDECHECK_ENTRY_POINT Contract<CollectiveCase> linked_backend_contract(Device device, bool with_layouts) {
  BackendVersion backend;
  backend.has_all_to_all =
      !std::is_same_v<decltype(&c10d::ProcessGroupGloo::alltoall), decltype(&c10d::Backend::alltoall)>;
#ifdef STRIDECHECK_WITH_NCCL
  if (device == Device::cuda && usable_gpus() > 0) backend.has_float8 = at::cuda::getDeviceProperties(0)->major >= 9;
#endif
#ifdef STRIDECHECK_WITH_NCCL2
  backend.is_nccl2 = true;
#endif
  return contract_of_backend(device, backend, with_layouts);
}

// NOLINTEND(misc-definitions-in-headers)

}  // namespace stridecheck::detail
