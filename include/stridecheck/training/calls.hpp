#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <stridecheck/support/error.hpp>
#include <stridecheck/tensor/libtorch.hpp>
#include <stridecheck/tensor/value_tensor.hpp>
#include <stridecheck/training/exactness.hpp>
#include <stridecheck/training/structure.hpp>
#include <vector>

// The data of a micro-batch. It is part of the file format.
namespace stridecheck::detail {

/// One call of a layer, and what makes a loss of its output. The tensors are on the CPU, in float64 or int64.
struct LayerCall {
  struct SpikeAt {
    int element;
    double value;
  };

  std::size_t layer = 0;
  at::Tensor input{};                   ///< Undefined for a probe, and where `source` is set.
  std::optional<std::size_t> source{};  ///< The earlier call whose output is the input.
  bool has_wrong_dtype = false;
  at::Tensor weighting{};  ///< Undefined for a head.
  at::Tensor labels{};
  std::optional<SpikeAt> spike{};
};

inline LayerCall call_of(const TrainingCase& plan, const Batch& batch, std::size_t index, int call,
                         std::optional<std::size_t> previous) {
  using enum LayerKind;
  const auto key = [&](int role) {
    const int stream = (((batch.step * 8 + batch.micro_batch) * 64 + static_cast<int>(index)) * 2 + call) * 4 + role;
    return ValueKey{plan.seed, batch.rank, 1024 + stream};
  };
  const Layer& layer = plan.layers[index];
  const bool is_probe = layer.kind < linear;
  Shape shape = is_probe ? layer.parameters[0].layout.shape : Shape{plan.tokens, plan.width};
  if (is_complex(dtype_in(plan, layer))) shape.push_back(2);
  LayerCall made{index};
  if (layer.kind == head) {
    made.labels = index_tensor({plan.tokens}, plan.vocabulary, key(3));
  } else {
    made.weighting = value_tensor(shape, {Pattern::nonzero, is_probe ? probe_limit : weighting_limit}, key(0));
  }
  if (layer.kind == token_embedding) {
    made.input = index_tensor({plan.tokens}, plan.vocabulary, key(2));
    if (plan.stray_id && batch.rank == world_at(plan, batch.step) - 1) made.input[0] = *plan.stray_id;
  } else if (layer.chained && previous) {
    made.source = previous;
  } else if (!is_probe) {
    made.input = value_tensor(shape, {Pattern::nonzero, input_limit}, key(1));
    made.has_wrong_dtype =
        plan.wrong_input_dtype && !layer.chained && contains(std::array{linear, attention, encoder}, layer.kind);
  }
  return made;
}

inline std::vector<LayerCall> calls_of(const TrainingCase& plan, const Batch& batch) {
  std::vector<LayerCall> calls;
  std::optional<std::size_t> previous;
  const auto& spike = step_at(plan, batch.step).spike;
  for (std::size_t index = 0; index < plan.layers.size(); ++index) {
    const Layer& layer = plan.layers[index];
    if (!is_used(plan, index, batch)) continue;
    for (int call = 0; call < (layer.twice ? 2 : 1); ++call) {
      calls.push_back(call_of(plan, batch, index, call, previous));
      if (layer.kind >= LayerKind::linear && layer.kind != LayerKind::head) previous = calls.size() - 1;
    }
    if (!spike || spike->rank != batch.rank || spike->micro_batch != batch.micro_batch ||
        static_cast<std::size_t>(spike->tensor) != index) {
      continue;
    }
    const ParameterSpec& first =
        plan.layers[static_cast<std::size_t>(layer.tied_to.value_or(spike->tensor))].parameters[0];
    const bool passes_float16 = contains(gradient_dtypes(plan, dtype_in(plan, layer)), Dtype::float16);
    if (!first.frozen && first.layout.size() > 0)
      calls.back().spike = {spike->element, spike_value(spike->kind, passes_float16)};
  }
  return calls;
}

constexpr Dtype another_dtype(Dtype dtype) { return dtype == Dtype::float32 ? Dtype::float64 : Dtype::float32; }

/// Throws `InvalidInput` for what one device would reject, without running anything on a GPU.
inline void reject_bad_input(const TrainingCase& plan) {
  if (!plan.wrong_input_dtype && !plan.stray_id && plan.tokens <= plan.positions) return;
  for (const Batch& batch : all_batches(plan)) {
    for (const LayerCall& call : calls_of(plan, batch)) {
      const Layer& layer = plan.layers[call.layer];
      const Dtype dtype = dtype_in(plan, layer);
      if (layer.kind == LayerKind::position_embedding && plan.tokens > plan.positions) {
        throw InvalidInput(
            cat("position ", plan.tokens - 1, " is out of range for a table of ", counted(plan.positions, "row")));
      }
      if (call.has_wrong_dtype) {
        throw InvalidInput(
            cat(name(another_dtype(dtype)), " input for a ", name(dtype), ' ', name_in_list(layer.kind), " layer"));
      }
      if (layer.kind != LayerKind::token_embedding) continue;
      if (const auto id = call.input[0].item<std::int64_t>(); id < 0 || id >= plan.vocabulary)
        throw InvalidInput(cat("id ", id, " is out of range for a table of ", counted(plan.vocabulary, "row")));
    }
  }
}

}  // namespace stridecheck::detail
