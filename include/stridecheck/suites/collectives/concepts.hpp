#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <functional>
#include <stridecheck/suites/collectives/operation.hpp>
#include <stridecheck/tensor/libtorch.hpp>
#include <stridecheck/tensor/reduce_op.hpp>
#include <vector>

// Which operations a subject has. Arguments come in the order of torch.distributed's.
namespace stridecheck::detail {

using Tensors = std::vector<at::Tensor>;
using Splits = std::vector<std::int64_t>;

template <class S>
concept HasBroadcast = requires(S& subject, at::Tensor& tensor) { subject.broadcast(tensor, 0); };

template <class S>
concept HasAllReduce = requires(S& subject, at::Tensor& tensor, ReduceOp op) { subject.all_reduce(tensor, op); };

template <class S>
concept HasReduce = requires(S& subject, at::Tensor& tensor, ReduceOp op) { subject.reduce(tensor, 0, op); };

template <class S>
concept HasAllGather = requires(S& subject, at::Tensor& tensor, Tensors& list) { subject.all_gather(list, tensor); };

template <class S>
concept HasAllGatherIntoTensor =
    requires(S& subject, at::Tensor& tensor) { subject.all_gather_into_tensor(tensor, tensor); };

template <class S>
concept HasReduceScatter =
    requires(S& subject, at::Tensor& tensor, Tensors& list, ReduceOp op) { subject.reduce_scatter(tensor, list, op); };

template <class S>
concept HasReduceScatterTensor =
    requires(S& subject, at::Tensor& tensor, ReduceOp op) { subject.reduce_scatter_tensor(tensor, tensor, op); };

template <class S>
concept HasAllToAll = requires(S& subject, Tensors& list) { subject.all_to_all(list, list); };

template <class S>
concept HasAllToAllSingle = requires(S& subject, at::Tensor& tensor, Splits& splits) {
  subject.all_to_all_single(tensor, tensor, splits, splits);
};

template <class S>
concept HasGather = requires(S& subject, at::Tensor& tensor, Tensors& list) { subject.gather(tensor, list, 0); };

template <class S>
concept HasScatter = requires(S& subject, at::Tensor& tensor, Tensors& list) { subject.scatter(tensor, list, 0); };

template <class S>
concept HasSend = requires(S& subject, at::Tensor& tensor) {
  subject.send(tensor, 0);
  subject.recv(tensor, 0);
};

template <class S>
concept HasAllReduceCoalesced =
    requires(S& subject, Tensors& list, ReduceOp op) { subject.all_reduce_coalesced(list, op); };

template <class S>
concept HasAllGatherCoalesced =
    requires(S& subject, Tensors& list) { subject.all_gather_into_tensor_coalesced(list, list); };

template <class S>
concept HasReduceScatterCoalesced =
    requires(S& subject, Tensors& list, ReduceOp op) { subject.reduce_scatter_tensor_coalesced(list, list, op); };

template <class S>
concept StartsCalls = requires(S& subject, const std::function<void()>& call) {
  { subject.start(call) } -> std::convertible_to<std::function<void()>>;
};

/// In the order of `Operation`.
template <class S>
inline constexpr std::array<bool, operation_names.size()> operations_of{HasBroadcast<S>,
                                                                        HasAllReduce<S>,
                                                                        HasReduce<S>,
                                                                        HasAllGather<S>,
                                                                        HasAllGatherIntoTensor<S>,
                                                                        HasReduceScatter<S>,
                                                                        HasReduceScatterTensor<S>,
                                                                        HasAllToAll<S>,
                                                                        HasAllToAllSingle<S>,
                                                                        HasGather<S>,
                                                                        HasScatter<S>,
                                                                        HasSend<S>};

template <class S>
concept HasCollectives = operations_of<S> != decltype(operations_of<S>){};

}  // namespace stridecheck::detail
