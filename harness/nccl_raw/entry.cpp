#include "../catalogue.hpp"

#ifdef STRIDECHECK_RAW_NCCL
#include <stridecheck/collectives.hpp>

#include "../entry_for.hpp"
#include "subject.hpp"

// collectives_suite.cpp compiles it.
extern template stridecheck::Result stridecheck::detail::run_suite<stridecheck::Collectives>(
    const SubjectFacts<CollectiveCase>&, const RunInputs&);
#endif

namespace stridecheck::program {

Entry nccl_raw_entry() {
#ifdef STRIDECHECK_RAW_NCCL
  return entry_for<Collectives, nccl_raw::Subject>();
#else
  const auto refuse = [](const detail::RunInputs& /*inputs*/) -> Result {
    throw Error("this build found no libnccl.so.2 of NCCL 2.28 or newer; install one and build again");
  };
  return {"collectives", "nccl-raw", Device::cuda, refuse, /*by_default=*/false};
#endif
}

}  // namespace stridecheck::program
