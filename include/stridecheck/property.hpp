#pragma once

// The interface for a property of your own. docs/library.md lists its optional members.

#include <rapidcheck.h>

#include <concepts>
#include <stridecheck/check.hpp>
#include <stridecheck/layout/layout_json.hpp>
#include <stridecheck/layout/mesh.hpp>
#include <stridecheck/layout/placement.hpp>
#include <stridecheck/probe.hpp>
#include <stridecheck/support/choices.hpp>
#include <stridecheck/tensor/guarded_tensor.hpp>
#include <stridecheck/tensor/typed_property.hpp>
#include <string_view>

#ifndef STRIDECHECK_COMPILED
#include <stridecheck/tensor/entry_points.hpp>
#endif

namespace stridecheck {

/// The part of a property that the search needs: a name, a case type that is JSON, and a way to draw one.
template <class P>
concept CaseSpace = requires(const typename P::Case& drawn, Json& json) {
  { P::name } -> std::convertible_to<std::string_view>;
  json = drawn;
  json.template get<typename P::Case>();
} && (detail::HasRapidCheckGenerator<P> || requires(Choices& choices, const DrawRequest& request) {
                      { P::draw(choices, request) } -> std::convertible_to<typename P::Case>;
                    });

template <class P>
concept Property = CaseSpace<P> &&
                   requires(const typename P::Case& drawn, const ReferenceSetup& setup) { P::reference(drawn, setup); };

/// The property on this subject, for `run_check`.
template <Property P, class Subject = detail::NoSubject>
Check make_check() {
  Check made = detail::check_in_cpp<Subject, detail::TypedRankSide<P, Subject>::make>(
      P::name, detail::erased_property<P, Subject>);
  detail::warn_of_near_misses<P>(made, detail::property_members<P>());
  return made;
}

/// Runs the property on rank processes and on one device. Throws `Error` for wrong options or a bad file.
template <Property P, class Subject = detail::NoSubject>
Result check(const Options& options = {}) {
  return run_check(make_check<P, Subject>(), options);
}

}  // namespace stridecheck
