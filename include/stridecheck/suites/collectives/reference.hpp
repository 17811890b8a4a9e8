#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <stridecheck/judge/elements.hpp>
#include <stridecheck/suites/collectives/buffers.hpp>
#include <stridecheck/suites/collectives/case.hpp>
#include <stridecheck/suites/collectives/inputs.hpp>
#include <stridecheck/suites/collectives/reduction_bound.hpp>
#include <stridecheck/support/error.hpp>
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

/// Reduces `terms`, which has one row for each rank, in plain PyTorch on one device. A floating result is computed in
/// float64, and is converted to the terms' dtype if `rounds` is set. The result has no bound.
using Reducer = std::function<RightValues(const HostTensor& terms, ReduceOp op, bool rounds)>;

struct BufferReference {
  Buffer buffer;
  StorageImage before;
  std::optional<RightValues> after;  ///< Of the writable elements. Empty if there are none, or nothing is promised.
};

/// What one device makes of a collective: every rank's inputs, side by side in one process.
class CollectiveReference {
 public:
  CollectiveReference(const CollectiveCase& call, const Reducer& reduce) : call_(call) {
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
        if (!reference.buffer.writable.empty()) reference.after = result_for(reference.buffer.slot, reduce);
      }
    }
  }

  [[nodiscard]] const std::vector<BufferReference>& of_rank(std::size_t rank) const { return ranks_[rank]; }

  [[nodiscard]] const CollectiveCase& call() const { return call_; }

 private:
  /// The inputs of the rank that was just added: one flat piece for everyone, or one for each rank.
  [[nodiscard]] std::vector<HostTensor> offered_pieces(int rank) const {
    std::vector<HostTensor> pieces;
    for (const auto& [buffer, before, after] : ranks_.back()) {
      const bool is_source = buffer.slot.argument == Argument::input || !buffer.filled.empty();
      const IndexRange filled = buffer.filled;
      if (is_source)
        pieces.push_back(elements_of(before, before.bytes()).part(filled.begin, {filled.end - filled.begin}));
    }
    if (signature(call_.operation).input != Form::whole) return pieces;
    std::vector<HostTensor> parts;
    std::int64_t first = 0;
    for (const Shape& shape : piece_shapes(call_, rank, Argument::input)) {
      parts.push_back(pieces.front().part(first, {element_count(shape)}));
      first += element_count(shape);
    }
    return parts;
  }

  [[nodiscard]] const HostTensor& offered(int from, int to) const {
    const auto& pieces = offered_[static_cast<std::size_t>(from)];
    return pieces[pieces.size() == 1 ? 0 : static_cast<std::size_t>(to)];
  }

  /// What every rank offers this one, end to end.
  [[nodiscard]] HostTensor offered_to(int rank) const {
    std::vector<HostTensor> pieces;
    std::int64_t count = 0;
    for (int from = 0; from < call_.world; ++from) count += pieces.emplace_back(offered(from, rank)).elements();
    return end_to_end(pieces, {count});
  }

  [[nodiscard]] RightValues reduced_for(int rank, const Reducer& reduce) const {
    const HostTensor flat = offered_to(rank);
    const HostTensor terms = flat.part(0, {call_.world, flat.elements() / call_.world});
    const HostTensor bound = reduction_bound(terms, call_.reduce_op, reduces_exactly(call_));
    RightValues right = reduce(terms, call_.reduce_op, /*rounds=*/!bound.defined());
    right.bound = bound;
    return right;
  }

  [[nodiscard]] std::optional<RightValues> result_for(const Slot& slot, const Reducer& reduce) const {
    const Signature forms = signature(call_.operation);
    // torch.distributed.reduce promises the result to the root only, and Gloo uses the other tensors as scratch.
    if (call_.operation == Operation::reduce && slot.rank != call_.root) return std::nullopt;
    if (call_.operation == Operation::all_reduce && slot.rank > 0) return ranks_[0][0].after;
    if (forms.reduces) return reduced_for(slot.rank, reduce);
    const int sender = forms.output == Form::list ? slot.index : call_.root;
    return RightValues{.value = forms.output == Form::whole ? offered_to(slot.rank) : offered(sender, slot.rank),
                       .same_bits = !has_lazy_view(call_)};
  }

  CollectiveCase call_;
  std::vector<std::vector<BufferReference>> ranks_;
  std::vector<std::vector<HostTensor>> offered_;
};

/// One for each call of the case. Throws `InvalidInput` for a mistake of the caller's.
inline std::vector<CollectiveReference> references_of(const CollectiveCase& own, const Reducer& reduce) {
  reject_mistakes(own);
  std::vector<CollectiveReference> references;
  for (const CollectiveCase& call : calls_of(own)) references.emplace_back(call, reduce);
  return references;
}

}  // namespace stridecheck::detail
