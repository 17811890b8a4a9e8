#pragma once

// Checks collectives on several ranks against one device.

#include <stridecheck/collectives/c10d_collectives.hpp>
#include <stridecheck/collectives/concepts.hpp>
#include <stridecheck/collectives/property.hpp>
#include <stridecheck/collectives/subjects.hpp>
#include <stridecheck/property.hpp>

namespace stridecheck {
namespace detail {

/// Gives a backend factory the operations of the backend that it makes.
template <class Factory>
struct FactorySubject : C10dCollectives, Factory {
  using C10dCollectives::start;
  explicit FactorySubject(const Group& group) : C10dCollectives(group) {}
};

}  // namespace detail

/// Tests the operations that `Subject` has. A type that has only `make_group` is tested as a `c10d::Backend`.
template <class Subject>
Result check_collectives(const Options& options = {}) {
  if constexpr (detail::HasCollectives<Subject>) {
    return check<Collectives, Subject>(options);
  } else {
    static_assert(detail::MakesGroup<Subject>,
                  "the subject has no operation with a signature from docs/collectives.md, and no make_group");
    auto facts = detail::subject_facts<Collectives, detail::FactorySubject<Subject>>();
    facts.name = detail::subject_name<Subject>();
    return detail::check_subject<Collectives>(facts, options);
  }
}

}  // namespace stridecheck
