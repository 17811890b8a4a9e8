#include <stridecheck/collectives.hpp>

#include "entry_for.hpp"

namespace stridecheck::detail {

template Result run_suite<Collectives>(const SubjectFacts<CollectiveCase>&, const RunInputs&);

}  // namespace stridecheck::detail

namespace stridecheck::program {

Entries collectives_entries() {
  using namespace stridecheck::subjects;
  return {entry_for<Collectives, Gloo>(), entry_for<Collectives, Nccl>(), nccl_raw_entry(),
          entry_for<Collectives, Safe>()};
}

}  // namespace stridecheck::program
