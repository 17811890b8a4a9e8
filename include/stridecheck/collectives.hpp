#pragma once

// Checks collectives on several ranks against one device.

#include <concepts>
#include <memory>
#include <stridecheck/check.hpp>
#include <stridecheck/safe.hpp>
#include <stridecheck/suites/collectives/any_collectives.hpp>
#include <stridecheck/suites/collectives/optional_members.hpp>
#include <stridecheck/suites/collectives/subjects.hpp>
#include <stridecheck/tensor/c10d_collectives.hpp>
#include <vector>

#ifndef STRIDECHECK_COMPILED
#include <stridecheck/property.hpp>
#include <stridecheck/suites/collectives/case_entry_points.hpp>
#include <stridecheck/suites/collectives/entry_points.hpp>
#include <stridecheck/suites/collectives/property.hpp>
#endif

namespace stridecheck {
namespace detail {

/// Gives a backend factory the operations of the backend that it makes.
template <class Factory>
struct FactorySubject : C10dCollectives, Factory {
  using C10dCollectives::start;
  explicit FactorySubject(const Group& group) : C10dCollectives(group) {}
};

template <class S>
std::unique_ptr<RankSide> make_collectives_side_for(Rank& everyone) {
  return make_collectives_side(everyone, TypedCollectives<S>::make);
}

template <class S>
std::vector<AnyProperty> collectives_property_for(Device device) {
  Contract<CollectiveCase> contract;
  if constexpr (HasContract<S, CollectiveCase>) {
    contract = S::contract(device);
  } else if constexpr (!MakesGroup<S>) {
    // A subject with no contract of its own may lack what its backend lacks.
    contract = linked_backend_contract(device, /*with_layouts=*/false);
  }
  return collectives_property(device, operations_in<S>(), abilities_of<S>(), std::move(contract));
}

}  // namespace detail

/// The operations that `Subject` has, for `run_check`. A type that has only `make_group` is tested as a
/// `c10d::Backend`.
template <class Subject>
Check collectives_check() {
  static_assert(detail::HasCollectives<Subject> || detail::MakesGroup<Subject>,
                "the subject has no operation with a signature from docs/collectives.md, and no make_group");
  using S = std::conditional_t<detail::HasCollectives<Subject>, Subject, detail::FactorySubject<Subject>>;
  Check check =
      detail::check_in_cpp<S, detail::make_collectives_side_for<S>>("collectives", detail::collectives_property_for<S>);
  check.subject = detail::subject_name<Subject>();
  // A backend's own members have c10d's names, and are called through the group.
  if constexpr (!std::derived_from<Subject, c10d::Backend>)
    detail::warn_of_near_misses<Subject>(check, detail::collectives_members<Subject>());
  return check;
}

template <class Subject>
Result check_collectives(const Options& options = {}) {
  return run_check(collectives_check<Subject>(), options);
}

}  // namespace stridecheck
