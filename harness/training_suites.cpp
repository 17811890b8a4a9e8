#include <stridecheck/training.hpp>

#include "entry_for.hpp"
#include "libtorch/subject.hpp"

namespace stridecheck::detail {

template Result run_suite<Suite<ShardingPart>>(const SubjectFacts<SuiteCase<ShardingPart>>&, const RunInputs&);
template Result run_suite<Suite<OffloadPart>>(const SubjectFacts<SuiteCase<OffloadPart>>&, const RunInputs&);
template Result run_suite<Suite<ScalerPart>>(const SubjectFacts<SuiteCase<ScalerPart>>&, const RunInputs&);
template Result run_suite<Suite<EmbeddingPart>>(const SubjectFacts<SuiteCase<EmbeddingPart>>&, const RunInputs&);
template Result run_suite<Suite<CheckpointPart>>(const SubjectFacts<SuiteCase<CheckpointPart>>&, const RunInputs&);

}  // namespace stridecheck::detail

namespace stridecheck::program {

Entries training_entries() {
  using namespace stridecheck::detail;
  using namespace stridecheck::libtorch;
  return {entry_for<Suite<ShardingPart>, Subject<FlatSharder>>(),
          entry_for<Suite<OffloadPart>, Subject<HostOffloader>>(), entry_for<Suite<ScalerPart>, Subject<AmpScaler>>(),
          entry_for<Suite<EmbeddingPart>, Subject<ParallelEmbedding>>(),
          entry_for<Suite<CheckpointPart>, Subject<ShardCheckpointer>>()};
}

}  // namespace stridecheck::program
