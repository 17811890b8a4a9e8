#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <stridecheck/tensor/libtorch.hpp>
#include <stridecheck/tensor/reduce_op.hpp>
#include <utility>
#include <vector>

namespace stridecheck {

/// Passes each call straight to a `c10d::Backend`, and waits for it.
class C10dCollectives {
 public:
  using Tensors = std::vector<at::Tensor>;

  explicit C10dCollectives(Group group) : group_(std::move(group)) {}

  void broadcast(const at::Tensor& tensor, int root) const {
    Tensors tensors{tensor};
    finish(group_->broadcast(tensors, rooted<c10d::BroadcastOptions>(root)));
  }

  void all_reduce(const at::Tensor& tensor, ReduceOp op) const {
    Tensors tensors{tensor};
    finish(group_->allreduce(tensors, reducing<c10d::AllreduceOptions>(op)));
  }

  void reduce(const at::Tensor& tensor, int root, ReduceOp op) const {
    Tensors tensors{tensor};
    auto options = rooted<c10d::ReduceOptions>(root);
    options.reduceOp = op;
    finish(group_->reduce(tensors, options));
  }

  void all_gather(const Tensors& outputs, const at::Tensor& input) const {
    std::vector<Tensors> lists{outputs};
    Tensors inputs{input};
    finish(group_->allgather(lists, inputs));
  }

  void all_gather_into_tensor(at::Tensor output, at::Tensor input) const {
    finish(group_->_allgather_base(output, input));
  }

  void reduce_scatter(const at::Tensor& output, const Tensors& inputs, ReduceOp op) const {
    Tensors outputs{output};
    std::vector<Tensors> lists{inputs};
    finish(group_->reduce_scatter(outputs, lists, reducing<c10d::ReduceScatterOptions>(op)));
  }

  void reduce_scatter_tensor(at::Tensor output, at::Tensor input, ReduceOp op) const {
    finish(group_->_reduce_scatter_base(output, input, reducing<c10d::ReduceScatterOptions>(op)));
  }

  void all_to_all(Tensors outputs, Tensors inputs) const { finish(group_->alltoall(outputs, inputs)); }

  /// Empty splits mean equal pieces.
  void all_to_all_single(at::Tensor output, at::Tensor input, std::vector<std::int64_t> output_splits = {},
                         std::vector<std::int64_t> input_splits = {}) const {
    finish(group_->alltoall_base(output, input, output_splits, input_splits));
  }

  /// `outputs` is empty except on the root.
  void gather(const at::Tensor& input, const Tensors& outputs, int root) const {
    Tensors inputs{input};
    std::vector<Tensors> lists = unless_empty(outputs);
    finish(group_->gather(lists, inputs, rooted<c10d::GatherOptions>(root)));
  }

  /// `inputs` is empty except on the root.
  void scatter(const at::Tensor& output, const Tensors& inputs, int root) const {
    Tensors outputs{output};
    std::vector<Tensors> lists = unless_empty(inputs);
    finish(group_->scatter(outputs, lists, rooted<c10d::ScatterOptions>(root)));
  }

  void send(const at::Tensor& tensor, int to) const {
    Tensors tensors{tensor};
    finish(group_->send(tensors, to, /*tag=*/0));
  }

  void recv(const at::Tensor& tensor, int from) const {
    Tensors tensors{tensor};
    finish(group_->recv(tensors, from, /*tag=*/0));
  }

 protected:
  // A class that overrides a call above may rely on its having finished, so these are for the asking.

  /// Makes `call` without waiting, and returns what waits for it.
  std::function<void()> start(const std::function<void()>& call) {
    const auto works = std::make_shared<Works>();
    started_ = works;
    try {
      call();
    } catch (...) {
      started_.reset();
      throw;
    }
    started_.reset();
    return [works] {
      for (const auto& work : *works) work->wait();
    };
  }

  void all_reduce_coalesced(Tensors tensors, ReduceOp op) const {
    finish(group_->allreduce_coalesced(tensors, reducing<c10d::AllreduceCoalescedOptions>(op)));
  }

  void all_gather_into_tensor_coalesced(Tensors outputs, Tensors inputs) const {
    finish(group_->allgather_into_tensor_coalesced(outputs, inputs));
  }

  void reduce_scatter_tensor_coalesced(Tensors outputs, Tensors inputs, ReduceOp op) const {
    finish(group_->reduce_scatter_tensor_coalesced(outputs, inputs, reducing<c10d::ReduceScatterOptions>(op)));
  }

 private:
  using Works = std::vector<c10::intrusive_ptr<c10d::Work>>;

  void finish(const c10::intrusive_ptr<c10d::Work>& work) const {
    if (started_) return started_->push_back(work);
    work->wait();
  }

  template <class Options>
  static Options rooted(int root) {
    Options options;
    options.rootRank = root;
    return options;
  }

  template <class Options>
  static Options reducing(ReduceOp op) {
    Options options;
    options.reduceOp = op;
    return options;
  }

  static std::vector<Tensors> unless_empty(const Tensors& list) {
    return list.empty() ? std::vector<Tensors>{} : std::vector<Tensors>{list};
  }

  Group group_;
  std::shared_ptr<Works> started_;
};

}  // namespace stridecheck
