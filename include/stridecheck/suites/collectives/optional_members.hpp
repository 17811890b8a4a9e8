#pragma once

#include <stridecheck/suites/collectives/case.hpp>
#include <stridecheck/suites/collectives/concepts.hpp>
#include <stridecheck/suites/collectives/spec.hpp>
#include <stridecheck/tensor/near_misses.hpp>
#include <stridecheck/tensor/subject.hpp>
#include <vector>

namespace stridecheck::detail {

/// The members that the collectives suite looks for in `S`.
template <class S>
std::vector<OptionalMember> collectives_members() {
  constexpr const char* send_form = "send(at::Tensor& tensor, int to), beside recv(at::Tensor& tensor, int from)";
  return {
      {"broadcast", HasBroadcast<S>, "broadcast(at::Tensor& tensor, int root)"},
      {"all_reduce", HasAllReduce<S>, "all_reduce(at::Tensor& tensor, stridecheck::ReduceOp op)"},
      {"reduce", HasReduce<S>, "reduce(at::Tensor& tensor, int root, stridecheck::ReduceOp op)"},
      {"all_gather", HasAllGather<S>, "all_gather(std::vector<at::Tensor>& outputs, at::Tensor& input)"},
      {"all_gather_into_tensor", HasAllGatherIntoTensor<S>,
       "all_gather_into_tensor(at::Tensor& output, at::Tensor& input)"},
      {"reduce_scatter", HasReduceScatter<S>,
       "reduce_scatter(at::Tensor& output, std::vector<at::Tensor>& inputs, stridecheck::ReduceOp op)"},
      {"reduce_scatter_tensor", HasReduceScatterTensor<S>,
       "reduce_scatter_tensor(at::Tensor& output, at::Tensor& input, stridecheck::ReduceOp op)"},
      {"all_to_all", HasAllToAll<S>, "all_to_all(std::vector<at::Tensor>& outputs, std::vector<at::Tensor>& inputs)"},
      {"all_to_all_single", HasAllToAllSingle<S>,
       "all_to_all_single(at::Tensor& output, at::Tensor& input, std::vector<int64_t>& output_splits, "
       "std::vector<int64_t>& input_splits)"},
      {"gather", HasGather<S>, "gather(at::Tensor& input, std::vector<at::Tensor>& outputs, int root)"},
      {"scatter", HasScatter<S>, "scatter(at::Tensor& output, std::vector<at::Tensor>& inputs, int root)"},
      {"send", HasSend<S>, send_form},
      {"recv", HasSend<S>, send_form},
      {"all_reduce_coalesced", HasAllReduceCoalesced<S> && HasAllReduce<S>,
       "all_reduce_coalesced(std::vector<at::Tensor>& tensors, stridecheck::ReduceOp op), beside all_reduce"},
      {"all_gather_into_tensor_coalesced", HasAllGatherCoalesced<S> && HasAllGatherIntoTensor<S>,
       "all_gather_into_tensor_coalesced(std::vector<at::Tensor>& outputs, std::vector<at::Tensor>& inputs), beside "
       "all_gather_into_tensor"},
      {"reduce_scatter_tensor_coalesced", HasReduceScatterCoalesced<S> && HasReduceScatterTensor<S>,
       "reduce_scatter_tensor_coalesced(std::vector<at::Tensor>& outputs, std::vector<at::Tensor>& inputs, "
       "stridecheck::ReduceOp op), beside reduce_scatter_tensor"},
      {"start", StartsCalls<S>, "std::function<void()> start(const std::function<void()>& call)"},
      {"spec", requires { CollectiveSpec(S::spec()); }, "static stridecheck::CollectiveSpec spec()"}
      // namespace stridecheck::detail
      ,
      {"use_settings", requires(S& subject, const CallSettings& settings) { subject.use_settings(settings); },
       "use_settings(const stridecheck::CallSettings& settings)"},
      {"contract", HasContract<S, CollectiveCase>,
       "static stridecheck::Contract<stridecheck::CollectiveCase> contract(stridecheck::Device)"},
      make_group_member<S>()};
}

}  // namespace stridecheck::detail
