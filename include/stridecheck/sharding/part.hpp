#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <stridecheck/training/part.hpp>
#include <string>
#include <vector>

namespace stridecheck {

/// Flattens, pads and partitions parameters, and gathers them again. `alignment` is in bytes.
template <class S>
concept Sharder = std::constructible_from<S, Rank&> &&
                  requires(S& sharder, const std::vector<at::Tensor>& parameters, const at::Tensor& shard,
                           const std::vector<Shape>& shapes, std::int64_t alignment) {
                    { sharder.shard(parameters, alignment) } -> std::convertible_to<at::Tensor>;
                    { sharder.gather(shard, shapes, alignment) } -> std::convertible_to<std::vector<at::Tensor>>;
                  };

struct ShardingCase {
  int world = 2;
  std::uint32_t seed = 0;
  Dtype dtype = Dtype::float32;
  std::vector<Layout> parameters{};
  int aligned_elements = 1;  ///< Each gathered parameter's address is a multiple of this many elements.

  bool operator==(const ShardingCase&) const = default;

  static void members(auto& self, auto& visit) {
    visit("world", self.world, {1, max_world});
    visit("seed", self.seed);
    visit("dtype", self.dtype);
    visit("parameters", self.parameters);
    visit("aligned_elements", self.aligned_elements, {1, 64});
  }
};

inline std::vector<Layout*> layouts_of(ShardingCase& drawn) { return detail::pointers_to(drawn.parameters); }

inline void conform(ShardingCase& drawn) {
  constexpr int allocator_alignment = 64;
  if (drawn.parameters.empty()) drawn.parameters = {Layout::contiguous({1})};
  for (Layout& layout : drawn.parameters) detail::make_eager(layout);
  const auto elements = static_cast<int>(std::bit_floor(static_cast<unsigned>(drawn.aligned_elements)));
  drawn.aligned_elements = std::min(elements, allocator_alignment / item_size(drawn.dtype));
}

namespace detail {

struct ShardingPart : ComponentPart<ShardingCase> {
  static constexpr std::string_view suite = "sharding";
  static constexpr std::array<std::string_view, 1> operation_names{"shard_and_gather"};

  template <class S>
  static constexpr bool is_component = Sharder<S>;

  static Case draw(Dice& dice, const DrawRequest& request) {
    Case drawn{request.world, dice.word(), draw_dtype(dice), {}, dice.pick({1, 2, 4, 8, 16})};
    for (int count = dice.between(1, 6); count > 0; --count) {
      drawn.parameters.push_back(
          draw_eager_layout(dice, dice.percent(1) ? draw_large_shape(dice, 1 << 16) : draw_small_shape(dice), 40));
    }
    conform(drawn);
    return drawn;
  }

  static std::vector<Case> shrink(const Case& drawn) {
    ShrinkList<Case> shrinks(drawn);
    shrinks.offer_removals(&Case::parameters);
    shrinks.offer_lower(&Case::world, 2);
    shrinks.offer_lower(&Case::aligned_elements, 1);
    offer_simpler_layouts(shrinks, drawn);
    shrinks.offer([](Case& c) { c.seed = 0; });
    return shrinks.take();
  }

  static std::vector<Feature<Case>> features(const Case& drawn) {
    FeatureList<Case> features;
    add_layout_features(features, drawn);
    add_dtype_features(features, drawn);
    add_size_features(features, drawn);
    features.add(drawn.aligned_elements > 1, "alignment", [](Case& c) { c.aligned_elements = 1; });
    return features.take();
  }

  static std::vector<std::string> describe(const Case& drawn) {
    std::vector<std::string> lines{heading(drawn, {"world", "seed", "dtype", "parameters"})};
    list_layouts(lines, "parameter", drawn.parameters);
    return lines;
  }

  template <Sharder S>
  static Observation run(Rank& rank, const Case& drawn) {
    const std::vector<GuardedTensor> originals = parameters_of(drawn, rank.device());
    const std::int64_t alignment = std::int64_t{drawn.aligned_elements} * item_size(drawn.dtype);
    std::vector<at::Tensor> parameters;
    std::vector<Shape> shapes;
    std::int64_t fair_share = 0;
    for (const GuardedTensor& original : originals) {
      parameters.push_back(original.tensor());
      shapes.push_back(original.tensor().sizes().vec());
      fair_share += original.tensor().numel() / drawn.world + 1 + drawn.aligned_elements;
    }
    S sharder(rank);
    const at::Tensor shard = sharder.shard(parameters, alignment);
    const std::vector<at::Tensor> gathered = sharder.gather(shard, shapes, alignment);

    Observation observation{
        {{"shard, elements above a fair share", count(std::max<std::int64_t>(shard.numel() - fair_share, 0))}}};
    for (std::size_t i = 0; i < std::min(gathered.size(), originals.size()); ++i) {
      const auto address = static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(gathered[i].const_data_ptr()));
      observation.tensors[numbered("parameter", i)] = gathered[i];
      observation.tensors[misalignment(i)] = count(gathered[i].numel() == 0 ? 0 : address % alignment);
      note_damage(observation, numbered("parameter", i), originals[i], Access::read);
    }
    return observation;
  }

  static std::vector<Expectation> reference(const Case& drawn, const ReferenceSetup& setup) {
    Expectation expected{{"shard, elements above a fair share", {count(0)}}};
    for (std::size_t i = 0; const GuardedTensor& original : parameters_of(drawn, at::kCPU)) {
      expected[numbered("parameter", i)] = {.value = original.initial_values(), .same_bits = true};
      expected[misalignment(i++)] = {count(0)};
    }
    return std::vector(static_cast<std::size_t>(setup.world), expected);
  }

 private:
  static at::Tensor count(std::int64_t number) { return at::scalar_tensor(number, at::kLong); }
  static std::string misalignment(std::size_t index) {
    return numbered("parameter", index) + ", bytes off its alignment";
  }

  static std::vector<GuardedTensor> parameters_of(const Case& drawn, at::Device device) {
    std::vector<GuardedTensor> parameters;
    for (const Layout& layout : drawn.parameters) {
      parameters.push_back(
          GuardedTensor::filled(layout, drawn.dtype, {}, {drawn.seed, 0, static_cast<int>(parameters.size())}, device));
    }
    return parameters;
  }
};

}  // namespace detail
}  // namespace stridecheck
