#pragma once

#include <stridecheck/tensor/libtorch.hpp>
#include <stridecheck/tensor/process_group.hpp>
#include <utility>

namespace stridecheck {

/// One process's place in the group. It outlives the subject that is made from it.
class Rank {
 public:
  Rank(GroupSetup setup, Group group) : setup_(std::move(setup)), group_(std::move(group)) {}

  [[nodiscard]] int index() const { return setup_.rank; }
  [[nodiscard]] int world() const { return setup_.world; }
  [[nodiscard]] at::Device device() const { return setup_.device; }
  [[nodiscard]] const Group& group() const { return group_; }

  /// For a subject that connects its ranks itself, as with an `ncclUniqueId`.
  [[nodiscard]] const c10::intrusive_ptr<c10d::Store>& store() const { return setup_.store; }

 private:
  GroupSetup setup_;
  Group group_;
};

}  // namespace stridecheck
