#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <stridecheck/tensor/guarded_tensor.hpp>
#include <stridecheck/training/engine_spec.hpp>
#include <stridecheck/training/forward.hpp>
#include <stridecheck/training/structure.hpp>
#include <string>
#include <vector>

namespace stridecheck {

/// The case's model on one rank, as an engine receives it.
class Model {
 public:
  /// One for each place that holds a parameter, so a tied one appears twice, as the same tensor.
  /// A frozen one does not require a gradient.
  std::vector<at::Tensor> parameters;
  std::vector<int> groups;  ///< Of each parameter.
  std::vector<at::Tensor> buffers;

  /// Models with the same `start` begin with the same values.
  Model(const TrainingCase& plan, int start, at::Device device) : plan_(&plan) {
    const auto add = [&](const std::string& name, const Layout& layout, Dtype dtype, const Values& values, int stream) {
      const ValueKey key{plan.seed, stream, static_cast<int>(storages_.size())};
      storages_.push_back({name, GuardedTensor::filled(layout, dtype, values, key, device)});
      return storages_.back().guarded.tensor();
    };
    for (const detail::Place& place : detail::places_of(plan)) {
      const Values weights{Pattern::integers, 1 << detail::weight_fraction_bits, -detail::weight_fraction_bits};
      parameters.push_back(place.owner < parameters.size()
                               ? parameters[place.owner]
                               : add(place.name, place.spec.layout, place.dtype, weights, start));
      parameters.back().requires_grad_(!place.spec.frozen);
      groups.push_back(place.spec.group);
      if (plan.layers[place.layer].kind != LayerKind::buffered_probe) continue;
      buffers.push_back(add("buffer of " + place.name, place.spec.layout, detail::part_dtype(place.dtype),
                            {Pattern::nonzero, detail::weighting_limit},
                            start == max_world || detail::spec_of(plan).spreads_buffers ? start : 0));
    }
  }

  /// A float32 scalar, or float64 if a parameter is. It is neither scaled nor divided by the accumulation.
  [[nodiscard]] at::Tensor loss(const Batch& batch) const {
    return detail::Forward(*plan_, batch).loss(parameters, buffers);
  }

  /// Empty unless something has written outside a tensor's elements, in the storage that it started in.
  [[nodiscard]] std::string damage() const {
    for (const auto& [name, guarded] : storages_) {
      if (const std::string text = guarded.damage(Access::write); !text.empty()) return detail::cat(name, '\n', text);
    }
    return {};
  }

 private:
  struct Storage {
    std::string name;
    GuardedTensor guarded;
  };

  const TrainingCase* plan_;
  std::vector<Storage> storages_;
};

/// What an engine tells of one optimizer step. What it leaves out is not compared.
struct StepReport {
  std::vector<double> losses{};  ///< This rank's, as `Model::loss` gave them.
  bool skipped = false;
  std::optional<double> loss_scale{};             ///< After the step.
  std::optional<std::int64_t> optimizer_steps{};  ///< So far, not counting skipped ones.
  std::optional<double> gradient_norm{};          ///< Before clipping.
  /// One for each parameter: whole, averaged over ranks, unscaled and not clipped. Undefined counts as zero.
  std::vector<at::Tensor> gradients{};
};

}  // namespace stridecheck
