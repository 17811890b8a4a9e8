#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <stridecheck/layout/host_tensor.hpp>
#include <stridecheck/suites/training/exactness.hpp>
#include <stridecheck/suites/training/structure.hpp>
#include <stridecheck/support/error.hpp>
#include <vector>

// The data of a micro-batch. It is part of the file format.
namespace stridecheck::detail {

/// One call of a layer, and what makes a loss of its output. The tensors are in float64 or int64.
struct LayerCall {
  struct SpikeAt {
    int element;
    double value;
  };

  std::size_t layer = 0;
  HostTensor input{};                   ///< Undefined for a probe, and where `source` is set.
  std::optional<std::size_t> source{};  ///< The earlier call whose output is the input.
  bool has_wrong_dtype = false;
  HostTensor weighting{};  ///< Undefined for a head.
  HostTensor labels{};
  std::optional<SpikeAt> spike{};
};

enum class DataRole : std::uint8_t { weighting, input, ids, labels };

/// Names the values of one tensor of one call. The factors are the most that a case can have of each.
inline ValueKey data_key(const TrainingCase& drawn, const Batch& batch, std::size_t layer, int call, DataRole role) {
  constexpr int first_stream = 1024;
  const int batch_number = batch.step * 8 + batch.micro_batch;
  const int call_number = (batch_number * 64 + static_cast<int>(layer)) * 2 + call;
  return {drawn.seed, batch.rank, first_stream + call_number * 4 + static_cast<int>(role)};
}

inline LayerCall call_of(const TrainingCase& drawn, const Batch& batch, std::size_t index, int call,
                         std::optional<std::size_t> previous) {
  const auto key = [&](DataRole role) { return data_key(drawn, batch, index, call, role); };
  const auto indices = [&](DataRole role) { return drawn_indices(drawn.tokens, drawn.vocabulary, key(role)); };
  const Layer& layer = drawn.layers[index];
  const LayerFacts& kind = facts(layer.kind);
  const bool has_input = kind.input != LayerInput::none;
  Shape shape = has_input ? Shape{drawn.tokens, drawn.width} : layer.parameters[0].layout.shape;
  if (is_complex(dtype_in(drawn, layer))) shape.push_back(2);
  LayerCall made{index};
  if (kind.gives_logits) {
    made.labels = HostTensor::holding(Dtype::int64, {drawn.tokens}, indices(DataRole::labels));
  } else {
    made.weighting =
        value_tensor(shape, {Pattern::nonzero, has_input ? weighting_limit : probe_limit}, key(DataRole::weighting));
  }
  if (kind.input == LayerInput::ids) {
    std::vector<std::int64_t> ids = indices(DataRole::ids);
    if (drawn.stray_id && batch.rank == data_size_at(drawn, batch.step) - 1) ids[0] = *drawn.stray_id;
    made.input = HostTensor::holding(Dtype::int64, {drawn.tokens}, std::move(ids));
  } else if (layer.chained && previous) {
    made.source = previous;
  } else if (has_input) {
    made.input = value_tensor(shape, {Pattern::nonzero, input_limit}, key(DataRole::input));
    made.has_wrong_dtype = drawn.wrong_input_dtype && !layer.chained && kind.rejects_other_dtypes;
  }
  return made;
}

inline std::vector<LayerCall> calls_of(const TrainingCase& drawn, const Batch& batch) {
  std::vector<LayerCall> calls;
  std::optional<std::size_t> previous;
  const auto& spike = step_at(drawn, batch.step).spike;
  for (std::size_t index = 0; index < drawn.layers.size(); ++index) {
    const Layer& layer = drawn.layers[index];
    if (!is_used(drawn, index, batch)) continue;
    for (int call = 0; call < (layer.twice ? 2 : 1); ++call) {
      calls.push_back(call_of(drawn, batch, index, call, previous));
      const bool gives_activations = facts(layer.kind).input != LayerInput::none && !facts(layer.kind).gives_logits;
      if (gives_activations) previous = calls.size() - 1;
    }
    if (!spike || spike->rank != batch.rank || spike->micro_batch != batch.micro_batch ||
        static_cast<std::size_t>(spike->tensor) != index) {
      continue;
    }
    const ParameterSpec& first =
        drawn.layers[static_cast<std::size_t>(layer.tied_to.value_or(spike->tensor))].parameters[0];
    const bool passes_float16 = contains(gradient_dtypes(drawn, dtype_in(drawn, layer)), Dtype::float16);
    if (!first.frozen && first.layout.size() > 0)
      calls.back().spike = {spike->element, spike_value(spike->kind, passes_float16)};
  }
  return calls;
}

constexpr Dtype another_dtype(Dtype dtype) { return dtype == Dtype::float32 ? Dtype::float64 : Dtype::float32; }

/// Throws `InvalidInput` for what one device would reject, without running anything on a GPU.
inline void reject_bad_input(const TrainingCase& drawn) {
  if (!drawn.wrong_input_dtype && !drawn.stray_id && drawn.tokens <= drawn.positions) return;
  for (const Batch& batch : all_batches(drawn)) {
    for (const LayerCall& call : calls_of(drawn, batch)) {
      const Layer& layer = drawn.layers[call.layer];
      const Dtype dtype = dtype_in(drawn, layer);
      if (layer.kind == LayerKind::position_embedding && drawn.tokens > drawn.positions) {
        throw InvalidInput(
            cat("position ", drawn.tokens - 1, " is out of range for a table of ", counted(drawn.positions, "row")));
      }
      if (call.has_wrong_dtype) {
        throw InvalidInput(
            cat(name(another_dtype(dtype)), " input for a ", name(dtype), ' ', name_in_list(layer.kind), " layer"));
      }
      if (facts(layer.kind).input != LayerInput::ids) continue;
      if (const auto id = static_cast<std::int64_t>(call.input.number(0)); id < 0 || id >= drawn.vocabulary)
        throw InvalidInput(cat("id ", id, " is out of range for a table of ", counted(drawn.vocabulary, "row")));
    }
  }
}

}  // namespace stridecheck::detail
