#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <stridecheck/training/part.hpp>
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

struct CheckpointCase {
  int world = 2;
  std::uint32_t seed = 0;
  Dtype dtype = Dtype::float32;
  std::vector<Layout> tensors{};  ///< Of the whole. Each shard has the same kind of layout.
  std::optional<int> world_before{};
  std::optional<int> world_after{};

  bool operator==(const CheckpointCase&) const = default;

  static void members(auto& self, auto& visit) {
    visit("world", self.world, {1, max_world});
    visit("seed", self.seed);
    visit("dtype", self.dtype);
    visit("tensors", self.tensors);
    visit("world_before", self.world_before, {1, max_world});
    visit("world_after", self.world_after, {1, max_world});
  }
};

inline std::vector<Layout*> layouts_of(CheckpointCase& drawn) { return detail::pointers_to(drawn.tensors); }

inline void conform(CheckpointCase& drawn) {
  if (drawn.tensors.empty()) drawn.tensors.emplace_back();
  for (Layout& layout : drawn.tensors) {
    if (layout.shape.empty()) layout = detail::refit(layout, {1});
    detail::make_eager(layout);
  }
  if (drawn.world_before >= drawn.world) drawn.world_before.reset();
  if (drawn.world_after >= drawn.world || drawn.world_before) drawn.world_after.reset();
}

namespace detail {

struct CheckpointPart : ComponentPart<CheckpointCase> {
  static constexpr std::string_view suite = "checkpoint";
  static constexpr std::array<std::string_view, 1> operation_names{"save_and_load"};

  template <class S>
  static constexpr bool is_component = Checkpointer<S>;

  static Case draw(Dice& dice, const DrawRequest& request) {
    Case drawn{request.world, dice.word(), draw_dtype(dice), std::vector<Layout>(dice.between<std::size_t>(1, 4))};
    for (Layout& layout : drawn.tensors) layout = draw_eager_layout(dice, draw_small_shape(dice), 40);
    if (dice.percent(70)) (dice.percent(50) ? drawn.world_before : drawn.world_after) = dice.between(1, request.world);
    conform(drawn);
    return drawn;
  }

  static std::vector<Case> shrink(const Case& drawn) { return smaller_lists(drawn, &Case::tensors); }

  static std::vector<Feature<Case>> features(const Case& drawn) {
    FeatureList<Case> features;
    add_layout_features(features, drawn);
    add_dtype_features(features, drawn);
    add_size_features(features, drawn);
    features.add(drawn.world_before.has_value(), "more_ranks", [](Case& c) { c.world_before.reset(); });
    features.add(drawn.world_after.has_value(), "fewer_ranks", [](Case& c) { c.world_after.reset(); });
    return features.take();
  }

  static std::vector<std::string> describe(const Case& drawn) {
    std::vector<std::string> lines{heading(drawn, {"world", "seed", "dtype", "tensors"})};
    list_layouts(lines, "tensor", drawn.tensors);
    return lines;
  }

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

  /// Poisoned.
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
