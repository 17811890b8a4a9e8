#pragma once

// Records the collectives of any c10d::Backend, so that a hang is recognised at once and says where the ranks parted.

#include <stridecheck/ranks/collective_log.hpp>
#include <stridecheck/ranks/source_lines.hpp>
#include <stridecheck/tensor/forwarding_backend.hpp>
#include <stridecheck/tensor/recording.hpp>
#include <utility>
#include <vector>

namespace stridecheck {

/// A backend that records each collective and passes it on to `group`. A group that is smaller than the world needs
/// its `members`, which are its ranks' numbers in the world, unless `make_group` returns it.
inline Group recorded(Group group, std::vector<int> members = {}) {
  if (!group) throw Error("recorded() got no group; pass it the backend to wrap");
  if (!members.empty() && std::ssize(members) != group->getSize()) {
    throw Error(detail::cat("recorded() got ", detail::counted(members.size(), "member"), " for a group of ",
                            group->getSize(), "; name each of its ranks"));
  }
  Group wrapper = c10::make_intrusive<detail::Recording<detail::ForwardingBackend>>(std::move(group));
  if (!members.empty()) detail::name_members(wrapper, std::move(members));
  return wrapper;
}

/// The last 512 collectives that this process has entered in any recorded group, oldest first. In a rank they are
/// those of the current case.
inline std::vector<RecordedCollective> recorded_collectives() {
  std::vector<RecordedCollective> calls = detail::CollectiveLog::instance().record(/*with_places=*/true).calls;
  for (RecordedCollective& call : calls) call.place = detail::readable_place(call.place);
  return calls;
}

}  // namespace stridecheck
