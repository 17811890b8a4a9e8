#pragma once

// A transformer's forward pass on one rank of a mesh.
//
// Invariants:
// - Along `tp`, ranks hold different heads, inner channels and words. Between two layers each has the same activations.
// - Along `cp`, ranks hold different tokens of each sequence. Only keys and values are gathered.
// - Along `ep`, ranks hold different experts. Each sends its tokens to all, and gets the sum of their results back.
// - The ranks of a stage build the same graph, so the collectives of their backward passes come in the same order.
// - A virtual function is a step that real engines have got wrong. The tests override them to plant those faults.

#include <cstdint>
#include <stridecheck/parallel.hpp>
#include <string>
#include <vector>

#include "axis_group.hpp"

// This comes after libtorch.hpp, which keeps it from redefining CHECK.
#include <ATen/CPUGeneratorImpl.h>

namespace stridecheck::libtorch {

class SplitTransformer {
 public:
  SplitTransformer(const MeshRank& rank, const ParallelCase& drawn)
      : drawn_(drawn),
        device_(rank.everyone().device()),
        tp_(rank, Axis::tp),
        cp_(rank, Axis::cp),
        ep_(rank, Axis::ep) {}
  SplitTransformer(const SplitTransformer&) = delete;
  SplitTransformer& operator=(const SplitTransformer&) = delete;
  virtual ~SplitTransformer() = default;

 protected:
  /// The head gives this rank's tokens' share of the loss.
  Activations forward(const std::string& part, Activations state, const TokenBatch& batch) {
    if (part == "head") {
      state.hidden = loss(norm("head.norm", state.skip.defined() ? state.hidden + state.skip : state.hidden), batch);
    } else if (part == "embedding") {
      state.hidden = look_up(cp_.own_part(batch.ids, 1));
      if (model_.positions) state.hidden = state.hidden + weight("embedding.positions.weight").index({positions()});
      if (model_.several_outputs) state.skip = state.hidden;
    } else {
      run_block(part + ".", state, batch);
    }
    if (model_.strided_outputs && part != "head") state.hidden = state.hidden.mT().contiguous().mT();
    return state;
  }

  /// The gradient goes back to the float32 master, wherever that is kept.
  [[nodiscard]] at::Tensor weight(const std::string& name) const {
    return masters_.contains(name) ? masters_.at(name).to(device_, scalar_type(drawn_.dtype)) : at::Tensor();
  }

  /// The bias is added once, after the sum.
  [[nodiscard]] virtual at::Tensor split_by_inputs(const std::string& name, const at::Tensor& x) const {
    const at::Tensor sum = tp_.reduce(at::linear(x, weight(name + ".weight")));
    return model_.biases ? sum + weight(name + ".bias") : sum;
  }

  /// Each rank applies it to other heads.
  [[nodiscard]] virtual at::Tensor weight_of_all_heads(const std::string& name) const {
    return masters_.contains(name) ? tp_.shared(weight(name)) : at::Tensor();
  }

  [[nodiscard]] virtual std::int64_t first_own_word() const { return tp_.first(model_.vocabulary); }

  [[nodiscard]] virtual at::Tensor mean_logit(const at::Tensor& own_logits) const {
    return tp_.reduce(own_logits.sum(-1)) / model_.vocabulary;
  }

  /// Where this rank's tokens are in the sequence.
  [[nodiscard]] virtual at::Tensor positions() const {
    return cp_.own_part(at::arange(drawn_.tokens, at::device(device_).dtype(at::kLong)), 0);
  }

  [[nodiscard]] virtual at::Tensor whole_sequence(const at::Tensor& own_tokens) const {
    return cp_.shared(cp_.join(own_tokens, 1, drawn_.tokens));
  }

  [[nodiscard]] virtual at::Tensor counted_labels(const TokenBatch& batch) const { return batch.labels.ge(0).sum(); }
  [[nodiscard]] virtual at::Tensor tokens_by_expert(const at::Tensor& chosen) const {
    return cp_.reduce(chosen.sum(detail::rows_and_tokens));
  }

  [[nodiscard]] virtual at::Tensor rows_of_all_ranks(const at::Tensor& own_rows) const {
    return ep_.shared(ep_.join(own_rows, 0, own_rows.size(0) * ep_.size()));
  }

  [[nodiscard]] virtual int dropout_stream(bool is_sharded) const { return is_sharded ? 1 + tp_.position() : 0; }

  [[nodiscard]] bool holds_expert(int expert) const { return expert / (model_.experts / ep_.size()) == ep_.position(); }

  const ParallelCase& drawn_;
  const Transformer& model_ = drawn_.model;
  at::Device device_;
  AxisGroup tp_;
  AxisGroup cp_;
  AxisGroup ep_;
  NamedTensors masters_;   ///< This rank's pieces, in float32.
  ParallelReport report_;  ///< Of the step that is running.

 private:
  /// For each id, its row in this rank's part of the vocabulary, and whether it is there at all.
  [[nodiscard]] std::pair<at::Tensor, at::Tensor> own_words(const at::Tensor& ids, std::int64_t own_count) const {
    const at::Tensor rows = ids - first_own_word();
    return {rows.clamp(0, own_count - 1), rows.ge(0).logical_and(rows.lt(own_count))};
  }

  [[nodiscard]] at::Tensor look_up(const at::Tensor& ids) const {
    const at::Tensor table = weight("embedding.tokens.weight");
    const auto [rows, is_own] = own_words(ids, table.size(0));
    return tp_.reduce(at::embedding(table, rows) * is_own.unsqueeze(-1));
  }

  [[nodiscard]] at::Tensor split_by_outputs(const std::string& name, const at::Tensor& shared_x) const {
    return at::linear(shared_x, weight(name + ".weight"), weight(name + ".bias"));
  }

  static at::Tensor stateless_norm(const at::Tensor& x, const at::Tensor& scale, const at::Tensor& bias) {
    if (bias.defined()) return at::layer_norm(x, scale.sizes(), scale, bias, Transformer::norm_epsilon);
    return at::rms_norm(x, scale.sizes(), scale, Transformer::norm_epsilon);
  }

  [[nodiscard]] at::Tensor norm(const std::string& name, const at::Tensor& x) const {
    if (model_.norm != NormKind::batch) return stateless_norm(x, weight(name + ".weight"), weight(name + ".bias"));
    const at::Tensor normed = at::batch_norm(
        x.flatten(0, 1).to(at::kFloat), {}, {}, masters_.at(name + ".running_mean"), masters_.at(name + ".running_var"),
        at::GradMode::is_enabled(), 0.1, Transformer::norm_epsilon, /*cudnn_enabled=*/false);
    return normed.view_as(x).to(x.scalar_type()) * weight(name + ".weight") + weight(name + ".bias");
  }

  at::Tensor dropout(const std::string& name, const at::Tensor& x, bool is_sharded) {
    if (!model_.dropout || !at::GradMode::is_enabled()) return x;
    const int seed = ++dropouts_ * (max_world + 1) + dropout_stream(is_sharded);
    const at::Tensor mask = at::rand(x.sizes(), at::detail::createCPUGenerator(static_cast<std::uint64_t>(seed))) < 0.5;
    (is_sharded ? report_.sharded_masks : report_.replicated_masks)[name] = mask;
    return x * mask.to(device_) * 2;
  }

  [[nodiscard]] at::Tensor attention(const std::string& prefix, const at::Tensor& x, const TokenBatch& batch) const {
    const at::Tensor shared_x = tp_.shared(x);
    const auto heads_of = [&](const std::string& name) {
      at::Tensor heads = split_by_outputs(prefix + name, shared_x).unflatten(-1, {-1, model_.head_width});
      if (model_.query_key_norm && name != "value") {
        const at::Tensor scale = weight_of_all_heads(prefix + name + "_norm.weight");
        heads = stateless_norm(heads, scale, weight_of_all_heads(prefix + name + "_norm.bias"));
      }
      if (name != "query") heads = whole_sequence(heads).repeat_interleave(model_.queries_per_key, 2);
      return heads.transpose(1, 2);
    };
    const at::Tensor queries = heads_of("query");
    const at::Tensor keys = heads_of("key");
    const at::Tensor values = heads_of("value");
    const at::Tensor distances = positions().unsqueeze(1) - at::arange(drawn_.tokens, positions().options());
    at::Tensor visible = batch.is_seen.unsqueeze(1).unsqueeze(1).logical_or(distances.eq(0));
    if (model_.causal) visible = visible.logical_and(distances.ge(0));
    const at::Tensor mixed = at::scaled_dot_product_attention(queries, keys, values, visible);
    return split_by_inputs(prefix + "output", mixed.transpose(1, 2).flatten(2));
  }

  at::Tensor mlp(const std::string& prefix, const at::Tensor& x) {
    const at::Tensor shared_x = tp_.shared(x);
    const at::Tensor up = split_by_outputs(prefix + "up", shared_x);
    const at::Tensor inner = model_.gated ? at::silu(split_by_outputs(prefix + "gate", shared_x)) * up : at::gelu(up);
    return split_by_inputs(prefix + "down", dropout(prefix + "dropout", inner, /*is_sharded=*/true));
  }

  at::Tensor mixture(const std::string& prefix, const at::Tensor& x, at::Tensor& balance) {
    const int count = model_.experts_per_token;
    const at::Tensor probabilities = at::linear(x, weight(prefix + "router.weight")).softmax(-1, at::kFloat);
    const at::Tensor chosen = at::zeros_like(probabilities).scatter(-1, std::get<1>(probabilities.topk(count)), 1);
    at::Tensor gates = probabilities * chosen;
    if (count > 1) gates = gates / gates.sum(-1, /*keepdim=*/true);
    if (model_.balance_loss) {
      const auto tokens = static_cast<double>(x.size(0) * drawn_.tokens);
      const double factor = Transformer::balance_factor * model_.experts / (count * tokens * tokens);
      const at::Tensor term = probabilities.sum(detail::rows_and_tokens).dot(tokens_by_expert(chosen)) * factor;
      balance = balance.defined() ? balance + term : term;
    }
    const at::Tensor all_x = rows_of_all_ranks(x);
    const at::Tensor all_gates = rows_of_all_ranks(gates.to(x.scalar_type()));
    at::Tensor output = at::zeros_like(all_x);
    for (int expert = 0; expert < model_.experts; ++expert) {
      if (holds_expert(expert))
        output =
            output + mlp(prefix + "experts." + std::to_string(expert) + ".", all_x) * all_gates.narrow(-1, expert, 1);
    }
    return ep_.own_part(ep_.shared(ep_.reduce(output)), 0);
  }

  void run_block(const std::string& prefix, Activations& state, const TokenBatch& batch) {
    const at::Tensor scale = model_.shared_scale ? weight(prefix + "scale").tanh() : at::Tensor();
    const auto add = [&](const at::Tensor& branch) {
      state.hidden = state.hidden + (scale.defined() ? branch * scale : branch);
    };
    const at::Tensor attended = attention(prefix + "attention.", norm(prefix + "attention_norm", state.hidden), batch);
    add(dropout(prefix + "dropout", attended, /*is_sharded=*/false));
    for (int pass = 0; pass < (model_.reused_mlp ? 2 : 1); ++pass) {
      const at::Tensor x = norm(prefix + "mlp_norm", state.hidden);
      if (model_.experts > 0) add(mixture(prefix + "mixture.", x, state.balance));
      if (model_.has_mlp()) add(mlp(prefix + "mlp.", x));
    }
  }

  /// No rank ever holds the logits of the whole vocabulary.
  [[nodiscard]] at::Tensor loss(const at::Tensor& x, const TokenBatch& batch) const {
    const at::Tensor matrix = weight(model_.tied ? "embedding.tokens.weight" : "head.logits.weight");
    at::Tensor logits = at::linear(tp_.shared(x), matrix).to(at::kFloat);
    logits = logits - tp_.reduce(logits.detach().amax(-1, /*keepdim=*/true), ReduceOp::max);
    const at::Tensor labels = cp_.own_part(batch.labels, 1);
    const auto [rows, is_own] = own_words(labels, matrix.size(0));
    const at::Tensor of_label = tp_.reduce(logits.gather(-1, rows.unsqueeze(-1)).squeeze(-1) * is_own);
    const at::Tensor wanted = of_label.lerp(mean_logit(logits), model_.label_smoothing);
    const at::Tensor by_token = tp_.reduce(logits.exp().sum(-1)).log() - wanted;
    return (by_token * labels.ge(0)).sum() / counted_labels(batch);
  }

  int dropouts_ = 0;
};

}  // namespace stridecheck::libtorch
