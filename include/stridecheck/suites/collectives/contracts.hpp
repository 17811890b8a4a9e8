#pragma once

#include <algorithm>
#include <initializer_list>
#include <stridecheck/layout/memory_format.hpp>
#include <stridecheck/search/contract.hpp>
#include <stridecheck/suites/collectives/case.hpp>
#include <stridecheck/support/device.hpp>

// What Gloo and NCCL reject on purpose. Sources are in PyTorch's torch/csrc/distributed/c10d unless they say otherwise.
namespace stridecheck::detail {

using CollectiveContract = Contract<CollectiveCase>;

inline bool is_one_of(const CollectiveCase& call, std::initializer_list<Operation> operations) {
  return contains(operations, call.operation);
}

template <class Test>
bool any_layout(const CollectiveCase& call, std::initializer_list<Argument> arguments, Test test) {
  return std::ranges::any_of(
      call.layouts, [&](const auto& entry) { return contains(arguments, entry.first.argument) && test(entry.second); });
}

inline constexpr std::initializer_list<Argument> every_argument{Argument::tensor, Argument::input, Argument::output};

/// The negation of c10d's own test, which lets channels-last through.
inline bool fails_contiguity_check(const Layout& layout) { return !is_contiguous_in_suggested_format(layout); }

/// What differs between the releases of a backend, or between GPUs.
struct BackendVersion {
  bool has_all_to_all = true;  ///< Of lists, on Gloo.
  bool has_float8 = true;      ///< On NCCL.
  bool is_nccl2 = false;       ///< NCCL is behind `c10d::nccl2::ProcessGroupNCCL`, as in PyTorch 2.16.
};

/// The operations, dtypes and reductions that Gloo lacks.
inline CollectiveContract gloo_gaps(BackendVersion backend) {
  using enum Operation;
  using Case = CollectiveCase;
  return {
      {"Gloo has no int16 or float8", "GENERATE_ALL_TYPES in ProcessGroupGlooDetail.hpp", "Invalid scalar type",
       [](const Case& c) { return (c.dtype == Dtype::int16 || is_float8(c.dtype)) && c.operation != send; }},
      {"Gloo takes complex values only to broadcast, reduce or send",
       "GENERATE_ALL_TYPES in ProcessGroupGlooDetail.hpp", "Invalid scalar type",
       [](const Case& c) {
         return is_complex(c.dtype) && !signature(c.operation).reduces && !is_one_of(c, {broadcast, send});
       }},
      {"Gloo has no premul_sum", "toFunction in ProcessGroupGlooDetail.hpp", "Cannot use ReduceOp.PREMUL_SUM with Gloo",
       [](const Case& c) { return c.reduce_op.kind == ReduceOp::premul_sum; }},
      {"Gloo has no integer average", "torch.distributed.ReduceOp: AVG is for NCCL",
       "can't be cast to the desired output type",
       [](const Case& c) { return c.reduce_op.kind == ReduceOp::avg && !is_floating(c.dtype); }},
      {"this Gloo has no all_to_all of lists", "Backend::alltoall in Backend.hpp", "does not support alltoall",
       [backend](const Case& c) { return !backend.has_all_to_all && c.operation == all_to_all; }},
  };
}

inline Exclusion<CollectiveCase> conjugate_views_are_not_real() {
  return {"a conjugate view cannot be viewed as real", "view_as_real in ATen/native/ComplexHelper.h",
          "unresolved conjugated tensors", [](const CollectiveCase& c) {
            return (signature(c.operation).reduces || c.operation == Operation::broadcast) &&
                   any_layout(c, {Argument::tensor, Argument::output},
                              [](const Layout& layout) { return layout.conjugate; });
          }};
}

inline CollectiveContract gloo_contract(BackendVersion backend) {
  using enum Operation;
  using Case = CollectiveCase;
  const auto has_uneven_list = [](const Case& c) {
    return !c.splits.empty() && is_one_of(c, {all_gather, all_to_all});
  };
  CollectiveContract contract = gloo_gaps(backend);
  contract.insert(
      contract.end(),
      {
          conjugate_views_are_not_real(),
          {"Gloo sends and receives only contiguous tensors", "checkSingleTensor in ProcessGroupGloo.cpp",
           "has to be contiguous",
           [](const Case& c) {
             return c.operation == send &&
                    any_layout(c, every_argument, [](const Layout& layout) { return !layout.is_contiguous(); });
           }},
          {"Gloo's all_to_all_single needs a contiguous input", "alltoall_base in ProcessGroupGloo.cpp",
           "Tensors must be contiguous",
           [](const Case& c) {
             return c.operation == all_to_all_single && any_layout(c, {Argument::input}, fails_contiguity_check);
           }},
          {"Gloo's lists hold tensors of one size", "allgather and alltoall in ProcessGroupGloo.cpp",
           "invalid tensor size", has_uneven_list},
          {"Gloo's lists hold tensors of one size", "alltoall in ProcessGroupGloo.cpp", "must have the same size",
           has_uneven_list},
      });
  return contract;
}

/// The dtypes and reductions that NCCL lacks.
inline CollectiveContract nccl_gaps(BackendVersion backend) {
  using enum Operation;
  using Case = CollectiveCase;
  const auto lacks_dtype = [](const Case& c) { return c.dtype == Dtype::int16; };
  const auto lacks_complex = [](const Case& c) {
    const bool is_coalesced = c.sequence.mode == Sequence::Mode::coalesced;
    return is_complex(c.dtype) && (is_coalesced || !is_one_of(c, {broadcast, all_reduce, reduce}));
  };
  CollectiveContract contract{
      {"NCCL has no int16", "getNcclDataType in NCCLUtils.cpp", "not supported for NCCL process group", lacks_dtype},
      {"NCCL has no int16", "to_nccl_data_type in torch/csrc/cuda/nccl.cpp", "Unconvertible NCCL type ", lacks_dtype},
      {"NCCL takes complex values only in a single broadcast, all_reduce or reduce", "getNcclDataType in NCCLUtils.cpp",
       "not supported for NCCL process group", lacks_complex},
      {"NCCL takes complex values only in a single broadcast, all_reduce or reduce",
       "to_nccl_data_type in torch/csrc/cuda/nccl.cpp", "Unconvertible NCCL type ", lacks_complex},
      {"NCCL has no bitwise reductions", "getNcclReduceOp in ProcessGroupNCCL.cpp", "with NCCL",
       [](const Case& c) { return c.reduce_op.is_bitwise() && !is_floating(c.dtype); }},
      {"NCCL has no float8 before sm_90", "NCCL's src/enqueue.cc", "FP8 reduction support begins with sm90",
       [backend](const Case& c) { return !backend.has_float8 && is_float8(c.dtype); }},
      {"NCCL has no premul_sum of float8", "getNcclReduceOp in ProcessGroupNCCL.cpp", "PreMulSum Data type must be",
       [](const Case& c) { return c.reduce_op.kind == ReduceOp::premul_sum && is_float8(c.dtype); }},
  };
  if (backend.is_nccl2) {
    const char* source = "getNcclDataTypeInternal in nccl2/ProcessGroupNCCLUtils.cpp";
    const char* message = "Unsupported tensor data type for NCCL";
    contract.push_back({"NCCL has no int16", source, message, lacks_dtype});
    contract.push_back(
        {"NCCL takes complex values only in a single broadcast, all_reduce or reduce", source, message, lacks_complex});
  }
  return contract;
}

/// c10d checks the layout of some arguments only. The others are not excused.
inline bool nccl_finds_strided(const CollectiveCase& call) {
  using enum Operation;
  // The check sees the real view of a complex tensor, whose extra dimension is not channels-last.
  if (is_complex(call.dtype) && is_one_of(call, {broadcast, all_reduce, reduce})) {
    return any_layout(call, every_argument, [](const Layout& layout) { return !layout.is_contiguous(); });
  }
  switch (call.operation) {
    case all_gather:
    case gather: return any_layout(call, {Argument::input}, fails_contiguity_check);
    case reduce_scatter: return any_layout(call, {Argument::output}, fails_contiguity_check);
    case reduce_scatter_tensor:
    case scatter:
    case send: return false;
    default: return any_layout(call, every_argument, fails_contiguity_check);
  }
}

/// nccl2 checks the layout of every argument of every operation.
inline bool nccl2_finds_strided(const CollectiveCase& call) {
  // The check sees the real view of a complex tensor, whose extra dimension is not channels-last.
  if (is_complex(call.dtype))
    return any_layout(call, every_argument, [](const Layout& layout) { return !layout.is_contiguous(); });
  return any_layout(call, every_argument, fails_contiguity_check);
}

inline bool has_gaps_or_overlap(const CollectiveCase& call) {
  const auto is_not_dense = [](const Layout& layout) { return !layout.is_unique() || !layout.is_exhaustive(); };
  return any_layout(call, every_argument, is_not_dense);
}

inline CollectiveContract nccl_contract(BackendVersion backend) {
  using Case = CollectiveCase;
  CollectiveContract contract = nccl_gaps(backend);
  if (backend.is_nccl2) {
    contract.push_back(conjugate_views_are_not_real());
    contract.push_back({"NCCL needs this tensor contiguous",
                        "ensureTensorContiguous in nccl2/ProcessGroupNCCLUtils.cpp", "Tensors must be contiguous",
                        nccl2_finds_strided});
    return contract;
  }
  contract.insert(contract.end(),
                  {
                      conjugate_views_are_not_real(),
                      {"NCCL needs this tensor contiguous", "check_gpu_single_tensor in ProcessGroupNCCL.cpp",
                       "Tensors must be contiguous", nccl_finds_strided},
                      {"NCCL sends and receives only dense tensors", "check_gpu_single_tensor in ProcessGroupNCCL.cpp",
                       "must be non-overlapping and dense",
                       [](const Case& c) { return c.operation == Operation::send && has_gaps_or_overlap(c); }},
                      {"NCCL's coalesced all_reduce takes only dense tensors",
                       "check_gpu_tensors_same_device in ProcessGroupNCCL.cpp", "must be non-overlapping and dense",
                       [](const Case& c) {
                         const bool is_coalesced = c.sequence.mode == Sequence::Mode::coalesced;
                         return c.operation == Operation::all_reduce && is_coalesced && has_gaps_or_overlap(c);
                       }},
                  });
  return contract;
}

/// What the device's usual backend rejects on purpose. Without `with_layouts`, no layout is excused.
inline CollectiveContract contract_of_backend(Device device, BackendVersion backend, bool with_layouts) {
  if (device == Device::cuda) return with_layouts ? nccl_contract(backend) : nccl_gaps(backend);
  return with_layouts ? gloo_contract(backend) : gloo_gaps(backend);
}

}  // namespace stridecheck::detail
