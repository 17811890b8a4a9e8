#include <stridecheck/training.hpp>

#include "entry_for.hpp"
#include "libtorch/subject.hpp"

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
