#pragma once

// What a transformer's parts compute, on whole tensors in LibTorch.

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <stridecheck/suites/parallel/data.hpp>
#include <stridecheck/tensor/scalar_type.hpp>
#include <string>
#include <utility>
#include <vector>

namespace stridecheck {

using NamedTensors = std::map<std::string, at::Tensor>;

namespace detail {
/// The dimensions to reduce over all tokens. PyTorch 2.11 could take a bare `{0, 1}` for a list of names.
inline constexpr std::array<std::int64_t, 2> rows_and_tokens{0, 1};
}  // namespace detail

/// One micro-batch. Each tensor has the shape [rows, tokens].
struct TokenBatch {
  at::Tensor ids;
  at::Tensor labels;   ///< A label of -100 is not counted.
  at::Tensor is_seen;  ///< It is false for padding.
  double weight = 1;   ///< What its loss is multiplied by. The gradients are then averaged over the shares of the data.
};

/// What one part of a transformer hands to the next.
struct Activations {
  at::Tensor hidden{};   ///< Its shape is [rows, tokens, width]. After the head it is the loss.
  at::Tensor skip{};     ///< With `several_outputs`, the embedding's output.
  at::Tensor balance{};  ///< With `balance_loss`, the sum of the routers' losses so far.
};

namespace detail {

inline TokenBatch token_batch(const HostTokens& batch, int tokens, at::Device device) {
  const auto rows_of = [&](const std::vector<std::int64_t>& list) {
    return torch_tensor(HostTensor::holding(Dtype::int64, {std::ssize(list) / tokens, tokens}, list)).to(device);
  };
  return {rows_of(batch.ids), rows_of(batch.labels), rows_of(batch.is_seen) != 0, batch.weight};
}

/// Sums that nearly cancel are written out, so that `round` reaches their terms.
class TransformerMath {
 public:
  /// It is applied wherever an engine may round.
  using Round = std::function<at::Tensor(const at::Tensor&)>;

  /// `batch` may join several micro-batches, and `sections` has the rows of each. It refers to its arguments.
  TransformerMath(const Transformer& model, const NamedTensors& weights, const TokenBatch& batch, Shape sections,
                  Round round)
      : model_(model), weights_(weights), batch_(batch), sections_(std::move(sections)), round_(std::move(round)) {}

  /// The head gives one loss for each section.
  Activations run(const std::string& part, const Activations& input) {
    Activations output = output_of(part, input);
    update_running_statistics();
    if (model_.strided_outputs && part != "head") output.hidden = output.hidden.mT().contiguous().mT();
    return output;
  }

  /// For each router so far, by how much each token's last chosen expert beats the next.
  [[nodiscard]] const std::vector<at::Tensor>& routing_gaps() const { return routing_gaps_; }

 private:
  /// A running statistic, and the value that one call of its norm has seen.
  struct Statistic {
    at::Tensor running;
    at::Tensor seen;
  };

  Activations output_of(const std::string& part, const Activations& input) {
    if (part == "head") return {losses(input)};
    return part == "embedding" ? embed() : block(part + ".", input);
  }

  /// It goes section by section, since an engine ends one micro-batch's calls of a norm before it starts the next's.
  void update_running_statistics() {
    constexpr double momentum = 0.1;
    for (const auto& [section, each] : std::exchange(statistics_by_section_, {}))
      each.running.copy_(round_(each.running.lerp(each.seen, momentum)));
  }

  [[nodiscard]] Activations embed() const {
    at::Tensor hidden = at::embedding(weights_.at("embedding.tokens.weight"), batch_.ids);
    if (model_.positions) hidden = hidden + weights_.at("embedding.positions.weight");
    hidden = round_(hidden);
    return {hidden, model_.several_outputs ? hidden : at::Tensor()};
  }

  [[nodiscard]] at::Tensor linear(const std::string& name, const at::Tensor& x) const {
    const at::Tensor bias = model_.biases ? weights_.at(name + ".bias") : at::Tensor();
    return round_(at::linear(x, weights_.at(name + ".weight"), bias));
  }

  /// Its statistics are those of each micro-batch by itself. Without gradients it uses the running ones.
  [[nodiscard]] at::Tensor batch_normed(const std::string& name, const at::Tensor& x) {
    const at::Tensor& running_mean = weights_.at(name + ".running_mean");
    const at::Tensor& running_variance = weights_.at(name + ".running_var");
    if (!at::GradMode::is_enabled()) return (x - running_mean) * (running_variance + Transformer::norm_epsilon).rsqrt();
    std::vector<at::Tensor> normed;
    for (const at::Tensor& section : x.split_with_sizes(sections_)) {
      const at::Tensor mean = round_(section.mean(detail::rows_and_tokens));
      const at::Tensor variance = round_((section - mean).square().mean(detail::rows_and_tokens));
      const auto count = static_cast<double>(section.size(0) * section.size(1));
      statistics_by_section_.emplace(normed.size(), Statistic{running_mean, mean.detach()});
      statistics_by_section_.emplace(normed.size(),
                                     Statistic{running_variance, variance.detach() * (count / (count - 1))});
      normed.push_back((section - mean) * (variance + Transformer::norm_epsilon).rsqrt());
    }
    return at::cat(normed);
  }

  [[nodiscard]] at::Tensor norm(const std::string& name, at::Tensor x) {
    if (weights_.contains(name + ".running_mean")) {
      x = batch_normed(name, x);
    } else {
      if (model_.norm == NormKind::layer) x = x - round_(x.mean(-1, /*keepdim=*/true));
      x = x * round_((x.square().mean(-1, /*keepdim=*/true) + Transformer::norm_epsilon).rsqrt());
    }
    x = x * weights_.at(name + ".weight");
    return round_(weights_.contains(name + ".bias") ? x + weights_.at(name + ".bias") : x);
  }

  [[nodiscard]] at::Tensor log_softmax(const at::Tensor& scores) const {
    return scores - round_(scores.logsumexp(-1, /*keepdim=*/true));
  }

  /// Every token sees itself, so no row is empty. Its shape is [rows, 1, tokens, tokens].
  [[nodiscard]] at::Tensor visible() const {
    const at::Tensor itself = at::eye(batch_.ids.size(1), batch_.is_seen.options());
    const at::Tensor seen = batch_.is_seen.unsqueeze(1).unsqueeze(1).logical_or(itself);
    return model_.causal ? seen.tril() : seen;
  }

  [[nodiscard]] at::Tensor attention(const std::string& prefix, const at::Tensor& x) {
    const auto heads_of = [&](const std::string& name, int repeats) {
      at::Tensor heads = linear(prefix + name, x).unflatten(-1, {-1, model_.head_width});
      if (model_.query_key_norm && name != "value") heads = norm(prefix + name + "_norm", heads);
      return heads.repeat_interleave(repeats, 2).transpose(1, 2);
    };
    const at::Tensor queries = heads_of("query", 1);
    const at::Tensor keys = heads_of("key", model_.queries_per_key);
    const at::Tensor values = heads_of("value", model_.queries_per_key);
    const at::Tensor scores = round_(queries.matmul(keys.mT()) / std::sqrt(model_.head_width));
    const at::Tensor masked = scores.masked_fill(visible().logical_not(), -std::numeric_limits<double>::infinity());
    const at::Tensor mixed = round_(round_(log_softmax(masked).exp()).matmul(values));
    return linear(prefix + "output", mixed.transpose(1, 2).flatten(2));
  }

  [[nodiscard]] at::Tensor mlp(const std::string& prefix, const at::Tensor& x) const {
    const at::Tensor up = linear(prefix + "up", x);
    return linear(prefix + "down", round_(model_.gated ? at::silu(linear(prefix + "gate", x)) * up : at::gelu(up)));
  }

  [[nodiscard]] at::Tensor mean_of_each_section(const at::Tensor& by_token) const {
    std::vector<at::Tensor> means;
    for (const at::Tensor& section : by_token.split_with_sizes(sections_))
      means.push_back(section.mean(detail::rows_and_tokens));
    return at::stack(means);
  }

  /// A single chosen expert keeps its probability as its gate. The gates of several add up to one.
  at::Tensor mixture(const std::string& prefix, const at::Tensor& x, at::Tensor& balance) {
    const int count = model_.experts_per_token;
    const at::Tensor scores = round_(at::linear(x, weights_.at(prefix + "router.weight")));
    const auto [sorted, order] = scores.detach().sort(-1, /*descending=*/true);
    if (count < model_.experts) routing_gaps_.push_back(sorted.select(-1, count - 1) - sorted.select(-1, count));
    const at::Tensor chosen = at::zeros_like(sorted).scatter(-1, order.narrow(-1, 0, count), 1);
    const at::Tensor probabilities = round_(log_softmax(scores).exp());
    at::Tensor gates = probabilities * chosen;
    if (count > 1) gates = gates / round_(gates.sum(-1, /*keepdim=*/true));
    if (model_.balance_loss) {
      const at::Tensor products = mean_of_each_section(probabilities) * mean_of_each_section(chosen);
      const at::Tensor loss = products.sum(-1) * (Transformer::balance_factor * model_.experts / count);
      balance = balance.defined() ? balance + loss : loss;
    }
    at::Tensor output = at::zeros_like(x);
    for (int expert = 0; expert < model_.experts; ++expert)
      output = output + mlp(cat(prefix, "experts.", expert, '.'), x) * gates.narrow(-1, expert, 1);
    return round_(output);
  }

  Activations block(const std::string& prefix, Activations state) {
    const at::Tensor scale = model_.shared_scale ? round_(weights_.at(prefix + "scale").tanh()) : at::Tensor();
    const auto add = [&](const at::Tensor& branch) {
      state.hidden = round_(state.hidden + (scale.defined() ? branch * scale : branch));
    };
    add(attention(prefix + "attention.", norm(prefix + "attention_norm", state.hidden)));
    for (int pass = 0; pass < (model_.reused_mlp ? 2 : 1); ++pass) {
      const at::Tensor x = norm(prefix + "mlp_norm", state.hidden);
      if (model_.experts > 0) add(mixture(prefix + "mixture.", x, state.balance));
      if (model_.has_mlp()) add(mlp(prefix + "mlp.", x));
    }
    return state;
  }

  /// The balance loss adds to the gradient, and not to the value.
  [[nodiscard]] at::Tensor losses(const Activations& input) {
    const at::Tensor x = norm("head.norm", input.skip.defined() ? input.hidden + input.skip : input.hidden);
    const at::Tensor& matrix = weights_.at(model_.tied ? "embedding.tokens.weight" : "head.logits.weight");
    const at::Tensor logs = log_softmax(round_(at::linear(x, matrix)));
    const at::Tensor of_labels = logs.gather(-1, batch_.labels.clamp_min(0).unsqueeze(-1)).squeeze(-1);
    const at::Tensor is_counted = batch_.labels.ne(ignored_label).to(logs.scalar_type());
    const at::Tensor by_token = -of_labels.lerp(logs.mean(-1), model_.label_smoothing) * is_counted;
    const at::Tensor loss = round_(mean_of_each_section(by_token) / mean_of_each_section(is_counted));
    return input.balance.defined() ? loss + (input.balance - input.balance.detach()) : loss;
  }

  const Transformer& model_;
  const NamedTensors& weights_;
  const TokenBatch& batch_;
  Shape sections_;
  Round round_;
  std::vector<at::Tensor> routing_gaps_;
  std::multimap<std::size_t, Statistic> statistics_by_section_;
};

}  // namespace detail

/// Runs one of `model.parts()` on one micro-batch, without dropout. `weights` needs only that part's, whole.
inline Activations run_part(const Transformer& model, const NamedTensors& weights, const std::string& part,
                            const Activations& input, const TokenBatch& batch) {
  const auto as_it_is = [](const at::Tensor& tensor) { return tensor; };
  Activations output = detail::TransformerMath(model, weights, batch, {batch.ids.size(0)}, as_it_is).run(part, input);
  if (part == "head") output.hidden = output.hidden.squeeze();
  return output;
}

}  // namespace stridecheck
