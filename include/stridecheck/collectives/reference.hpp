#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <stridecheck/collectives/buffers.hpp>
#include <stridecheck/collectives/case.hpp>
#include <stridecheck/collectives/inputs.hpp>
#include <stridecheck/collectives/reduction.hpp>
#include <stridecheck/support/error.hpp>
#include <stridecheck/tensor/compare.hpp>
#include <stridecheck/tensor/guarded_tensor.hpp>
#include <utility>
#include <vector>

namespace stridecheck::detail {

inline void reject_mistakes(const CollectiveCase& call) {
  if (call.root >= call.world)
    throw InvalidInput(cat("root ", call.root, " is not one of ", counted(call.world, "rank")));
  if (call.extra_piece) throw InvalidInput(cat(call.world + 1, " pieces for ", counted(call.world, "rank")));
  if (!is_defined_on(call.reduce_op, call.dtype))
    throw InvalidInput(cat(name(call.reduce_op), " of ", name(call.dtype)));
}

struct BufferReference {
  Buffer buffer;
  StorageImage before;
  std::optional<Expected> after;  ///< Of the writable elements. Empty if there are none, or nothing is promised.
};

/// What one device makes of a collective: every rank's inputs, side by side in one process.
class CollectiveReference {
 public:
  CollectiveReference(const CollectiveCase& call, at::Device device) : call_(call), device_(device) {
    for (int rank = 0; rank < call.world; ++rank) {
      std::vector<Buffer> buffers = buffers_of(call, rank);
      std::vector<StorageImage> images = initial_images(call, buffers);
      auto& references = ranks_.emplace_back();
      for (std::size_t i = 0; i < buffers.size(); ++i)
        references.push_back({std::move(buffers[i]), std::move(images[i]), {}});
      offered_.push_back(offered_pieces(rank));
    }
    for (auto& references : ranks_) {
      for (BufferReference& reference : references) {
        if (!reference.buffer.writable.empty()) reference.after = result_for(reference.buffer.slot);
      }
    }
  }

  [[nodiscard]] const std::vector<BufferReference>& of_rank(std::size_t rank) const { return ranks_[rank]; }

  [[nodiscard]] const CollectiveCase& call() const { return call_; }

 private:
  // One flat piece for everyone, or one for each rank.
  [[nodiscard]] std::vector<at::Tensor> offered_pieces(int rank) const {
    std::vector<at::Tensor> pieces;
    for (const auto& [buffer, before, after] : ranks_.back()) {
      const bool is_source = buffer.slot.argument == Argument::input || !buffer.filled.empty();
      if (is_source)
        pieces.push_back(
            elements_of(before, before.bytes()).flatten().slice(0, buffer.filled.begin, buffer.filled.end).to(device_));
    }
    if (signature(call_.operation).input != Form::whole) return pieces;
    std::vector<std::int64_t> sizes;
    for (const Shape& shape : piece_shapes(call_, rank, Argument::input)) sizes.push_back(element_count(shape));
    return pieces.front().split_with_sizes(sizes);
  }

  [[nodiscard]] const at::Tensor& offered(int from, int to) const {
    const auto& pieces = offered_[static_cast<std::size_t>(from)];
    return pieces[pieces.size() == 1 ? 0 : static_cast<std::size_t>(to)];
  }

  [[nodiscard]] std::vector<at::Tensor> offered_to(int rank) const {
    std::vector<at::Tensor> pieces;
    for (int from = 0; from < call_.world; ++from) pieces.push_back(offered(from, rank));
    return pieces;
  }

  [[nodiscard]] std::optional<Expected> result_for(const Slot& slot) const {
    const Signature forms = signature(call_.operation);
    // torch.distributed.reduce promises the result to the root only, and Gloo uses the other tensors as scratch.
    if (call_.operation == Operation::reduce && slot.rank != call_.root) return std::nullopt;
    if (call_.operation == Operation::all_reduce && slot.rank > 0) return ranks_[0][0].after;
    if (forms.reduces) return reduce_on_one_device(offered_to(slot.rank), call_.reduce_op, reduces_exactly(call_));
    const bool same_bits = !has_lazy_view(call_);
    if (forms.output == Form::whole) return Expected{.value = at::cat(offered_to(slot.rank)), .same_bits = same_bits};
    return Expected{.value = offered(forms.output == Form::list ? slot.index : call_.root, slot.rank),
                    .same_bits = same_bits};
  }

  CollectiveCase call_;
  at::Device device_;
  std::vector<std::vector<BufferReference>> ranks_;
  std::vector<std::vector<at::Tensor>> offered_;
};

}  // namespace stridecheck::detail
