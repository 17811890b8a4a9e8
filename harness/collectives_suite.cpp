#include <stridecheck/collectives.hpp>

#include "entry_for.hpp"

namespace stridecheck::program {

Entries collectives_entries() {
  using namespace stridecheck::subjects;
  return {entry_for<Collectives, Gloo>(), entry_for<Collectives, Nccl>(), entry_for<Collectives, Safe>()};
}

}  // namespace stridecheck::program
