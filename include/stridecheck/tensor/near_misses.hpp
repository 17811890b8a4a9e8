#pragma once

// Finds the members of a user's type that look like ones which a suite would call, but that it cannot call.
//
// C++ cannot list a type's members, so the likely spellings are tried one by one. A name is looked up in a class that
// derives from both the user's type and one with every spelling. The lookup is ambiguous exactly if the user's type
// has that name too, whatever its arguments or its access.

#include <stridecheck/support/text.hpp>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace stridecheck::detail {

// Each item gives the right name, and then a spelling of it.
// clang-format off
#define STRIDECHECK_SPELLINGS(X) \
  X(broadcast, broadcast) X(broadcast, Broadcast) X(broadcast, bcast) X(broadcast, broad_cast) X(broadcast, broadcast_) \
  X(all_reduce, all_reduce) X(all_reduce, allreduce) X(all_reduce, allReduce) X(all_reduce, AllReduce) \
  X(all_reduce, Allreduce) X(all_reduce, all_reduce_) \
  X(reduce, reduce) X(reduce, Reduce) X(reduce, reduce_) \
  X(all_gather, all_gather) X(all_gather, allgather) X(all_gather, allGather) X(all_gather, AllGather) \
  X(all_gather, Allgather) \
  X(all_gather_into_tensor, all_gather_into_tensor) X(all_gather_into_tensor, allgather_into_tensor) \
  X(all_gather_into_tensor, allGatherIntoTensor) X(all_gather_into_tensor, AllGatherIntoTensor) \
  X(all_gather_into_tensor, all_gather_tensor) X(all_gather_into_tensor, all_gather_single) \
  X(all_gather_into_tensor, all_gather_base) X(all_gather_into_tensor, allgather_base) \
  X(all_gather_into_tensor, _allgather_base) \
  X(reduce_scatter, reduce_scatter) X(reduce_scatter, reducescatter) X(reduce_scatter, reduceScatter) \
  X(reduce_scatter, ReduceScatter) \
  X(reduce_scatter_tensor, reduce_scatter_tensor) X(reduce_scatter_tensor, reducescatter_tensor) \
  X(reduce_scatter_tensor, reduceScatterTensor) X(reduce_scatter_tensor, ReduceScatterTensor) \
  X(reduce_scatter_tensor, reduce_scatter_into_tensor) X(reduce_scatter_tensor, reduce_scatter_single) \
  X(reduce_scatter_tensor, reduce_scatter_base) X(reduce_scatter_tensor, _reduce_scatter_base) \
  X(all_to_all, all_to_all) X(all_to_all, alltoall) X(all_to_all, allToAll) X(all_to_all, AllToAll) \
  X(all_to_all, Alltoall) X(all_to_all, all2all) \
  X(all_to_all_single, all_to_all_single) X(all_to_all_single, alltoall_single) X(all_to_all_single, allToAllSingle) \
  X(all_to_all_single, AllToAllSingle) X(all_to_all_single, alltoall_base) X(all_to_all_single, all_to_all_base) \
  X(gather, gather) X(gather, Gather) X(scatter, scatter) X(scatter, Scatter) \
  X(send, send) X(send, Send) X(send, isend) \
  X(recv, recv) X(recv, Recv) X(recv, irecv) X(recv, receive) X(recv, recieve) \
  X(all_reduce_coalesced, all_reduce_coalesced) X(all_reduce_coalesced, allreduce_coalesced) \
  X(all_gather_into_tensor_coalesced, all_gather_into_tensor_coalesced) \
  X(all_gather_into_tensor_coalesced, allgather_into_tensor_coalesced) \
  X(reduce_scatter_tensor_coalesced, reduce_scatter_tensor_coalesced) \
  X(reduce_scatter_tensor_coalesced, reduce_scatter_coalesced) \
  X(start, start) X(spec, spec) X(spec, specs) X(spec, get_spec) X(contract, contract) X(contract, contracts) \
  X(make_group, make_group) X(make_group, makeGroup) X(make_group, MakeGroup) X(make_group, create_group) \
  X(use_settings, use_settings) X(use_settings, useSettings) X(use_settings, set_settings) \
  X(placements, placements) X(placements, placement) \
  X(save, save) X(save, Save) X(save, save_checkpoint) X(save, saveCheckpoint) X(save, save_state) \
  X(load, load) X(load, Load) X(load, load_checkpoint) X(load, loadCheckpoint) X(load, load_state) \
  X(resize, resize) X(resize, Resize) X(resize, resize_) \
  X(cross_entropy, cross_entropy) X(cross_entropy, crossentropy) X(cross_entropy, crossEntropy) \
  X(cross_entropy, cross_entropy_loss) \
  X(shrink, shrink) X(shrink, shrinks) X(features, features) X(features, feature) X(compare, compare) X(mesh, mesh) \
  X(members, members)
// clang-format on

struct EverySpelling {
#define STRIDECHECK_DECLARE(right, spelling) int spelling;
  STRIDECHECK_SPELLINGS(STRIDECHECK_DECLARE)
#undef STRIDECHECK_DECLARE
};

template <class S>
struct BesideEverySpelling : S, EverySpelling {};

struct Spelling {
  std::string_view right_name;
  std::string_view name;
  bool is_present;
};

template <class S>
std::vector<Spelling> spellings_in() {
  if constexpr (std::is_class_v<S> && !std::is_final_v<S>) {
#define STRIDECHECK_PROBE(right, spelling) {#right, #spelling, !requires { &BesideEverySpelling<S>::spelling; }},
    return {STRIDECHECK_SPELLINGS(STRIDECHECK_PROBE)};
#undef STRIDECHECK_PROBE
  } else {
    // Nothing derives from a final class, so only its public members without overloads are seen.
#define STRIDECHECK_PROBE(right, spelling) {#right, #spelling, requires { &S::spelling; }},
    return {STRIDECHECK_SPELLINGS(STRIDECHECK_PROBE)};
#undef STRIDECHECK_PROBE
  }
}

#undef STRIDECHECK_SPELLINGS

/// A member that a suite calls if the user's type has it.
struct OptionalMember {
  std::string_view name;
  bool is_used;
  std::string_view right_form;
};

inline std::vector<std::string> near_miss_warnings(const std::string& type, const std::vector<Spelling>& spellings,
                                                   const std::vector<OptionalMember>& members) {
  std::vector<std::string> warnings;
  for (const OptionalMember& member : members) {
    for (const Spelling& spelling : spellings) {
      if (member.is_used || !spelling.is_present || spelling.right_name != member.name) continue;
      warnings.push_back(cat(type, "::", spelling.name,
                             " is never called. It must be public, and have this form: ", member.right_form));
    }
  }
  return warnings;
}

}  // namespace stridecheck::detail
