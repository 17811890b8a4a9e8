#pragma once

#include <cstdint>
#include <map>
#include <stridecheck/support/clock.hpp>
#include <string>
#include <utility>

namespace stridecheck {

/// How often a run did one thing, and for how long in all. The seconds of several jobs add up.
struct TimeSpent {
  std::int64_t count = 0;
  double seconds = 0;
};

/// Where a run's time went, by the name of the activity.
using Profile = std::map<std::string, TimeSpent>;

namespace detail {

/// Times activities that follow one another.
class Stopwatch {
 public:
  explicit Stopwatch(Profile& profile) : profile_(profile) {}

  /// Counts the time since the last lap toward that activity.
  void lap(const std::string& activity) {
    ++profile_[activity].count;
    add_time_to(activity);
  }

  /// It is a lap that raises no count, for the first part of an activity whose end has a lap of its own.
  void add_time_to(const std::string& activity) {
    const double end = now();
    profile_[activity].seconds += end - std::exchange(start_, end);
  }

 private:
  Profile& profile_;
  double start_ = now();
};

}  // namespace detail
}  // namespace stridecheck
