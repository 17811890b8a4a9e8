#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <stridecheck/suites/components/offload_cases.hpp>
#include <stridecheck/tensor/damage.hpp>
#include <stridecheck/tensor/expected.hpp>
#include <stridecheck/tensor/pacer.hpp>
#include <stridecheck/tensor/rank.hpp>
#include <stridecheck/tensor/reference_setup.hpp>
#include <string>
#include <vector>

namespace stridecheck {

/// Keeps tensors off the device, by key. The caller may overwrite a tensor as soon as the call has returned.
template <class S>
concept Offloader =
    std::constructible_from<S, Rank&> && requires(S& offloader, int key, at::Tensor& tensor, Tier tier) {
      offloader.store(key, tensor, tier);
      offloader.accumulate(key, tensor);
      offloader.load(key, tensor);
    };

namespace detail {

/// Runs the cases of a `Offloader`, and gives their reference.
struct OffloaderProperty : OffloadCases {
  using Cases = OffloadCases;
  static constexpr std::string_view suite = "offload";

  template <class S>
  static constexpr bool is_component = Offloader<S>;

  template <Offloader S>
  static Observation run(Rank& rank, const Case& drawn) {
    return rehearsed(drawn, [&](const Case& made) { return run_once<S>(rank, made); });
  }

  static std::vector<Expectation> reference(const Case& drawn, const ReferenceSetup& setup) {
    const bool is_lazy = std::ranges::any_of(
        drawn.actions, [](const Action& action) { return action.layout.negative || action.layout.conjugate; });
    std::vector<Expectation> expected(static_cast<std::size_t>(setup.world));
    for (int rank = 0; Expectation& of_rank : expected) {
      std::map<int, at::Tensor> held;
      for (std::size_t i = 0; i < drawn.actions.size(); ++i) {
        const Action& action = drawn.actions[i];
        if (action.kind == Action::load) {
          of_rank[numbered("action", i)] = {.value = held[action.key],
                                            .same_bits = !is_lazy && accumulations(drawn) == 0};
          continue;
        }
        const at::Tensor values = tensor_for(drawn, i, rank, at::kCPU).initial_values().to(setup.device);
        held[action.key] = action.kind == Action::store ? values : held[action.key] + values;
      }
      ++rank;
    }
    return expected;
  }

 private:
  template <Offloader S>
  static Observation run_once(Rank& rank, const Case& drawn) {
    S offloader(rank);
    std::vector<GuardedTensor> tensors;
    std::vector<at::Tensor> storages;
    for (std::size_t i = 0; i < drawn.actions.size(); ++i) {
      tensors.push_back(tensor_for(drawn, i, rank.index(), rank.device()));
      storages.push_back(tensors.back().bytes());
    }
    Pacer pacer(drawn.timing, rank, storages);
    for (std::size_t i = 0; i < drawn.actions.size(); ++i) {
      pacer.pace(i, 1, [&, &action = drawn.actions[i], tensor = tensors[i].tensor()]() mutable {
        if (action.kind == Action::store) offloader.store(action.key, tensor, action.tier);
        if (action.kind == Action::accumulate) offloader.accumulate(action.key, tensor);
        if (action.kind == Action::load) offloader.load(action.key, tensor);
      });
    }
    pacer.finish();
    Observation observation;
    for (std::size_t i = 0; i < drawn.actions.size(); ++i) {
      const bool loads = drawn.actions[i].kind == Action::load;
      if (loads) observation.tensors[numbered("action", i)] = tensors[i].tensor();
      note_damage(observation, numbered("action", i), tensors[i], loads ? Access::write : Access::read);
    }
    return observation;
  }

  // Sums stay exact in the dtype, and use its digits.
  static GuardedTensor tensor_for(const Case& drawn, std::size_t index, int rank, at::Device device) {
    const Action& action = drawn.actions[index];
    const ValueKey key{drawn.seed, rank, static_cast<int>(index)};
    if (action.kind == Action::load) return GuardedTensor::poisoned(action.layout, drawn.dtype, key, device);
    const auto limit = static_cast<int>((1 << std::min(facts(drawn.dtype).digits, 14)) / (accumulations(drawn) + 1));
    return GuardedTensor::filled(action.layout, drawn.dtype,
                                 accumulations(drawn) > 0 ? Values{Pattern::nonzero, limit} : Values{}, key, device);
  }
};

}  // namespace detail
}  // namespace stridecheck
