#pragma once

// Faults that only a sub-group, a coalesced call, an asynchronous one or a second GPU shows.

#include <deque>
#include <functional>

#include "planted_collectives.hpp"

namespace planted {

/// Is wrong in any group of another size than the first that it saw.
struct RemembersTheWorld : Base {
  using Base::Base;
  static stridecheck::CollectiveSpec spec() { return {.sub_groups = true}; }
  void all_reduce(at::Tensor& tensor, ReduceOp op) const {
    safe.all_reduce(tensor, op);
    if (world != first_world && is_last()) spoil_first_element(tensor);
  }
  int first_world = [this] {
    static const int first = world;
    return first;
  }();
};

struct CoalescesAllButTheLast : Base {
  using Base::Base;
  void all_reduce(at::Tensor& tensor, ReduceOp op) const { safe.all_reduce(tensor, op); }
  void all_reduce_coalesced(Tensors& tensors, ReduceOp op) const {
    safe.all_reduce_coalesced({tensors.begin(), tensors.end() - (tensors.size() > 1 ? 1 : 0)}, op);
  }
};

/// Each wait finishes the oldest call, so all is right after the last.
struct WaitsForTheOldest : Base {
  using Base::Base;
  void all_reduce(at::Tensor& tensor, ReduceOp op) const { safe.all_reduce(tensor, op); }
  std::function<void()> start(const std::function<void()>& call) {
    pending.push_back(call);
    return [this] {
      pending.front()();
      pending.pop_front();
    };
  }
  std::deque<std::function<void()>> pending;
};

/// Each wait uses the tensor of the wait before it as scratch.
struct KeepsUsingATensor : Base {
  using Base::Base;
  void all_reduce(at::Tensor& tensor, ReduceOp op) {
    safe.all_reduce(tensor, op);
    last = tensor;
  }
  std::function<void()> start(const std::function<void()>& call) {
    call();
    waited.reset();
    return [this, own = last] {
      if (waited.defined()) spoil_first_element(waited);
      waited = own;
    };
  }
  at::Tensor last;
  at::Tensor waited;
};

struct AlwaysUsesDeviceZero : Base {
  using Base::Base;
  void all_reduce(at::Tensor& tensor, ReduceOp op) const {
    const at::Tensor padding = at::empty({1}, tensor.options().device(at::kCUDA, 0));
    const at::Tensor padded = at::cat({stridecheck::detail::pack(tensor), padding});
    safe.all_reduce(padded.narrow(0, 0, tensor.numel()), op);
    stridecheck::detail::unpack(padded, tensor);
  }
};

}  // namespace planted
