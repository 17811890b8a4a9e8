#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <stridecheck/suites/components/sharding_cases.hpp>
#include <stridecheck/tensor/damage.hpp>
#include <stridecheck/tensor/expected.hpp>
#include <stridecheck/tensor/rank.hpp>
#include <stridecheck/tensor/reference_setup.hpp>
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

namespace detail {

/// Runs the cases of a `Sharder`, and gives their reference.
struct SharderProperty : ShardingCases {
  using Cases = ShardingCases;
  static constexpr std::string_view suite = "sharding";

  template <class S>
  static constexpr bool is_component = Sharder<S>;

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
