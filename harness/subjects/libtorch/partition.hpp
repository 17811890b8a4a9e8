#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <stridecheck/safe.hpp>
#include <stridecheck/suites/training/case.hpp>
#include <stridecheck/tensor/rank.hpp>
#include <vector>

#include "flat.hpp"

namespace stridecheck::libtorch {

/// Splits each flat tensor among the ranks, or at stage 0 leaves it whole on each, and moves data between the two.
class Partition {
 public:
  Partition(Rank& rank, const TrainingCase& plan)
      : rank_(&rank),
        stage_(plan.option("stage", 0)),
        overlaps_(plan.option("overlap", false)),
        bucket_size_(plan.option("bucket_size", std::numeric_limits<std::int64_t>::max())) {}

  [[nodiscard]] int parts() const { return stage_ == 0 ? 1 : rank_->world(); }
  [[nodiscard]] Share share(std::int64_t count) const { return {count, rank_->index() % parts(), parts()}; }

  [[nodiscard]] at::Tensor own_part(const at::Tensor& whole) const {
    const Share own = share(whole.numel());
    return whole.slice(0, own.begin, own.end);
  }

  /// This rank's part of each tensor's sum over ranks. Neighbours of one dtype travel in one bucket.
  [[nodiscard]] Tensors reduce(const Tensors& wholes) const {
    Tensors sums;
    std::vector<c10::intrusive_ptr<c10d::Work>> pending;
    for (std::size_t begin = 0, end = 0; begin < wholes.size(); begin = end) {
      Tensors columns;
      for (std::int64_t filled = 0; end < wholes.size(); filled += wholes[end++].numel()) {
        if (end > begin &&
            (wholes[end].dtype() != wholes[begin].dtype() || wholes[end].numel() > bucket_size_ - filled))
          break;
        const std::int64_t chunk = share(wholes[end].numel()).chunk;
        columns.push_back(padded(wholes[end], chunk * parts()).view({parts(), chunk}));
      }
      const at::Tensor own_row = start_reduction(at::cat(columns, 1), pending);
      if (!overlaps_) pending.back()->wait();
      std::int64_t offset = 0;
      for (std::size_t i = begin; i < end; offset += share(wholes[i++].numel()).chunk)
        sums.push_back(own_row.narrow(0, offset, share(wholes[i].numel()).size()));
    }
    for (std::size_t i = 0; overlaps_ && i < pending.size(); ++i) pending[i]->wait();
    return sums;
  }

  /// The whole of each tensor from the ranks' parts, in one collective. `counts` are the wholes' sizes.
  [[nodiscard]] Tensors gather(const Tensors& own_parts, const std::vector<std::int64_t>& counts) const {
    if (parts() == 1 || own_parts.empty()) return own_parts;
    Tensors bytes;
    for (std::size_t i = 0; i < own_parts.size(); ++i)
      bytes.push_back(padded(own_parts[i].to(rank_->device()), share(counts[i]).chunk).view(at::kByte));
    const at::Tensor row = at::cat(bytes);
    const at::Tensor rows = at::empty({parts(), row.numel()}, row.options());
    SafeCollectives(rank_->group()).all_gather_into_tensor(rows, row);
    Tensors wholes;
    std::int64_t offset = 0;
    for (std::size_t i = 0; i < own_parts.size(); offset += bytes[i++].numel()) {
      wholes.push_back(
          flat_copy(rows.narrow(1, offset, bytes[i].numel())).view(own_parts[i].scalar_type()).narrow(0, 0, counts[i]));
    }
    return wholes;
  }

 private:
  at::Tensor start_reduction(const at::Tensor& bucket, std::vector<c10::intrusive_ptr<c10d::Work>>& pending) const {
    Tensors flat{bucket.flatten()};
    if (stage_ < 2) {
      pending.push_back(rank_->group()->allreduce(flat));
      return bucket[rank_->index() % parts()];
    }
    at::Tensor own_row = at::empty({bucket.size(1)}, bucket.options());
    pending.push_back(rank_->group()->_reduce_scatter_base(own_row, flat[0]));
    return own_row;
  }

  Rank* rank_;
  int stage_;
  bool overlaps_;
  std::int64_t bucket_size_;
};

}  // namespace stridecheck::libtorch
