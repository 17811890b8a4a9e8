#pragma once

#include <cstdint>
#include <stridecheck/layout/layout.hpp>
#include <stridecheck/safe.hpp>
#include <stridecheck/tensor/rank.hpp>
#include <vector>

#include "flat.hpp"

namespace stridecheck::libtorch {

/// One flat buffer for all parameters, of which each rank keeps an equal part.
class FlatSharder {
 public:
  explicit FlatSharder(Rank& rank) : rank_(&rank) {}

  [[nodiscard]] at::Tensor shard(const Tensors& parameters, std::int64_t alignment) const {
    Tensors pieces;
    for (const at::Tensor& parameter : parameters)
      pieces.push_back(padded(flat_copy(parameter), room(parameter.numel(), parameter, alignment)));
    const at::Tensor flat = at::cat(pieces);
    const Share share(flat.numel(), rank_->index(), rank_->world());
    return padded(flat.slice(0, share.begin, share.end), share.chunk);
  }

  /// The results are views of one buffer.
  [[nodiscard]] Tensors gather(const at::Tensor& shard, const std::vector<Shape>& shapes,
                               std::int64_t alignment) const {
    const at::Tensor flat = at::empty({shard.numel() * rank_->world()}, shard.options());
    SafeCollectives(rank_->group()).all_gather_into_tensor(flat, shard);
    Tensors parameters;
    std::int64_t offset = 0;
    for (const Shape& shape : shapes) {
      parameters.push_back(flat.narrow(0, offset, element_count(shape)).view(shape));
      offset += room(element_count(shape), shard, alignment);
    }
    return parameters;
  }

 private:
  static std::int64_t room(std::int64_t count, const at::Tensor& like, std::int64_t alignment) {
    const std::int64_t step = std::max<std::int64_t>(alignment / like.element_size(), 1);
    return (count + step - 1) / step * step;
  }

  Rank* rank_;
};

}  // namespace stridecheck::libtorch
