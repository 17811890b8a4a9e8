#pragma once

#include <cstddef>
#include <cstdint>
#include <stridecheck/suites/collectives/any_collectives.hpp>
#include <stridecheck/suites/collectives/buffers.hpp>
#include <stridecheck/suites/collectives/inputs.hpp>
#include <stridecheck/tensor/guarded_tensor.hpp>
#include <stridecheck/tensor/observation.hpp>
#include <stridecheck/tensor/rank.hpp>
#include <string>
#include <vector>

namespace stridecheck::detail {

/// One rank's tensors for one call. It makes them, and reports their storages as they end up.
class CallTensors {
 public:
  /// Makes the tensors from their images, unless they are given.
  CallTensors(const CollectiveCase& call, const Rank& rank, std::vector<Allocation> given = {})
      : call_(call), rank_(rank.index()), buffers_(buffers_of(call, rank_)), allocations_(std::move(given)) {
    if (allocations_.empty()) {
      for (const StorageImage& image : initial_images(call, buffers_)) allocations_.emplace_back(image, rank.device());
    }
    for (std::size_t i = 0; i < buffers_.size(); ++i) {
      (buffers_[i].slot.argument == Argument::output ? arguments_.outputs : arguments_.inputs)
          .push_back(allocations_[i].view);
    }
    if (call.in_place) {
      const at::Tensor& whole = allocations_.front().view;
      const at::Tensor piece =
          is_stacked(call) ? whole.select(0, rank_) : whole.narrow(0, rank_ * call.shape[0], call.shape[0]);
      (arguments_.inputs.empty() ? arguments_.inputs : arguments_.outputs).push_back(piece);
    }
    if (call.splits.empty()) return;
    for (int other = 0; other < call.world; ++other) {
      arguments_.input_splits.push_back(piece_shape(call, rank_, other)[0]);
      arguments_.output_splits.push_back(piece_shape(call, other, rank_)[0]);
    }
  }

  [[nodiscard]] CallArguments& arguments() { return arguments_; }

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
  CallArguments arguments_{call_.operation, call_.reduce_op, rank_, call_.root, call_.peer};
};

}  // namespace stridecheck::detail
