#pragma once

// Checks training on several ranks against one device. In each suite the subject is an `Engine`, or the one
// component that the suite is about. `check_NAME` runs the suite, and `NAME_check` gives it for `run_check`.

#include <stridecheck/property.hpp>
#include <stridecheck/suites/components/checkpointer.hpp>
#include <stridecheck/suites/components/embedding.hpp>
#include <stridecheck/suites/components/offloader.hpp>
#include <stridecheck/suites/components/scaler.hpp>
#include <stridecheck/suites/components/sharder.hpp>
#include <stridecheck/suites/components/suite.hpp>

#ifndef STRIDECHECK_COMPILED
#include <stridecheck/generators.hpp>
#include <stridecheck/suites/training/entry_points.hpp>
#endif

namespace stridecheck {

/// For an `Engine` or a `Sharder`.
template <class Subject>
Check sharding_check() {
  return detail::TrainingSuite<detail::SharderProperty, Subject>::check();
}

template <class Subject>
Result check_sharding(const Options& options = {}) {
  return run_check(sharding_check<Subject>(), options);
}

/// For an `Engine` or an `Offloader`.
template <class Subject>
Check offload_check() {
  return detail::TrainingSuite<detail::OffloaderProperty, Subject>::check();
}

template <class Subject>
Result check_offload(const Options& options = {}) {
  return run_check(offload_check<Subject>(), options);
}

/// For an `Engine` or a `Scaler`.
template <class Subject>
Check loss_scaling_check() {
  return detail::TrainingSuite<detail::ScalerProperty, Subject>::check();
}

template <class Subject>
Result check_loss_scaling(const Options& options = {}) {
  return run_check(loss_scaling_check<Subject>(), options);
}

/// For an `Engine` or a `ShardedEmbedding`.
template <class Subject>
Check embedding_check() {
  return detail::TrainingSuite<detail::EmbeddingProperty, Subject>::check();
}

template <class Subject>
Result check_embedding(const Options& options = {}) {
  return run_check(embedding_check<Subject>(), options);
}

/// For a `ResumableEngine` or a `Checkpointer`.
template <class Subject>
Check checkpoint_check() {
  return detail::TrainingSuite<detail::CheckpointerProperty, Subject>::check();
}

template <class Subject>
Result check_checkpoint(const Options& options = {}) {
  return run_check(checkpoint_check<Subject>(), options);
}

// Release 0.1 has `normalise` under this name.
inline void conform(TrainingCase& drawn) { normalise(drawn); }
inline void conform(ShardingCase& drawn) { normalise(drawn); }
inline void conform(OffloadCase& drawn) { normalise(drawn); }
inline void conform(ScalerCase& drawn) { normalise(drawn); }
inline void conform(EmbeddingCase& drawn) { normalise(drawn); }
inline void conform(CheckpointCase& drawn) { normalise(drawn); }

}  // namespace stridecheck
