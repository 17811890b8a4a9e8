#pragma once

// Defines what case.hpp and source.hpp declare. This needs no LibTorch.

#include <memory>
#include <stridecheck/search/typed_case.hpp>
#include <stridecheck/suites/collectives/cases.hpp>
#include <stridecheck/suites/collectives/source.hpp>
#include <utility>

// NOLINTBEGIN(misc-definitions-in-headers): see support/entry_point.hpp
namespace stridecheck {

STRIDECHECK_ENTRY_POINT void to_json(Json& json, const CollectiveCase& call) { json = detail::collective_json(call); }
STRIDECHECK_ENTRY_POINT void from_json(const Json& json, CollectiveCase& call) { call = detail::read_collective(json); }

STRIDECHECK_ENTRY_POINT std::shared_ptr<const detail::CaseSource> detail::collectives_source(
    Json declared, Exclusions<CollectiveCase> contract) {
  return source_of<CollectiveCases>(std::move(declared), std::move(contract));
}

}  // namespace stridecheck
// NOLINTEND(misc-definitions-in-headers)
