#pragma once

#include <execinfo.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <mutex>
#include <stridecheck/ranks/symbols.hpp>
#include <stridecheck/support/json.hpp>
#include <string>
#include <utility>
#include <vector>

namespace stridecheck {

/// A collective that a rank has entered. A send and its receive count as one, in a group of their two ranks.
struct RecordedCollective {
  std::string group{};         ///< A name that is the same on all of its ranks.
  std::vector<int> members{};  ///< The group's ranks. Without them the collective is compared with no other rank's.
  std::int64_t number = 0;     ///< The group's collectives count from 1, and those of one number must meet.
  std::string operation{};     ///< It is empty if the rank cannot tell yet.
  std::string dtype{};
  std::int64_t elements = 0;
  std::string place{};  ///< Where it was called.

  NLOHMANN_DEFINE_TYPE_INTRUSIVE_WITH_DEFAULT(RecordedCollective, group, members, number, operation, dtype, elements,
                                              place)
};

namespace detail {

/// What one rank has entered in one case.
struct CollectiveRecord {
  std::vector<RecordedCollective> calls{};  ///< The latest, in order.
  std::int64_t left_out = 0;                ///< How many came before those.

  NLOHMANN_DEFINE_TYPE_INTRUSIVE_WITH_DEFAULT(CollectiveRecord, calls, left_out)
};

/// The collectives that this process has entered, in all of its groups. Adding one waits for no device and no peer.
class CollectiveLog {
 public:
  static CollectiveLog& instance() {
    // It is never destroyed, because another thread may answer a probe as the process ends.
    static CollectiveLog& log = *new CollectiveLog;
    return log;
  }

  /// The number of ranks that this process is one of, or 0 if it is no rank.
  [[nodiscard]] int world() const { return world_; }
  void set_world(int world) { world_ = world; }

  void add(RecordedCollective call) {
    constexpr std::size_t most_kept = 512;
    Callers callers{};
    ::backtrace(callers.data(), static_cast<int>(callers.size()));
    const std::scoped_lock lock(mutex_);
    entries_.emplace_back(std::move(call), callers);
    if (entries_.size() <= most_kept) return;
    entries_.pop_front();
    ++left_out_;
  }

  void clear() {
    const std::scoped_lock lock(mutex_);
    entries_.clear();
    left_out_ = 0;
  }

  [[nodiscard]] CollectiveRecord record(bool with_places) {
    const std::scoped_lock lock(mutex_);
    CollectiveRecord record{.left_out = left_out_};
    for (const auto& [call, callers] : entries_) {
      record.calls.push_back(call);
      if (with_places) record.calls.back().place = place_of(callers);
    }
    return record;
  }

 private:
  using Callers = std::array<void*, 8>;

  /// "program ADDRESS ADDRESS ...", innermost first. Looking those up is slow, so it is left to whoever needs one.
  static std::string place_of(const Callers& callers) {
    static const std::size_t start = own_file().l_addr;
    std::string place = "program";
    for (const void* caller : callers) {
      // The byte before a return address is part of the call.
      if (caller != nullptr) place += ' ' + std::to_string(reinterpret_cast<std::size_t>(caller) - start - 1);
    }
    return place;
  }

  int world_ = 0;
  std::mutex mutex_;
  std::deque<std::pair<RecordedCollective, Callers>> entries_;
  std::int64_t left_out_ = 0;
};

}  // namespace detail
}  // namespace stridecheck
