#pragma once

#include <cstdint>
#include <stridecheck/tensor/group_recorder.hpp>
#include <stridecheck/tensor/libtorch.hpp>
#include <utility>
#include <vector>

namespace stridecheck::detail {

/// What any recording backend has, whatever it is made from.
class HasRecorder {
 public:
  HasRecorder() = default;
  HasRecorder(const HasRecorder&) = delete;
  HasRecorder& operator=(const HasRecorder&) = delete;
  virtual ~HasRecorder() = default;

  virtual RecorderOfGroup& recorder() = 0;
};

/// Tells the group's recorder, if it has one, which ranks of the world are in it.
inline void name_members(const Group& group, std::vector<int> members) {
  if (auto* recording = dynamic_cast<HasRecorder*>(group.get())) recording->recorder().set_members(std::move(members));
}

/// The backend `Base`, which also records each collective. It derives from `Base`, so a cast to that still works.
template <class Base>
class Recording final : public Base, public HasRecorder {
 public:
  using Base::Base;
  using Tensors = std::vector<at::Tensor>;
  using WorkPtr = c10::intrusive_ptr<c10d::Work>;

  RecorderOfGroup& recorder() override { return recorder_; }

  WorkPtr broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override {
    const auto call = recorder_.enter("broadcast", tensors);
    return Base::broadcast(tensors, options);
  }

  WorkPtr allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    const auto call = recorder_.enter("all_reduce", tensors);
    return Base::allreduce(tensors, options);
  }

  WorkPtr allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    const auto call = recorder_.enter("sparse_all_reduce", tensors);
    return Base::allreduce_sparse(tensors, options);
  }

  WorkPtr allreduce_coalesced(Tensors& tensors, const c10d::AllreduceCoalescedOptions& options) override {
    const auto call = recorder_.enter("all_reduce_coalesced", tensors);
    return Base::allreduce_coalesced(tensors, options);
  }

  WorkPtr reduce(Tensors& tensors, const c10d::ReduceOptions& options) override {
    const auto call = recorder_.enter("reduce", tensors);
    return Base::reduce(tensors, options);
  }

  WorkPtr allgather(std::vector<Tensors>& outputs, Tensors& inputs, const c10d::AllgatherOptions& options) override {
    const auto call = recorder_.enter("all_gather", inputs);
    return Base::allgather(outputs, inputs, options);
  }

  WorkPtr _allgather_base(at::Tensor& output, at::Tensor& input, const c10d::AllgatherOptions& options) override {
    const auto call = recorder_.enter("all_gather_into_tensor", input);
    return Base::_allgather_base(output, input, options);
  }

  WorkPtr allgather_coalesced(std::vector<Tensors>& outputs, Tensors& inputs,
                              const c10d::AllgatherOptions& options) override {
    const auto call = recorder_.enter("all_gather_coalesced", inputs);
    return Base::allgather_coalesced(outputs, inputs, options);
  }

  WorkPtr allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                          const c10d::AllgatherOptions& options) override {
    const auto call = recorder_.enter("all_gather_into_tensor_coalesced", inputs);
    return Base::allgather_into_tensor_coalesced(outputs, inputs, options);
  }

  WorkPtr gather(std::vector<Tensors>& outputs, Tensors& inputs, const c10d::GatherOptions& options) override {
    const auto call = recorder_.enter("gather", inputs);
    return Base::gather(outputs, inputs, options);
  }

  WorkPtr scatter(Tensors& outputs, std::vector<Tensors>& inputs, const c10d::ScatterOptions& options) override {
    const auto call = recorder_.enter("scatter", outputs);
    return Base::scatter(outputs, inputs, options);
  }

  WorkPtr reduce_scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                         const c10d::ReduceScatterOptions& options) override {
    const auto call = recorder_.enter("reduce_scatter", outputs);
    return Base::reduce_scatter(outputs, inputs, options);
  }

  WorkPtr _reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                               const c10d::ReduceScatterOptions& options) override {
    const auto call = recorder_.enter("reduce_scatter_tensor", input);
    return Base::_reduce_scatter_base(output, input, options);
  }

  WorkPtr reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                          const c10d::ReduceScatterOptions& options) override {
    const auto call = recorder_.enter("reduce_scatter_tensor_coalesced", inputs);
    return Base::reduce_scatter_tensor_coalesced(outputs, inputs, options);
  }

  WorkPtr alltoall_base(at::Tensor& output, at::Tensor& input, std::vector<std::int64_t>& output_splits,
                        std::vector<std::int64_t>& input_splits, const c10d::AllToAllOptions& options) override {
    const auto call = recorder_.enter("all_to_all_single", input);
    return Base::alltoall_base(output, input, output_splits, input_splits, options);
  }

  WorkPtr alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& options) override {
    const auto call = recorder_.enter("all_to_all", inputs);
    return Base::alltoall(outputs, inputs, options);
  }

  WorkPtr barrier(const c10d::BarrierOptions& options) override {
    const auto call = recorder_.enter("barrier", {});
    return Base::barrier(options);
  }

  WorkPtr send(Tensors& tensors, int to, int tag) override {
    const auto call = recorder_.enter_send(tensors, to);
    return Base::send(tensors, to, tag);
  }

  WorkPtr recv(Tensors& tensors, int from, int tag) override {
    const auto call = recorder_.enter_recv(tensors, from);
    return Base::recv(tensors, from, tag);
  }

  WorkPtr recvAnysource(Tensors& tensors, int tag) override {
    const auto call = recorder_.enter_recv_from_any();
    return Base::recvAnysource(tensors, tag);
  }

#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 16
  // These are newer names of operations above.
  WorkPtr all_gather_single(at::Tensor& output, at::Tensor& input, const c10d::AllgatherOptions& options) override {
    const auto call = recorder_.enter("all_gather_into_tensor", input);
    return Base::all_gather_single(output, input, options);
  }

  WorkPtr all_gather_single_coalesced(Tensors& outputs, Tensors& inputs,
                                      const c10d::AllgatherOptions& options) override {
    const auto call = recorder_.enter("all_gather_into_tensor_coalesced", inputs);
    return Base::all_gather_single_coalesced(outputs, inputs, options);
  }

  WorkPtr reduce_scatter_single(at::Tensor& output, at::Tensor& input,
                                const c10d::ReduceScatterOptions& options) override {
    const auto call = recorder_.enter("reduce_scatter_tensor", input);
    return Base::reduce_scatter_single(output, input, options);
  }

  WorkPtr reduce_scatter_single_coalesced(Tensors& outputs, Tensors& inputs,
                                          const c10d::ReduceScatterOptions& options) override {
    const auto call = recorder_.enter("reduce_scatter_tensor_coalesced", inputs);
    return Base::reduce_scatter_single_coalesced(outputs, inputs, options);
  }

  WorkPtr all_to_all_single(at::Tensor& output, at::Tensor& input, std::vector<std::int64_t>& output_splits,
                            std::vector<std::int64_t>& input_splits, const c10d::AllToAllOptions& options) override {
    const auto call = recorder_.enter("all_to_all_single", input);
    return Base::all_to_all_single(output, input, output_splits, input_splits, options);
  }
#endif

 private:
  RecorderOfGroup recorder_{Base::getRank(), Base::getSize()};
};

}  // namespace stridecheck::detail
