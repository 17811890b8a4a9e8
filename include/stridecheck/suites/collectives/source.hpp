#pragma once

#include <memory>
#include <stridecheck/search/any_case.hpp>
#include <stridecheck/search/contract.hpp>
#include <stridecheck/suites/collectives/case.hpp>
#include <stridecheck/support/entry_point.hpp>

namespace stridecheck::detail {

STRIDECHECK_ENTRY_POINT std::shared_ptr<const CaseSource> collectives_source(Json declared,
                                                                             Exclusions<CollectiveCase> contract);

}  // namespace stridecheck::detail
