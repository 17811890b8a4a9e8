#pragma once

#include <cstdint>
#include <limits>
#include <stridecheck/safe.hpp>
#include <stridecheck/suites/components/embedding.hpp>

#include "flat.hpp"

namespace stridecheck::libtorch {

/// A table of which each rank holds one block: some rows, or some columns.
class ParallelEmbedding {
 public:
  ParallelEmbedding(Rank& rank, const at::Tensor& table, const EmbeddingOptions& options)
      : rank_(&rank), collectives_(rank.group()), options_(options) {
    take_block(table);
  }

  [[nodiscard]] at::Tensor lookup(const at::Tensor& ids) const {
    Shape shape = ids.sizes().vec();
    shape.push_back(width_);
    const at::Tensor output = at::zeros({ids.numel(), width_}, block_.options());
    const Owned owned = own(ids);
    output.slice(1, columns_.begin, columns_.end).index_copy_(0, owned.positions, at::embedding(block_, owned.rows));
    collectives_.all_reduce(output);
    return output.view(shape);
  }

  [[nodiscard]] at::Tensor gradient(const at::Tensor& ids, const at::Tensor& output_gradient) const {
    const Owned owned = own(ids);
    const at::Tensor rows = output_gradient.reshape({ids.numel(), width_})
                                .slice(1, columns_.begin, columns_.end)
                                .index_select(0, owned.positions);
    if (rows.numel() == 0) return assemble(at::zeros_like(block_));
    const std::int64_t padding = options_.padding_idx.value_or(-1) - rows_.begin;
    const bool holds_padding = padding >= 0 && padding < rows_.size();
    const at::Tensor own_part =
        at::embedding_backward(rows.to(at::kFloat), owned.rows, rows_.size(), holds_padding ? padding : -1,
                               /*scale_grad_by_freq=*/false, options_.sparse);
    return assemble(own_part.to_dense().to(block_.scalar_type()));
  }

  void resize(std::int64_t rows) { take_block(at::constant_pad_nd(assemble(block_), {0, 0, 0, rows - vocabulary_})); }

  [[nodiscard]] CrossEntropy cross_entropy(const at::Tensor& hidden, const at::Tensor& labels, double smoothing) const {
    const at::Tensor counts = labels != ignored_label;
    const at::Tensor own_hidden = hidden.slice(1, columns_.begin, columns_.end);
    const at::Tensor logits = own_hidden.matmul(block_.t());
    if (options_.by_columns) collectives_.all_reduce(logits);

    const at::Tensor lowest = at::full({labels.numel(), 1}, std::numeric_limits<float>::lowest(), logits.options());
    const at::Tensor shifted = logits - over_vocabulary(at::cat({logits, lowest}, 1).amax(1, true), ReduceOp::max);
    const at::Tensor log_probabilities = shifted - over_vocabulary(shifted.exp().sum(1, true)).log();
    const at::Tensor is_label =
        at::arange(rows_.begin, rows_.end, labels.options()) == checked(labels.masked_fill(~counts, 0)).unsqueeze(1);
    const at::Tensor targets =
        is_label.to(logits.dtype()) * (1 - smoothing) + smoothing / static_cast<double>(vocabulary_);
    const at::Tensor weights = (counts / counts.sum()).unsqueeze(1);

    const at::Tensor logit_gradient = (log_probabilities.exp() - targets) * weights;
    const at::Tensor hidden_gradient = at::zeros(hidden.sizes(), hidden.options());
    hidden_gradient.slice(1, columns_.begin, columns_.end).copy_(logit_gradient.matmul(block_));
    collectives_.all_reduce(hidden_gradient);
    return {over_vocabulary(-(log_probabilities * targets * weights).sum()), hidden_gradient,
            assemble(logit_gradient.t().matmul(own_hidden))};
  }

 private:
  struct Owned {
    at::Tensor positions;  // Among the flattened ids.
    at::Tensor rows;       // Within the block.
  };

  void take_block(const at::Tensor& table) {
    vocabulary_ = table.size(0);
    width_ = table.size(1);
    rows_ = options_.by_columns ? Share(vocabulary_, 0, 1) : Share(vocabulary_, rank_->index(), rank_->world());
    columns_ = options_.by_columns ? Share(width_, rank_->index(), rank_->world()) : Share(width_, 0, 1);
    block_ = block_of(table).clone(at::MemoryFormat::Contiguous);
  }

  [[nodiscard]] at::Tensor block_of(const at::Tensor& table) const {
    return table.slice(0, rows_.begin, rows_.end).slice(1, columns_.begin, columns_.end);
  }

  /// The whole table from each rank's block.
  [[nodiscard]] at::Tensor assemble(const at::Tensor& block) const {
    at::Tensor table = at::zeros({vocabulary_, width_}, block.options());
    block_of(table).copy_(block);
    collectives_.all_reduce(table);
    return table;
  }

  [[nodiscard]] at::Tensor over_vocabulary(at::Tensor own_part, ReduceOp op = ReduceOp::sum) const {
    if (!options_.by_columns) collectives_.all_reduce(own_part, op);
    return own_part;
  }

  // An id that no rank owns would otherwise come back as a row of zeros.
  [[nodiscard]] at::Tensor checked(const at::Tensor& ids) const {
    const at::Tensor stray = ids.masked_select((ids < 0) | (ids >= vocabulary_));
    TORCH_CHECK_INDEX(stray.numel() == 0, "id ", stray[0].item<std::int64_t>(), " is out of range for ", vocabulary_,
                      " rows");
    return ids;
  }

  [[nodiscard]] Owned own(const at::Tensor& ids) const {
    const at::Tensor flat = checked(ids).flatten();
    const at::Tensor positions = ((flat >= rows_.begin) & (flat < rows_.end)).nonzero().flatten();
    return {positions, flat.index_select(0, positions) - rows_.begin};
  }

  Rank* rank_;
  SafeCollectives collectives_;
  EmbeddingOptions options_;
  std::int64_t vocabulary_ = 0;
  std::int64_t width_ = 0;
  Share rows_{0, 0, 1};
  Share columns_{0, 0, 1};
  at::Tensor block_;
};

}  // namespace stridecheck::libtorch
