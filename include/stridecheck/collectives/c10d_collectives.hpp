#pragma once

#include <cstdint>
#include <stridecheck/collectives/reduce_op.hpp>
#include <stridecheck/tensor/libtorch.hpp>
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
    group_->broadcast(tensors, rooted<c10d::BroadcastOptions>(root))->wait();
  }

  void all_reduce(const at::Tensor& tensor, ReduceOp op) const {
    Tensors tensors{tensor};
    group_->allreduce(tensors, reducing<c10d::AllreduceOptions>(op))->wait();
  }

  void reduce(const at::Tensor& tensor, int root, ReduceOp op) const {
    Tensors tensors{tensor};
    auto options = rooted<c10d::ReduceOptions>(root);
    options.reduceOp = op;
    group_->reduce(tensors, options)->wait();
  }

  void all_gather(const Tensors& outputs, const at::Tensor& input) const {
    std::vector<Tensors> lists{outputs};
    Tensors inputs{input};
    group_->allgather(lists, inputs)->wait();
  }

  void all_gather_into_tensor(at::Tensor output, at::Tensor input) const {
    group_->_allgather_base(output, input)->wait();
  }

  void reduce_scatter(const at::Tensor& output, const Tensors& inputs, ReduceOp op) const {
    Tensors outputs{output};
    std::vector<Tensors> lists{inputs};
    group_->reduce_scatter(outputs, lists, reducing<c10d::ReduceScatterOptions>(op))->wait();
  }

  void reduce_scatter_tensor(at::Tensor output, at::Tensor input, ReduceOp op) const {
    group_->_reduce_scatter_base(output, input, reducing<c10d::ReduceScatterOptions>(op))->wait();
  }

  void all_to_all(Tensors outputs, Tensors inputs) const { group_->alltoall(outputs, inputs)->wait(); }

  /// Empty splits mean equal pieces.
  void all_to_all_single(at::Tensor output, at::Tensor input, std::vector<std::int64_t> output_splits = {},
                         std::vector<std::int64_t> input_splits = {}) const {
    group_->alltoall_base(output, input, output_splits, input_splits)->wait();
  }

  /// `outputs` is empty except on the root.
  void gather(const at::Tensor& input, const Tensors& outputs, int root) const {
    Tensors inputs{input};
    std::vector<Tensors> lists = unless_empty(outputs);
    group_->gather(lists, inputs, rooted<c10d::GatherOptions>(root))->wait();
  }

  /// `inputs` is empty except on the root.
  void scatter(const at::Tensor& output, const Tensors& inputs, int root) const {
    Tensors outputs{output};
    std::vector<Tensors> lists = unless_empty(inputs);
    group_->scatter(outputs, lists, rooted<c10d::ScatterOptions>(root))->wait();
  }

  void send(const at::Tensor& tensor, int to) const {
    Tensors tensors{tensor};
    group_->send(tensors, to, /*tag=*/0)->wait();
  }

  void recv(const at::Tensor& tensor, int from) const {
    Tensors tensors{tensor};
    group_->recv(tensors, from, /*tag=*/0)->wait();
  }

 private:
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
};

}  // namespace stridecheck
