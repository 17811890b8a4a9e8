#pragma once

// The control of the suite `parallel`, with one of its steps done wrong. The option "fault" names which.

#include <algorithm>
#include <string>
#include <string_view>
#include <subjects/libtorch/mesh_trainer.hpp>
#include <vector>

namespace planted {

struct ParallelFault {
  std::string name;
  stridecheck::Dtype dtype;      ///< It is planted only in cases of this dtype.
  stridecheck::Condition needs;  ///< A case without these features cannot show it.
};

/// Where a public report has a fault of the same kind, the comment names it.
inline const std::vector<ParallelFault>& parallel_faults() {
  using enum stridecheck::Dtype;
  static const std::vector<ParallelFault> all{
      {"smooths_over_own_words", bfloat16, {"tp", "label_smoothing"}},  // Megatron-LM#737
      {"head_norm_is_not_summed", float32, {"tp", "query_key_norm"}},   // Megatron-LM#7452, finding 11
      {"norm_counts_one_shard", bfloat16, {"tp"}},                      // Megatron-LM#7452, finding 8
      {"bias_on_every_shard", float32, {"tp", "biases"}},
      {"takes_vocabulary_for_even", bfloat16, {"tp", "uneven_vocabulary"}},  // torchtitan#4637
      {"shards_share_a_mask", float32, {"tp", "dropout"}},
      {"tied_gradient_is_not_summed", bfloat16, {"pp", "tied"}},
      {"norm_counts_tied_twice", float32, {"pp", "tied"}},
      {"second_output_gets_no_gradient", bfloat16, {"pp", "several_outputs"}},
      {"overflow_stays_on_its_stage", float16, {"pp", "overflow"}},      // pytorch#115710
      {"experts_divide_by_own_mesh", bfloat16, {"ep"}},                  // pytorch#160285
      {"norm_counts_first_experts", float32, {"ep"}},                    // Megatron-LM#6470
      {"sent_tokens_lose_gradient", bfloat16, {"ep"}},                   // DeepSpeed#8491
      {"balance_loss_is_not_divided", float32, {"ep", "balance_loss"}},  // Megatron-LM#7452, appendix C
      {"averages_over_sequence", bfloat16, {"cp"}},                      // DeepSpeed#8692
      {"mean_of_shards_means", float32, {"cp"}},                         // DeepSpeed#8457
      {"positions_start_again", bfloat16, {"cp", "positions|causal|padding"}},
      {"keys_lose_gradient", bfloat16, {"cp"}},  // DeepSpeed#8491
      {"balance_counts_own_tokens", bfloat16, {"cp", "balance_loss"}},
      {"mean_of_batches_means", float32, {"dp|dp_replicate", "token_weighted", "padding|ignored_labels"}},
      {"copies_are_not_averaged", bfloat16, {"dp_replicate"}},  // verl#7493
      {"sums_over_data", bfloat16, {"dp"}},                     // Megatron-LM#7452, appendix C
      {"other_mesh_loses_moments", float32, {"other_mesh", "adam|momentum"}},
  };
  return all;
}

class FaultyMeshTrainer : public stridecheck::libtorch::MeshTrainer {
 public:
  using MeshTrainer::MeshTrainer;

  static stridecheck::ParallelSpec spec() {
    stridecheck::ParallelSpec declared = MeshTrainer::spec();
    declared.options.push_back({.name = "fault"});
    return declared;
  }

  void load(const std::vector<std::string>& saved) override {
    MeshTrainer::load(saved);
    if (!has("other_mesh_loses_moments") || !drawn_.resume->mesh) return;
    for (const auto& [weight, pieces] : moments_) pieces.zero_();
  }

 private:
  using Tensor = at::Tensor;
  using TokenBatch = stridecheck::TokenBatch;

  [[nodiscard]] bool has(std::string_view fault) const { return drawn_.option<std::string>("fault", "") == fault; }

  [[nodiscard]] Tensor mean_logit(const Tensor& own_logits) const override {
    return has("smooths_over_own_words") ? own_logits.mean(-1) : MeshTrainer::mean_logit(own_logits);
  }

  [[nodiscard]] Tensor weight_of_all_heads(const std::string& weight_name) const override {
    return has("head_norm_is_not_summed") ? weight(weight_name) : MeshTrainer::weight_of_all_heads(weight_name);
  }

  [[nodiscard]] Tensor split_by_inputs(const std::string& layer, const Tensor& x) const override {
    if (!has("bias_on_every_shard")) return MeshTrainer::split_by_inputs(layer, x);
    return tp_.reduce(at::linear(x, weight(layer + ".weight"), weight(layer + ".bias")));
  }

  [[nodiscard]] std::int64_t first_own_word() const override {
    const std::int64_t if_even = std::int64_t{model_.vocabulary} / tp_.size() * tp_.position();
    return has("takes_vocabulary_for_even") ? if_even : MeshTrainer::first_own_word();
  }

  [[nodiscard]] int dropout_stream(bool is_sharded) const override {
    return MeshTrainer::dropout_stream(is_sharded && !has("shards_share_a_mask"));
  }

  [[nodiscard]] bool counts_toward_norm(const std::string& weight_name) const override {
    if (has("norm_counts_one_shard") && tp_.position() > 0) return false;
    if (has("norm_counts_first_experts") && ep_.position() > 0) return false;
    const bool counts_as_head = has("norm_counts_tied_twice") && is_tied(weight_name);
    return MeshTrainer::counts_toward_norm(counts_as_head ? "head.logits.weight" : weight_name);
  }

  [[nodiscard]] Tensor sum_over_stages(const Tensor& own) const override {
    return has("tied_gradient_is_not_summed") ? own : MeshTrainer::sum_over_stages(own);
  }

  [[nodiscard]] bool takes_gradient(const Tensor& output, std::size_t number) const override {
    return MeshTrainer::takes_gradient(output, number) && (number == 0 || !has("second_output_gets_no_gradient"));
  }

  /// The first stage's answer is spread, so that the ranks stay in step.
  [[nodiscard]] bool overflows_anywhere(bool overflows_here) const override {
    return MeshTrainer::overflows_anywhere(overflows_here &&
                                           (pp_.position() == 0 || !has("overflow_stays_on_its_stage")));
  }

  [[nodiscard]] Tensor average_over_data(const std::string& weight_name, const Tensor& own) const override {
    if (has("copies_are_not_averaged") && dp_replicate_.size() > 1) return own;
    const Tensor average = MeshTrainer::average_over_data(weight_name, own);
    if (has("experts_divide_by_own_mesh") && is_expert(weight_name)) return average * ep_.size();
    if (has("averages_over_sequence")) return average / cp_.size();
    return has("sums_over_data") ? average * dp_.size() : average;
  }

  [[nodiscard]] Tensor rows_of_all_ranks(const Tensor& own_rows) const override {
    if (!has("sent_tokens_lose_gradient")) return MeshTrainer::rows_of_all_ranks(own_rows);
    return ep_.join(own_rows, 0, own_rows.size(0) * ep_.size());
  }

  [[nodiscard]] double factor_of_balance(double factor) const override {
    return has("balance_loss_is_not_divided") ? factor * ep_.size() * drawn_.micro_batches : factor;
  }

  [[nodiscard]] Tensor counted_labels(const TokenBatch& batch) const override {
    if (!has("mean_of_shards_means")) return MeshTrainer::counted_labels(batch);
    return cp_.own_part(batch.labels, 1).ge(0).sum().clamp_min(1) * cp_.size();
  }

  [[nodiscard]] Tensor positions() const override {
    return MeshTrainer::positions() - (has("positions_start_again") ? cp_.first(drawn_.tokens) : 0);
  }

  [[nodiscard]] Tensor whole_sequence(const Tensor& own_tokens) const override {
    return has("keys_lose_gradient") ? cp_.join(own_tokens, 1, drawn_.tokens) : MeshTrainer::whole_sequence(own_tokens);
  }

  [[nodiscard]] Tensor tokens_by_expert(const Tensor& chosen) const override {
    return has("balance_counts_own_tokens") ? chosen.sum(stridecheck::detail::rows_and_tokens)
                                            : MeshTrainer::tokens_by_expert(chosen);
  }

  [[nodiscard]] double weight_of(const TokenBatch& batch) const override {
    return has("mean_of_batches_means") ? 1.0 / drawn_.micro_batches : batch.weight;
  }
};

}  // namespace planted
