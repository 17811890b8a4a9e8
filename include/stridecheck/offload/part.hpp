#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <map>
#include <stridecheck/offload/case.hpp>
#include <stridecheck/run/pacer.hpp>
#include <stridecheck/training/part.hpp>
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

struct OffloadPart : ComponentPart<OffloadCase> {
  using Action = OffloadAction;
  static constexpr std::string_view suite = "offload";
  static constexpr std::array<std::string_view, 1> operation_names{"round_trip"};

  template <class S>
  static constexpr bool is_component = Offloader<S>;

  static Case draw(Dice& dice, const DrawRequest& request) {
    Case drawn{request.world, dice.word(), dice.percent(50) ? dice.pick(compute_dtypes) : draw_dtype(dice)};
    std::map<int, Shape> stored;
    const auto add = [&](Action::Kind kind, int key) {
      // A buffer is reused most often for a tensor of the same shape.
      if (kind == Action::store && (!stored.contains(key) || dice.percent(40)))
        stored[key] = dice.percent(1) ? draw_large_shape(dice, 1 << 18) : draw_small_shape(dice);
      const Layout layout = dice.percent(45) ? draw_awkward_layout(dice, stored[key], drawn.dtype, Access::read)
                                             : Layout::contiguous(stored[key]);
      drawn.actions.push_back({kind, key, dice.pick({Tier::pageable, Tier::pinned, Tier::file}), layout});
    };
    for (int count = dice.between(1, 8); count > 0; --count) {
      const int key = dice.between(0, 2);
      add(stored.contains(key) ? dice.pick({Action::store, Action::accumulate, Action::accumulate, Action::load})
                               : Action::store,
          key);
    }
    for (int key = 0; key <= 2; ++key) {
      if (stored.contains(key)) add(Action::load, key);
    }
    if (request.device == Device::cuda) drawn.timing = draw_timing(dice, request.world);
    conform(drawn);
    return drawn;
  }

  static std::vector<Case> shrink(const Case& drawn) { return smaller_lists(drawn, &Case::actions); }

  static std::vector<Feature<Case>> features(const Case& drawn) {
    FeatureList<Case> features;
    add_layout_features(features, drawn);
    add_dtype_features(features, drawn);
    add_size_features(features, drawn);
    for (const Tier tier : {Tier::pinned, Tier::file}) {
      features.add(std::ranges::count(drawn.actions, tier, &Action::tier) > 0, name_in_list(tier), [tier](Case& c) {
        for (Action& action : c.actions) action.tier = action.tier == tier ? Tier::pageable : action.tier;
      });
    }
    features.add(accumulations(drawn) > 0, "accumulation", [](Case& c) {
      std::erase_if(c.actions, [](const Action& action) { return action.kind == Action::accumulate; });
    });
    add_timing_features(drawn, [&](auto... feature) { features.add(feature...); });
    Case apart = drawn;
    features.add(give_each_store_its_own_key(apart), "reused_key", give_each_store_its_own_key);
    return features.take();
  }

  static std::vector<std::string> describe(const Case& drawn) {
    std::vector<std::string> lines{heading(drawn, {"world", "seed", "dtype", "actions"})};
    for (const Action& action : drawn.actions) {
      const std::string where = action.kind == Action::store ? cat(" in ", name_in_list(action.tier)) : "";
      lines.push_back(cat(numbered("action", lines.size() - 1), "  ", name_in_list(action.kind), " key ", action.key,
                          where, ", ", action.layout));
    }
    return lines;
  }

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

  static std::int64_t accumulations(const Case& drawn) {
    return std::ranges::count(drawn.actions, Action::accumulate, &Action::kind);
  }

  /// Returns whether any key was stored twice.
  static bool give_each_store_its_own_key(Case& drawn) {
    std::map<int, int> renamed;
    int stores = 0;
    for (Action& action : drawn.actions) {
      if (action.kind == Action::store) renamed[action.key] = stores++;
      action.key = renamed[action.key];
    }
    return stores > std::ssize(renamed);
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
