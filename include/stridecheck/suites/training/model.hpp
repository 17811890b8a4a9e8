#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <stridecheck/suites/training/forward.hpp>
#include <stridecheck/suites/training/starting_values.hpp>
#include <stridecheck/suites/training/structure.hpp>
#include <stridecheck/tensor/guarded_tensor.hpp>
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
  Model(const TrainingCase& drawn, int start, at::Device device) : drawn_(&drawn) {
    const std::vector<detail::Place> places = detail::places_of(drawn);
    parameters.resize(places.size());
    for (const detail::StartingTensor& each : detail::starting_tensors(drawn, start)) {
      storages_.push_back({each.name, GuardedTensor::filled(each.layout, each.dtype, each.values, each.key, device)});
      (each.is_buffer ? buffers.emplace_back() : parameters[each.place]) = storages_.back().guarded.tensor();
    }
    for (std::size_t index = 0; index < places.size(); ++index) {
      parameters[index] = parameters[places[index].owner];
      parameters[index].requires_grad_(!places[index].spec.frozen);
      groups.push_back(places[index].spec.group);
    }
  }

  /// A float32 scalar, or float64 if a parameter is. It is neither scaled nor divided by the accumulation.
  [[nodiscard]] at::Tensor loss(const Batch& batch) const {
    return detail::Forward(*drawn_, batch).loss(parameters, buffers);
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

  const TrainingCase* drawn_;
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
