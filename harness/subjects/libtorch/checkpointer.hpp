#pragma once

#include <cstddef>
#include <stridecheck/layout/layout.hpp>
#include <stridecheck/tensor/rank.hpp>
#include <string>
#include <vector>

#include "flat.hpp"

// After libtorch.hpp, which keeps this from redefining CHECK.
#include <torch/csrc/jit/serialization/pickle.h>

namespace stridecheck::libtorch {

/// Saves shards as `torch.save` would, and loads them at any world size.
class ShardCheckpointer {
 public:
  explicit ShardCheckpointer(Rank& rank) : rank_(&rank) {}

  /// As bytes, since LibTorch's pickler lacks some dtypes.
  static std::string save(const Tensors& shards) {
    Tensors bytes;
    for (const at::Tensor& shard : shards) bytes.push_back(flat_copy(shard).view(at::kByte).cpu());
    const std::vector<char> archive = torch::jit::pickle_save(bytes);
    return {archive.begin(), archive.end()};
  }

  /// The bytes of each whole tensor: the ranks' shards, one after the other.
  static Tensors wholes(const std::vector<std::string>& saved) {
    Tensors joined;
    for (const std::string& archive : saved) {
      const c10::IValue pieces = torch::jit::pickle_load(std::vector<char>(archive.begin(), archive.end()));
      joined.resize(pieces.toListRef().size(), at::empty({0}, at::kByte));
      for (std::size_t i = 0; i < joined.size(); ++i)
        joined[i] = at::cat({joined[i], pieces.toListRef()[i].toTensor()});
    }
    return joined;
  }

  void load(const std::vector<std::string>& saved, const Tensors& shards) const {
    const Tensors bytes = wholes(saved);
    for (std::size_t i = 0; i < shards.size(); ++i) {
      if (shards[i].numel() == 0) continue;
      Shape shape = shards[i].sizes().vec();
      shape[0] = -1;
      const at::Tensor whole = bytes[i].view(shards[i].scalar_type()).view(shape);
      const Share share(whole.size(0), rank_->index(), rank_->world());
      shards[i].copy_(whole.slice(0, share.begin, share.end));
    }
  }

 private:
  Rank* rank_;
};

}  // namespace stridecheck::libtorch
