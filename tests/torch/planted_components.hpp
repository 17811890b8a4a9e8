#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <subjects/libtorch/subject.hpp>
#include <vector>

// The libtorch subject's components, with one fault each. A report that a fault is modelled on is named beside it.
namespace planted {

using stridecheck::CrossEntropy;
using stridecheck::EmbeddingOptions;
using stridecheck::LossScaling;
using stridecheck::Rank;
using stridecheck::Shape;
using stridecheck::Tier;
using Tensors = std::vector<at::Tensor>;
namespace right = stridecheck::libtorch;

/// The memory that a tensor starts at, as if it were contiguous.
inline at::Tensor as_if_contiguous(const at::Tensor& tensor) {
  return tensor.as_strided(tensor.sizes(), stridecheck::Layout::contiguous(tensor.sizes().vec()).strides);
}

enum class ShardingFault : std::uint8_t {
  packs_back_to_back,  // huggingface/accelerate#2106, deepspeedai/DeepSpeed#8276
  ignores_strides,     // deepspeedai/DeepSpeed#2736
  loses_last_element,
  keeps_everything,
};

template <ShardingFault fault>
struct Sharder {
  explicit Sharder(Rank& rank) : inner(rank), is_last(rank.index() == rank.world() - 1) {}

  at::Tensor shard(Tensors parameters, std::int64_t alignment) {
    for (at::Tensor& parameter : parameters)
      parameter = fault == ShardingFault::ignores_strides ? as_if_contiguous(parameter) : parameter;
    own = inner.shard(parameters, aligned(alignment));
    if (fault == ShardingFault::loses_last_element && is_last) own.slice(0, -1).zero_();
    return fault == ShardingFault::keeps_everything ? at::cat({own, own}) : own;
  }

  [[nodiscard]] Tensors gather(const at::Tensor& /*shard*/, const std::vector<Shape>& shapes,
                               std::int64_t alignment) const {
    return inner.gather(own, shapes, aligned(alignment));
  }

  static std::int64_t aligned(std::int64_t alignment) {
    return fault == ShardingFault::packs_back_to_back ? 1 : alignment;
  }

  right::FlatSharder inner;
  bool is_last;
  at::Tensor own;
};

enum class OffloadFault : std::uint8_t {
  copies_too_late,
  loads_as_if_contiguous,
  overwrites_the_sum,  // DeepSpeed 0.18.6, ZeRO 2 with optimizer offload
  adds_to_a_reused_buffer,
  files_hold_half,
};

template <OffloadFault fault>
struct Offloader {
  explicit Offloader(Rank& rank) : inner(rank) {}

  void store(int key, const at::Tensor& tensor, Tier tier) {
    const bool is_float = tensor.scalar_type() == at::kFloat;
    const bool fits = is_float && sources.contains(key) && sources[key].sizes() == tensor.sizes();
    sources[key] = tensor;
    late[key] = fault == OffloadFault::copies_too_late && tier == Tier::pinned;
    if (fault == OffloadFault::adds_to_a_reused_buffer && fits) return inner.accumulate(key, tensor);
    const bool narrows = fault == OffloadFault::files_hold_half && tier == Tier::file && is_float;
    inner.store(key, narrows ? tensor.to(at::kHalf).to(at::kFloat) : tensor, tier);
  }

  void accumulate(int key, const at::Tensor& tensor) {
    if (fault == OffloadFault::overwrites_the_sum) return inner.store(key, tensor, Tier::pageable);
    inner.accumulate(key, tensor);
  }

  void load(int key, const at::Tensor& tensor) {
    if (late[key]) inner.store(key, sources[key], Tier::pinned);
    const bool has_gaps = !tensor.is_non_overlapping_and_dense();
    inner.load(key, fault == OffloadFault::loads_as_if_contiguous && has_gaps ? as_if_contiguous(tensor) : tensor);
  }

  right::HostOffloader inner;
  std::map<int, at::Tensor> sources;
  std::map<int, bool> late;
};

enum class ScalerFault : std::uint8_t {
  skips_only_locally,  // pytorch/pytorch#115710, DeepSpeed 0.17.6
  ignores_hysteresis,  // DeepSpeed's stage 0, in huggingface/transformers#15330
  ignores_minimum,
  clips_before_unscaling,
  forgets_the_window,  // facebookresearch/metaseq#3
  misses_nan,
};

template <ScalerFault fault>
struct Scaler {
  Scaler(Rank& rank, const LossScaling& scaling) : inner(rank, misread(scaling)) {}

  static LossScaling misread(LossScaling scaling) {
    if (fault == ScalerFault::ignores_hysteresis) scaling.hysteresis = 1;
    if (fault == ScalerFault::ignores_minimum) scaling.minimum = 1;
    return scaling;
  }

  bool step(Tensors& gradients, double clip) {
    bool is_finite_here = true;
    for (const at::Tensor& gradient : gradients) {
      if (fault == ScalerFault::misses_nan) gradient.masked_fill_(gradient.isnan(), 0);
      is_finite_here = is_finite_here && gradient.isfinite().all().item<bool>();
    }
    const bool applied =
        inner.step(gradients, fault == ScalerFault::clips_before_unscaling ? clip / inner.scale() : clip);
    return fault == ScalerFault::skips_only_locally ? is_finite_here : applied;
  }

  [[nodiscard]] double scale() const { return inner.scale(); }
  [[nodiscard]] std::string save() const { return inner.save(); }

  void load(const std::string& saved) {
    auto state = stridecheck::Json::parse(saved);
    if (fault == ScalerFault::forgets_the_window) state["good_steps"] = 0;
    inner.load(state.dump());
  }

  right::AmpScaler inner;
};

enum class EmbeddingFault : std::uint8_t {
  takes_any_id,          // PyTorch's row-parallel embedding
  pads_in_every_shard,   // pytorch/torchtitan#4637
  smooths_over_a_shard,  // NVIDIA/Megatron-LM#7464
  counts_ignored_labels,
  misses_a_shards_first_row,
  keeps_one_of_repeated_ids,
  ignores_id_strides,
  resizes_to_zeros,
};

template <EmbeddingFault fault>
struct Embedding {
  using enum EmbeddingFault;

  Embedding(Rank& rank, const at::Tensor& table, const EmbeddingOptions& given)
      : inner(rank, table, given), options(given), world(rank.world()), rows(table.size(0)) {}

  [[nodiscard]] at::Tensor lookup(const at::Tensor& ids) const {
    const at::Tensor output = inner.lookup(read(ids));
    if (fault == misses_a_shards_first_row && !options.by_columns)
      output.masked_fill_((ids == chunk()).unsqueeze(-1), 0);
    return fault == resizes_to_zeros && resized ? at::zeros_like(output) : output;
  }

  [[nodiscard]] at::Tensor gradient(const at::Tensor& ids, const at::Tensor& output_gradient) const {
    at::Tensor table = inner.gradient(read(ids), output_gradient);
    if (fault == pads_in_every_shard && options.padding_idx && !options.by_columns)
      table.slice(0, *options.padding_idx % chunk(), rows, chunk()).zero_();
    if (fault != keeps_one_of_repeated_ids || options.padding_idx) return table;
    return table.index_copy_(0, ids.flatten().to(at::kLong), output_gradient.reshape({ids.numel(), table.size(1)}));
  }

  void resize(std::int64_t count) {
    inner.resize(count);
    rows = count;
    resized = true;
  }

  [[nodiscard]] CrossEntropy cross_entropy(const at::Tensor& hidden, const at::Tensor& labels, double smoothing) const {
    const at::Tensor is_ignored = labels == stridecheck::ignored_label;
    const at::Tensor used = fault == takes_any_id ? at::where(is_ignored, labels, read(labels)) : labels;
    CrossEntropy result =
        inner.cross_entropy(hidden, used, fault == smooths_over_a_shard ? smoothing / world : smoothing);
    if (fault == counts_ignored_labels) result.loss = result.loss * (~is_ignored).to(at::kFloat).mean();
    return result;
  }

  [[nodiscard]] std::int64_t chunk() const { return (rows + world - 1) / world; }

  [[nodiscard]] at::Tensor read(const at::Tensor& ids) const {
    if (fault == ignores_id_strides && ids.is_non_overlapping_and_dense()) return as_if_contiguous(ids);
    return fault == takes_any_id ? ids.clamp(0, rows - 1) : ids;
  }

  right::ParallelEmbedding inner;
  EmbeddingOptions options;
  int world;
  std::int64_t rows;
  bool resized = false;
};

/// Reads the files of only as many ranks as it now has.
struct ReadsTooFewFiles {
  explicit ReadsTooFewFiles(Rank& rank) : inner(rank), world(rank.world()) {}

  static std::string save(const Tensors& shards) { return right::ShardCheckpointer::save(shards); }

  void load(const std::vector<std::string>& saved, const Tensors& shards) const {
    inner.load(saved, shards);
    if (std::ssize(saved) <= world) return;
    for (const at::Tensor& shard : shards) shard.slice(0, 1).zero_();
  }

  right::ShardCheckpointer inner;
  int world;
};

}  // namespace planted
