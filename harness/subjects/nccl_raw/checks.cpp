#include "../checks.hpp"

#ifdef STRIDECHECK_RAW_NCCL
#include <stridecheck/collectives.hpp>

#include "subject.hpp"
#endif

std::vector<stridecheck::Check> stridecheck::program::nccl_raw_checks() {
#ifdef STRIDECHECK_RAW_NCCL
  return {collectives_check<nccl_raw::Subject>()};
#else
  return {};
#endif
}
