#pragma once

#include <map>
#include <memory>
#include <stridecheck/tensor/libtorch.hpp>
#include <stridecheck/tensor/process_group.hpp>
#include <string>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <utility>

namespace stridecheck {

/// One process's place in the group. It outlives the subject that is made from it.
class Rank {
 public:
  using GroupFactory = Group (*)(const GroupSetup&);

  Rank(GroupSetup setup, GroupFactory make_group)
      : setup_(std::move(setup)), make_group_(make_group), group_(make_group(setup_)) {
    if (!group_) throw Error("make_group returned no group");
  }

  [[nodiscard]] int index() const { return setup_.rank; }
  [[nodiscard]] int world() const { return setup_.world; }
  [[nodiscard]] at::Device device() const { return setup_.device; }
  [[nodiscard]] const Group& group() const { return group_; }

  /// For a subject that connects its ranks itself, as with an `ncclUniqueId`.
  [[nodiscard]] const c10::intrusive_ptr<c10d::Store>& store() const { return setup_.store; }

  /// This rank in a group of the first `world` ranks, all of which must call it. The group is made once.
  Rank& among_first(int world) {
    if (world == setup_.world) return *this;
    std::unique_ptr<Rank>& smaller = smaller_[world];
    if (!smaller) {
      const auto store = c10::make_intrusive<c10d::PrefixStore>("first " + std::to_string(world), setup_.store);
      smaller = std::make_unique<Rank>(GroupSetup{store, setup_.rank, world, setup_.device}, make_group_);
    }
    return *smaller;
  }

 private:
  GroupSetup setup_;
  GroupFactory make_group_;
  Group group_;
  std::map<int, std::unique_ptr<Rank>> smaller_;
};

}  // namespace stridecheck
