#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <stridecheck/support/error.hpp>
#include <stridecheck/tensor/libtorch.hpp>
#include <stridecheck/tensor/value_tensor.hpp>
#include <stridecheck/training/exactness.hpp>
#include <stridecheck/training/structure.hpp>
#include <vector>

namespace stridecheck::detail {

/// The model's forward pass on one micro-batch. It is the input to an engine and to the reference alike, and knows
/// nothing of ranks, scales or optimizers. It computes in whatever dtype the weights have.
class Forward {
 public:
  using Weights = std::span<const at::Tensor>;

  Forward(const TrainingCase& plan, const Batch& batch) : plan_(plan), batch_(batch) {}

  /// `weights` has one tensor for each place, and `buffers` one for each buffered probe.
  at::Tensor loss(Weights weights, Weights buffers) {
    at::Tensor total = at::zeros({}, weights.front().options().dtype(at::kFloat));
    for (layer_ = 0; layer_ < plan_.layers.size(); ++layer_) {
      const Layer& layer = plan_.layers[layer_];
      const Weights own = weights.first(layer.parameters.size());
      const Weights buffer = buffers.first(layer.kind == LayerKind::buffered_probe ? 1 : 0);
      weights = weights.subspan(own.size());
      buffers = buffers.subspan(buffer.size());
      if (!is_used(plan_, layer_, batch_)) continue;
      for (call_ = 0; call_ < (layer.twice ? 2 : 1); ++call_) total = total + term(layer, own, buffer);
      total = with_spike(total, own[0]);
    }
    return total;
  }

  [[nodiscard]] at::Tensor token_ids(std::size_t layer, int call) const {
    at::Tensor ids = index_tensor({plan_.tokens}, plan_.vocabulary, key(layer, call, 2));
    if (plan_.stray_id && batch_.rank == world_at(plan_, batch_.step) - 1) ids[0] = *plan_.stray_id;
    return ids;
  }

 private:
  [[nodiscard]] ValueKey key(std::size_t layer, int call, int role) const {
    const int stream = (((batch_.step * 8 + batch_.micro_batch) * 64 + static_cast<int>(layer)) * 2 + call) * 4 + role;
    return {plan_.seed, batch_.rank, 1024 + stream};
  }

  [[nodiscard]] at::Tensor data(const Shape& shape, int limit, int role, const at::Tensor& like) const {
    return value_tensor(shape, {Pattern::nonzero, limit}, key(layer_, call_, role)).to(like.options());
  }

  static at::Tensor widened(const at::Tensor& tensor) {
    return tensor.element_size() < 4 ? tensor.to(at::kFloat) : tensor;
  }

  [[nodiscard]] at::Tensor weighted_sum(const at::Tensor& tensor, int limit) const {
    const at::Tensor wide = widened(real_view(tensor));
    return (wide * data(wide.sizes().vec(), limit, 0, wide)).sum();
  }

  at::Tensor term(const Layer& layer, Weights w, Weights buffer) {
    if (layer.kind == LayerKind::probe) return weighted_sum(w[0], probe_limit);
    if (layer.kind == LayerKind::buffered_probe) return weighted_sum(w[0] * buffer[0], probe_limit);
    if (layer.kind == LayerKind::complex_view)
      return weighted_sum(at::view_as_complex(w[0]).conj().resolve_conj(), probe_limit);
    if (layer.kind == LayerKind::head) {
      const at::Tensor labels = index_tensor({plan_.tokens}, plan_.vocabulary, key(layer_, call_, 3));
      return at::cross_entropy_loss(widened(at::linear(input(layer, w[0]), w[0])), labels.to(w[0].device()));
    }
    previous_ = output(layer, w);
    return weighted_sum(previous_, weighting_limit);
  }

  [[nodiscard]] at::Tensor input(const Layer& layer, const at::Tensor& weight) const {
    if (layer.chained && previous_.defined()) return previous_.to(weight.scalar_type());
    at::Tensor fresh = data({plan_.tokens, plan_.width}, input_limit, 1, weight);
    if (!plan_.wrong_input_dtype || layer.kind != LayerKind::linear || layer.chained) return fresh;
    return fresh.to(weight.scalar_type() == at::kFloat ? at::kDouble : at::kFloat);
  }

  [[nodiscard]] at::Tensor output(const Layer& layer, Weights w) const {
    const at::Device device = w[0].device();
    if (layer.kind == LayerKind::token_embedding)
      return at::embedding(w[0], token_ids(layer_, call_).to(device), layer.padding_idx.value_or(-1));
    const at::Tensor x = input(layer, w[0]);
    switch (layer.kind) {
      case LayerKind::linear: return at::linear(x, w[0], w[1]);
      case LayerKind::convolution: return convolve(x, w);
      case LayerKind::position_embedding: return x + at::embedding(w[0], at::arange(plan_.tokens, device));
      case LayerKind::norm: return normalise(x, w);
      case LayerKind::attention: return attend(x, w);
      default: break;
    }
    const at::Tensor mixed = normalise(x + attend(x, w), w.subspan(4));
    return normalise(mixed + at::linear(at::gelu(at::linear(mixed, w[6], w[7])), w[8], w[9]), w.subspan(10));
  }

  // Over the tokens. Not through cuDNN, which may pick an algorithm that is not exact on integers.
  static at::Tensor convolve(const at::Tensor& x, Weights w) {
    const at::Tensor image = x.t().unsqueeze(0).unsqueeze(3);
    return at::thnn_conv2d(image, w[0].contiguous(), {3, 1}, w[1].contiguous(), {1, 1}, {1, 0})
        .squeeze(3)
        .squeeze(0)
        .t();
  }

  // A large epsilon keeps a row of equal values from magnifying rounding errors three hundredfold.
  static at::Tensor normalise(const at::Tensor& x, Weights w) {
    return at::layer_norm(x, {x.size(1)}, w[0], w[1], 0.25);
  }

  static at::Tensor attend(const at::Tensor& x, Weights w) {
    const auto qkv = at::linear(x, w[0], w[1]).chunk(3, 1);
    const at::Tensor scores = qkv[0].matmul(qkv[1].t()) / (4 * std::sqrt(static_cast<double>(x.size(1))));
    return at::linear(scores.softmax(1).matmul(qkv[2]), w[2], w[3]);
  }

  // Adds nothing to the loss, and the spike, times the loss's own gradient, to one element of the weight's.
  [[nodiscard]] at::Tensor with_spike(const at::Tensor& total, const at::Tensor& weight) const {
    const auto& spike = step_at(plan_, batch_.step).spike;
    const bool is_here = spike && spike->rank == batch_.rank && spike->micro_batch == batch_.micro_batch &&
                         static_cast<std::size_t>(spike->tensor) == layer_;
    if (!is_here || !weight.requires_grad() || weight.numel() == 0) return total;
    const at::Tensor flat = real_view(weight).flatten();
    const at::Tensor element = widened(flat[spike->element % flat.numel()]).clone();
    const bool passes_float16 = contains(gradient_dtypes(plan_, dtype_in(plan_, plan_.layers[layer_])), Dtype::float16);
    element.register_hook(
        [value = spike_value(spike->kind, passes_float16)](const at::Tensor& gradient) { return gradient * value; });
    return total + (element - element.detach());
  }

  const TrainingCase& plan_;
  Batch batch_;
  std::size_t layer_ = 0;
  int call_ = 0;
  at::Tensor previous_;
};

/// Throws `InvalidInput` for what one device would reject, without running anything on a GPU.
inline void reject_bad_input(const TrainingCase& plan) {
  for (const Batch& batch : all_batches(plan)) {
    for (std::size_t index = 0; index < plan.layers.size(); ++index) {
      const Layer& layer = plan.layers[index];
      if (!is_used(plan, index, batch)) continue;
      if (layer.kind == LayerKind::position_embedding && plan.tokens > plan.positions) {
        throw InvalidInput(
            cat("position ", plan.tokens - 1, " is out of range for a table of ", counted(plan.positions, "row")));
      }
      if (layer.kind == LayerKind::linear && !layer.chained && plan.wrong_input_dtype) {
        throw InvalidInput(cat("the input of a ", name(dtype_in(plan, layer)), " linear layer has another dtype"));
      }
      if (layer.kind != LayerKind::token_embedding || !plan.stray_id) continue;
      const auto id = Forward(plan, batch).token_ids(index, 0)[0].item<std::int64_t>();
      if (id < 0 || id >= plan.vocabulary)
        throw InvalidInput(cat("id ", id, " is out of range for a table of ", counted(plan.vocabulary, "row")));
    }
  }
}

}  // namespace stridecheck::detail
