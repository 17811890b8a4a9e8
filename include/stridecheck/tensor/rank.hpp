#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <memory>
#include <numeric>
#include <stridecheck/support/text.hpp>
#include <stridecheck/tensor/libtorch.hpp>
#include <stridecheck/tensor/process_group.hpp>
#include <string>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <utility>
#include <vector>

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

  /// This rank in a group of `members`, all of which must call it. The group is made once.
  Rank& among(const std::vector<int>& members) {
    if (std::ssize(members) == setup_.world) return *this;
    std::unique_ptr<Rank>& smaller = smaller_[members];
    if (!smaller) {
      const auto store = c10::make_intrusive<c10d::PrefixStore>(detail::bracketed(members), setup_.store);
      const auto index = static_cast<int>(std::ranges::find(members, setup_.rank) - members.begin());
      smaller = std::make_unique<Rank>(GroupSetup{store, index, static_cast<int>(members.size()), setup_.device},
                                       make_group_);
      detail::name_members(smaller->group(), members);
    }
    return *smaller;
  }

  Rank& among_first(int world) {
    std::vector<int> members(static_cast<std::size_t>(world));
    std::iota(members.begin(), members.end(), 0);
    return among(members);
  }

 private:
  GroupSetup setup_;
  GroupFactory make_group_;
  Group group_;
  std::map<std::vector<int>, std::unique_ptr<Rank>> smaller_;
};

}  // namespace stridecheck
