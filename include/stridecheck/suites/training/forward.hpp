#pragma once

#include <cmath>
#include <cstddef>
#include <functional>
#include <span>
#include <stridecheck/suites/training/calls.hpp>
#include <stridecheck/tensor/libtorch.hpp>
#include <stridecheck/tensor/scalar_type.hpp>
#include <vector>

namespace stridecheck::detail {

/// The model's forward pass on one micro-batch. It is the input to an engine and to the reference alike, and knows
/// nothing of ranks, scales or optimizers. It computes in whatever dtype the weights have.
class Forward {
 public:
  using Weights = std::span<const at::Tensor>;

  /// Stands for the rounding of one intermediate result and of its gradient.
  using Rounding = std::function<at::Tensor(const at::Tensor&, Dtype)>;

  Forward(const TrainingCase& drawn, const Batch& batch, Rounding rounded = {})
      : drawn_(drawn), calls_(calls_of(drawn, batch)), rounded_(std::move(rounded)) {}

  /// `weights` has one tensor for each place, and `buffers` one for each buffered probe.
  at::Tensor loss(Weights weights, Weights buffers) {
    at::Tensor total = at::zeros({}, weights.front().options().dtype(at::kFloat));
    for (std::size_t index = 0; index < drawn_.layers.size(); ++index) {
      const Layer& layer = drawn_.layers[index];
      const Weights own = weights.first(layer.parameters.size());
      const Weights buffer = buffers.first(facts(layer.kind).has_buffer ? 1 : 0);
      weights = weights.subspan(own.size());
      buffers = buffers.subspan(buffer.size());
      for (const LayerCall& call : calls_) {
        if (call.layer != index) continue;
        outputs_.push_back(rounded_output(layer, output(layer, input(call, own[0]), own, buffer)));
        total = total + term(call, outputs_.back());
        if (call.spike) total = with_spike(total, own[0], *call.spike);
      }
    }
    return total;
  }

  /// The scores of each attention for which an engine in Python has a fused kernel. `loss` notes them.
  [[nodiscard]] const std::vector<at::Tensor>& fused_scores() const { return fused_scores_; }

 private:
  static at::Tensor widened(const at::Tensor& tensor) {
    return tensor.element_size() < 4 ? tensor.to(at::kFloat) : tensor;
  }

  // A gradient sums over tokens and calls. The terms may cancel, so each is rounded by itself.
  [[nodiscard]] at::Tensor rounded_output(const Layer& layer, const at::Tensor& output) const {
    return rounded_ ? rounded_(real_view(output), dtype_in(drawn_, layer)) : output;
  }

  // Its gradient is a probability less 1, which nearly cancel for a sure guess. Each is rounded by itself.
  [[nodiscard]] at::Tensor cross_entropy(const at::Tensor& logits, const at::Tensor& labels) const {
    if (!rounded_) return at::cross_entropy_loss(logits, labels);
    const at::Tensor of_all = rounded_(logits.logsumexp(1), Dtype::float32);
    const at::Tensor of_label = rounded_(logits.gather(1, labels.unsqueeze(1)).squeeze(1), Dtype::float32);
    return (of_all - of_label).mean();
  }

  [[nodiscard]] at::Tensor term(const LayerCall& call, const at::Tensor& output) const {
    const at::Tensor wide = widened(real_view(output));
    if (call.labels.defined()) return cross_entropy(wide, torch_tensor(call.labels).to(wide.device()));
    return (wide * torch_tensor(call.weighting).to(wide.options())).sum();
  }

  [[nodiscard]] at::Tensor input(const LayerCall& call, const at::Tensor& weight) const {
    if (call.source) return outputs_[*call.source].to(weight.scalar_type());
    if (!call.input.defined()) return {};
    const at::Tensor data = torch_tensor(call.input);
    if (!data.is_floating_point()) return data.to(weight.device());
    return data.to(weight.device(),
                   call.has_wrong_dtype ? scalar_type(another_dtype(dtype_of(weight))) : weight.scalar_type());
  }

  // Halving the input of attention keeps its softmax from being a step function.
  [[nodiscard]] at::Tensor output(const Layer& layer, const at::Tensor& x, Weights w, Weights buffer) {
    switch (layer.kind) {
      case LayerKind::probe: return w[0];
      case LayerKind::buffered_probe: return w[0] * buffer[0];
      case LayerKind::complex_view: return at::view_as_real(at::view_as_complex(w[0]).conj().resolve_conj());
      case LayerKind::linear: return at::linear(x, w[0], w[1]);
      case LayerKind::convolution: return convolve(x, w);
      case LayerKind::token_embedding:
        return at::embedding(w[0], x, layer.padding_idx.value_or(-1), false, layer.sparse);
      case LayerKind::position_embedding: return x + at::embedding(w[0], at::arange(x.size(0), x.device()));
      case LayerKind::norm: return layer_norm(layer, x, w);
      case LayerKind::attention: return attend(layer, x / 2, w);
      case LayerKind::head: return at::linear(x, w[0]);
      case LayerKind::encoder: return encode(layer, x, w);
      case LayerKind::gated_mlp: return at::linear(at::silu(at::linear(x, w[0])) * at::linear(x, w[1]), w[2]);
    }
    throw Error("a layer has no kind");
  }

  [[nodiscard]] at::Tensor encode(const Layer& layer, const at::Tensor& x, Weights w) {
    const at::Tensor mixed = layer_norm(layer, x / 2 + attend(layer, x / 2, w), w.subspan(8));
    return layer_norm(layer, mixed + at::linear(at::gelu(at::linear(mixed, w[4], w[5])), w[6], w[7]), w.subspan(10));
  }

  // Over the tokens, as one product. cuDNN may pick an algorithm that is not exact on integers, and thnn_conv2d
  // permutes the weight's gradient when the input looks channels-last.
  static at::Tensor convolve(const at::Tensor& x, Weights w) {
    return at::linear(at::constant_pad_nd(x, {0, 0, 1, 1}).unfold(0, 3, 1).flatten(1), w[0].flatten(1), w[1]);
  }

  // A row and its mean may cancel, and so may their gradients. Each is rounded by itself.
  [[nodiscard]] at::Tensor layer_norm(const Layer& layer, const at::Tensor& x, Weights w) const {
    // A large epsilon keeps a row of equal values from magnifying rounding errors three hundredfold.
    constexpr double epsilon = 0.25;
    if (!rounded_) return at::layer_norm(x, {x.size(1)}, w[0], w[1], epsilon);
    const Dtype dtype = dtype_in(drawn_, layer);
    const at::Tensor mean = rounded_(x.mean(1, /*keepdim=*/true), dtype);
    const at::Tensor centred = rounded_(x, dtype) - mean;
    return centred * (centred.square().mean(1, /*keepdim=*/true) + epsilon).rsqrt() * w[0] + w[1];
  }

  struct SoftmaxTerms {
    at::Tensor powers;
    at::Tensor denominator;
  };

  // A softmax's gradient is a difference of two terms that nearly cancel, whatever the weights. Each is rounded by
  // itself.
  [[nodiscard]] SoftmaxTerms rounded_softmax_terms(const at::Tensor& scores, Dtype dtype) const {
    const at::Tensor powers = (scores - scores.detach().amax(1, /*keepdim=*/true)).exp();
    const at::Tensor denominator = rounded_(powers.sum(1, /*keepdim=*/true), dtype);
    return {rounded_(powers, dtype), denominator};
  }

  // The backward pass of a fused kernel rounds in two more places:
  // - It gets a softmax's two terms from two sums over a row of values. Their roundings grow with those values,
  //   however small the sums are.
  // - It gets a row's probabilities again from the logarithm of their denominator, which it has kept in float32. The
  //   absolute error of that logarithm is a relative error of the row's whole gradient.
  [[nodiscard]] at::Tensor mix_as_fused(const at::Tensor& scores, const at::Tensor& values, Dtype dtype) const {
    const auto [powers, denominator] = rounded_softmax_terms(scores, dtype);
    const at::Tensor mixed = rounded_(powers.matmul(values), dtype) / denominator;
    const at::Tensor logarithm = scores.detach().logsumexp(1, /*keepdim=*/true);
    const at::Tensor error = rounded_(logarithm, Dtype::float32) - logarithm;
    return mixed + (mixed - mixed.detach()) * error;
  }

  // It gives the values, weighted by the softmax of the scores.
  [[nodiscard]] at::Tensor mix(const Layer& layer, const at::Tensor& scores, const at::Tensor& values) {
    const bool is_fused = layer.kind == LayerKind::encoder;
    if (is_fused) fused_scores_.push_back(scores.detach());
    if (!rounded_) return scores.softmax(1).matmul(values);
    const Dtype dtype = dtype_in(drawn_, layer);
    if (is_fused) return mix_as_fused(scores, values, dtype);
    const auto [powers, denominator] = rounded_softmax_terms(scores, dtype);
    return (powers / denominator).matmul(values);
  }

  [[nodiscard]] at::Tensor attend(const Layer& layer, const at::Tensor& x, Weights w) {
    const auto qkv = at::linear(x, w[0], w[1]).chunk(3, 1);
    const at::Tensor scores = qkv[0].matmul(qkv[1].t()) / std::sqrt(static_cast<double>(x.size(1)));
    return at::linear(mix(layer, scores, qkv[2]), w[2], w[3]);
  }

  // Adds nothing to the loss, and the spike, times the loss's own gradient, to one element of the weight's.
  static at::Tensor with_spike(const at::Tensor& total, const at::Tensor& weight, LayerCall::SpikeAt spike) {
    const at::Tensor flat = real_view(weight).flatten();
    const at::Tensor element = widened(flat[spike.element % flat.numel()]).clone();
    element.register_hook([value = spike.value](const at::Tensor& gradient) { return gradient * value; });
    return total + (element - element.detach());
  }

  const TrainingCase& drawn_;
  std::vector<LayerCall> calls_;
  Rounding rounded_;
  std::vector<at::Tensor> outputs_;
  std::vector<at::Tensor> fused_scores_;
};

}  // namespace stridecheck::detail
