#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <stridecheck/suites/components/checkpoint_cases.hpp>
#include <stridecheck/tensor/damage.hpp>
#include <stridecheck/tensor/exchange.hpp>
#include <stridecheck/tensor/expected.hpp>
#include <stridecheck/tensor/rank.hpp>
#include <stridecheck/tensor/reference_setup.hpp>
#include <string>
#include <vector>

namespace stridecheck {

/// Saves this rank's shards, and loads its shards from what all the saving ranks have saved. Tensors are sharded
/// along their first dimension as by `torch.chunk`, and the last ranks may hold nothing.
template <class S>
concept Checkpointer = std::constructible_from<S, Rank&> && requires(S& checkpointer, std::vector<at::Tensor>& shards,
                                                                     const std::vector<std::string>& saved) {
  { checkpointer.save(shards) } -> std::convertible_to<std::string>;
  checkpointer.load(saved, shards);
};

namespace detail {

/// Runs the cases of a `Checkpointer`, and gives their reference.
struct CheckpointerProperty : CheckpointCases {
  using Cases = CheckpointCases;
  static constexpr std::string_view suite = "checkpoint";

  template <class S>
  static constexpr bool is_component = Checkpointer<S>;

  template <Checkpointer S>
  static Observation run(Rank& rank, const Case& drawn) {
    const int savers = drawn.world_before.value_or(drawn.world);
    const int loaders = drawn.world_after.value_or(drawn.world);
    Observation observation;
    std::string own;
    if (rank.index() < savers) {
      Shards shards(drawn, rank, savers);
      for (std::size_t i = 0; i < drawn.tensors.size(); ++i)
        shards.tensors[i].copy_(shard_of(drawn, i, rank.index(), savers));
      own = S(rank.among_first(savers)).save(shards.tensors);
    }
    const std::vector<std::string> saved = exchange_saved(rank, savers, own);
    if (rank.index() >= loaders) return observation;
    Shards shards(drawn, rank, loaders);
    S(rank.among_first(loaders)).load(saved, shards.tensors);
    for (std::size_t i = 0; i < drawn.tensors.size(); ++i) {
      observation.tensors[numbered("tensor", i)] = shards.guarded[i].tensor();
      note_damage(observation, numbered("tensor", i), shards.guarded[i], Access::write);
    }
    return observation;
  }

  static std::vector<Expectation> reference(const Case& drawn, const ReferenceSetup& setup) {
    const int loaders = drawn.world_after.value_or(drawn.world);
    std::vector<Expectation> expected(static_cast<std::size_t>(setup.world));
    for (int rank = 0; rank < loaders; ++rank) {
      for (std::size_t i = 0; i < drawn.tensors.size(); ++i) {
        expected[static_cast<std::size_t>(rank)][numbered("tensor", i)] = {.value = shard_of(drawn, i, rank, loaders),
                                                                           .same_bits = true};
      }
    }
    return expected;
  }

 private:
  static at::Tensor shard_of(const Case& drawn, std::size_t index, int rank, int world) {
    const Shape& shape = drawn.tensors[index].shape;
    const std::int64_t rows = (shape[0] + world - 1) / world;
    const auto whole =
        GuardedTensor::filled(Layout::contiguous(shape), drawn.dtype, {}, {drawn.seed, 0, static_cast<int>(index)});
    return whole.initial_values().slice(0, rank * rows, (rank + 1) * rows);
  }

  /// A rank's shards. They start with poison in them, so that one that is never loaded shows.
  struct Shards {
    std::vector<GuardedTensor> guarded;
    std::vector<at::Tensor> tensors;

    Shards(const Case& drawn, const Rank& rank, int world) {
      for (std::size_t i = 0; i < drawn.tensors.size(); ++i) {
        const Layout layout = refit(drawn.tensors[i], shard_of(drawn, i, rank.index(), world).sizes().vec());
        guarded.push_back(GuardedTensor::poisoned(layout, drawn.dtype, {drawn.seed, rank.index(), static_cast<int>(i)},
                                                  rank.device()));
        tensors.push_back(guarded.back().tensor());
      }
    }
  };
};

}  // namespace detail
}  // namespace stridecheck
