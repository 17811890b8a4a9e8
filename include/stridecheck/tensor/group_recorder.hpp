#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <numeric>
#include <stridecheck/ranks/collective_log.hpp>
#include <stridecheck/support/text.hpp>
#include <stridecheck/tensor/libtorch.hpp>
#include <stridecheck/tensor/scalar_type.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace stridecheck::detail {

/// Numbers the collectives of one group, and adds them to the process's log. It reads no tensor's values.
class RecorderOfGroup {
 public:
  /// It lives for as long as the backend's function runs. A collective that is made of others counts as one.
  class Call {
   public:
    Call() { ++depth_; }
    Call(const Call&) = delete;
    Call& operator=(const Call&) = delete;
    ~Call() { --depth_; }

    static bool is_inside_one() { return depth_ > 0; }

   private:
    static inline thread_local int depth_ = 0;
  };

  /// A group as large as the world has all of its ranks. Those of a smaller one must be named.
  RecorderOfGroup(int rank, int size) : rank_(rank) {
    if (size != CollectiveLog::instance().world()) return;
    std::vector<int> all(static_cast<std::size_t>(size));
    std::iota(all.begin(), all.end(), 0);
    set_members(std::move(all));
  }

  /// Ranks make their groups in one order, so the same count names a group on each of them.
  void set_members(std::vector<int> members) {
    static std::map<std::vector<int>, int> groups_made;
    if (members == members_) return;
    name_ = cat(groups_made[members]++, " of ranks ", bracketed(members));
    members_ = std::move(members);
  }

  [[nodiscard]] Call enter(const char* operation, at::TensorList tensors) {
    add({.group = name_, .members = members_, .operation = operation}, tensors);
    return {};
  }

  [[nodiscard]] Call enter_send(at::TensorList tensors, int to) {
    add(transfer("send", rank_, to), tensors);
    return {};
  }

  [[nodiscard]] Call enter_recv(at::TensorList tensors, int from) {
    add(transfer("recv", from, rank_), tensors);
    return {};
  }

  /// A receive from any rank cannot be paired with its send, and no later one of this rank's can be either.
  [[nodiscard]] Call enter_recv_from_any() {
    for (int from = 0; from < std::ssize(members_); ++from) {
      RecordedCollective call = transfer("recv", from, rank_);
      call.members.clear();
      if (from != rank_) add(std::move(call), {});
    }
    has_received_from_any_ = true;
    return {};
  }

 private:
  [[nodiscard]] RecordedCollective transfer(const char* operation, int from, int to) const {
    RecordedCollective call{.group = cat(name_, ", from ", from, " to ", to), .operation = operation};
    if (to == rank_ && has_received_from_any_) return call;
    for (const int rank : {from, to}) {
      if (rank >= 0 && rank < std::ssize(members_)) call.members.push_back(members_[static_cast<std::size_t>(rank)]);
    }
    return call;
  }

  static std::string_view dtype_text(at::ScalarType type) {
    const auto* found = std::ranges::find(scalar_types, type);
    return found == scalar_types.end() ? c10::toString(type) : name(static_cast<Dtype>(found - scalar_types.begin()));
  }

  void add(RecordedCollective call, at::TensorList tensors) {
    if (Call::is_inside_one()) return;
    for (const at::Tensor& tensor : tensors) {
      if (!tensor.defined()) continue;
      call.dtype = dtype_text(tensor.scalar_type());
      call.elements += tensor.numel();
    }
    const std::scoped_lock lock(mutex_);
    call.number = ++entered_[call.group];
    CollectiveLog::instance().add(std::move(call));
  }

  int rank_;
  std::string name_;
  std::vector<int> members_;
  bool has_received_from_any_ = false;
  std::mutex mutex_;
  std::map<std::string, std::int64_t> entered_;
};

}  // namespace stridecheck::detail
