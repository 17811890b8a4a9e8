#pragma once

// Checks training on several ranks against one device. In each suite the subject is an `Engine`, or the one
// component that the suite is about.

#include <stridecheck/checkpoint/part.hpp>
#include <stridecheck/embedding/part.hpp>
#include <stridecheck/loss_scaling/part.hpp>
#include <stridecheck/offload/part.hpp>
#include <stridecheck/property.hpp>
#include <stridecheck/sharding/part.hpp>
#include <stridecheck/training/suite.hpp>

namespace stridecheck {

/// For an `Engine` or a `Sharder`.
template <class Subject>
Result check_sharding(const Options& options = {}) {
  return check<detail::Suite<detail::ShardingPart>, Subject>(options);
}

/// For an `Engine` or an `Offloader`.
template <class Subject>
Result check_offload(const Options& options = {}) {
  return check<detail::Suite<detail::OffloadPart>, Subject>(options);
}

/// For an `Engine` or a `Scaler`.
template <class Subject>
Result check_loss_scaling(const Options& options = {}) {
  return check<detail::Suite<detail::ScalerPart>, Subject>(options);
}

/// For an `Engine` or a `ShardedEmbedding`.
template <class Subject>
Result check_embedding(const Options& options = {}) {
  return check<detail::Suite<detail::EmbeddingPart>, Subject>(options);
}

/// For a `ResumableEngine` or a `Checkpointer`.
template <class Subject>
Result check_checkpoint(const Options& options = {}) {
  return check<detail::Suite<detail::CheckpointPart>, Subject>(options);
}

}  // namespace stridecheck
