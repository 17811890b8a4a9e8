#pragma once

#include <cstddef>
#include <cstdint>
#include <stridecheck/collectives/buffers.hpp>
#include <stridecheck/collectives/concepts.hpp>
#include <stridecheck/collectives/inputs.hpp>
#include <stridecheck/tensor/guarded_tensor.hpp>
#include <stridecheck/tensor/observation.hpp>
#include <stridecheck/tensor/rank.hpp>
#include <string>
#include <vector>

namespace stridecheck::detail {

/// One rank's side of a case: it makes the tensors, calls the subject, and reports the storages as they end up.
class CollectiveCall {
 public:
  /// Makes the tensors from their images, unless they are given.
  CollectiveCall(const CollectiveCase& call, const Rank& rank, std::vector<Allocation> given = {})
      : call_(call), rank_(rank.index()), buffers_(buffers_of(call, rank_)), allocations_(std::move(given)) {
    if (allocations_.empty()) {
      for (const StorageImage& image : initial_images(call, buffers_)) allocations_.emplace_back(image, rank.device());
    }
    for (std::size_t i = 0; i < buffers_.size(); ++i) {
      (buffers_[i].slot.argument == Argument::output ? outputs_ : inputs_).push_back(allocations_[i].view);
    }
    if (call.in_place) {
      const at::Tensor& whole = allocations_.front().view;
      const at::Tensor piece =
          is_stacked(call) ? whole.select(0, rank_) : whole.narrow(0, rank_ * call.shape[0], call.shape[0]);
      (inputs_.empty() ? inputs_ : outputs_).push_back(piece);
    }
    if (call.splits.empty()) return;
    for (int other = 0; other < call.world; ++other) {
      input_splits_.push_back(piece_shape(call, rank_, other)[0]);
      output_splits_.push_back(piece_shape(call, other, rank_)[0]);
    }
  }

  template <class S>
  void invoke(S& subject) {  // NOLINT(readability-function-cognitive-complexity): a table, one row per operation
    using enum Operation;
    const Operation operation = call_.operation;
    const ReduceOp op = call_.reduce_op;
    const int root = call_.root;
    // clang-format off
    if constexpr (HasBroadcast<S>) if (operation == broadcast) subject.broadcast(inputs_[0], root);
    if constexpr (HasAllReduce<S>) if (operation == all_reduce) subject.all_reduce(inputs_[0], op);
    if constexpr (HasReduce<S>) if (operation == reduce) subject.reduce(inputs_[0], root, op);
    if constexpr (HasAllGather<S>) if (operation == all_gather) subject.all_gather(outputs_, inputs_[0]);
    if constexpr (HasAllGatherIntoTensor<S>) if (operation == all_gather_into_tensor)
      subject.all_gather_into_tensor(outputs_[0], inputs_[0]);
    if constexpr (HasReduceScatter<S>) if (operation == reduce_scatter)
      subject.reduce_scatter(outputs_[0], inputs_, op);
    if constexpr (HasReduceScatterTensor<S>) if (operation == reduce_scatter_tensor)
      subject.reduce_scatter_tensor(outputs_[0], inputs_[0], op);
    if constexpr (HasAllToAll<S>) if (operation == all_to_all) subject.all_to_all(outputs_, inputs_);
    if constexpr (HasAllToAllSingle<S>) if (operation == all_to_all_single)
      subject.all_to_all_single(outputs_[0], inputs_[0], output_splits_, input_splits_);
    if constexpr (HasGather<S>) if (operation == gather) subject.gather(inputs_[0], outputs_, root);
    if constexpr (HasScatter<S>) if (operation == scatter) subject.scatter(outputs_[0], inputs_, root);
    if constexpr (HasSend<S>) if (operation == send && rank_ == root) subject.send(inputs_[0], call_.peer);
    if constexpr (HasSend<S>) if (operation == send && rank_ == call_.peer) subject.recv(inputs_[0], root);
    // clang-format on
  }

  [[nodiscard]] const Tensors& inputs() const { return inputs_; }
  [[nodiscard]] const Tensors& outputs() const { return outputs_; }

  [[nodiscard]] Tensors storages() const {
    Tensors storages;
    for (const Allocation& allocation : allocations_) storages.push_back(allocation.bytes);
    return storages;
  }

  /// The original storages, whatever the subject has bound its arguments to: other views of them see only that.
  void observe(const std::string& label, Observation& observation) const {
    for (std::size_t i = 0; i < buffers_.size(); ++i) {
      const std::string argument = label + argument_text(call_, buffers_[i].slot);
      const at::Tensor& view = allocations_[i].view;
      const Layout& layout = buffers_[i].layout;
      observation.tensors.emplace(argument, allocations_[i].bytes);
      if (view.sizes() != layout.shape || view.strides() != layout.strides || view.storage_offset() != layout.offset) {
        observation.notes[argument] = cat("the call changed it to shape ", view.sizes(), " strides ", view.strides(),
                                          " offset ", view.storage_offset());
      }
    }
  }

 private:
  const CollectiveCase& call_;
  int rank_;
  std::vector<Buffer> buffers_;
  std::vector<Allocation> allocations_;
  Tensors inputs_;  // Also the one tensor of an in-place operation.
  Tensors outputs_;
  Splits input_splits_;
  Splits output_splits_;
};

}  // namespace stridecheck::detail
