#pragma once

#include <functional>
#include <stridecheck/suites/collectives/any_collectives.hpp>
#include <stridecheck/suites/collectives/cases.hpp>
#include <stridecheck/suites/collectives/oracle.hpp>
#include <stridecheck/suites/collectives/rank_side.hpp>
#include <stridecheck/suites/collectives/reduce_in_libtorch.hpp>
#include <stridecheck/support/structural_generator.hpp>
#include <stridecheck/tensor/reference_setup.hpp>
#include <string>
#include <vector>

namespace stridecheck {

/// The `collectives` suite as a property, for one of your own to build on.
struct Collectives : detail::CollectiveCases {
  template <class Subject>
  static std::vector<std::string> operations(int world) {
    return detail::runnable_names(detail::operations_in<Subject>(), world);
  }

  template <class Subject>
  static Json declared() {
    return detail::declared_in_cpp(detail::abilities_of<Subject>());
  }

  /// A subject with no contract of its own may lack what its backend lacks. No layout is excused.
  static Contract<Case> default_contract(Device device) {
    return detail::linked_backend_contract(device, /*with_layouts=*/false);
  }

  static rc::Gen<Case> generate(const DrawRequest& request) {
    return detail::structural_generator<Case>(drawer(request), shrink);
  }

  static std::vector<Case> shrink(const Case& call) {
    std::vector<Case> smaller;
    for (const ShrinkPass<Case>& pass : shrink_passes(call))
      smaller.insert(smaller.end(), pass.candidates.begin(), pass.candidates.end());
    return smaller;
  }

  template <class Subject>
  static Observation run(Rank& rank, Subject& subject, const Case& call) {
    detail::TypedCollectives<Subject, Subject&> erased(&subject);
    return detail::run_collective(call, rank, erased);
  }

  static double admit(const Case& call, const ReferenceSetup& setup) {
    return oracle(setup).gibibytes(call, device_of(setup));
  }

  static detail::Comparer reference(const Case& call, const ReferenceSetup& setup) {
    return oracle(setup).run_reference(call, device_of(setup));
  }

  static Outcome compare(const Case& /*call*/, const detail::Comparer& reference, const Observations& observations) {
    return reference(detail::host_view(observations));
  }

 private:
  static Device device_of(const ReferenceSetup& setup) { return setup.device.is_cuda() ? Device::cuda : Device::cpu; }

  static detail::CollectivesOracle oracle(const ReferenceSetup& setup) {
    return {setup.declared != nullptr ? *setup.declared : Json(), detail::libtorch_reducer(setup.device)};
  }
};

}  // namespace stridecheck
