#pragma once

#include <stridecheck/support/baton.hpp>
#include <stridecheck/support/clock.hpp>
#include <stridecheck/support/interrupt.hpp>
#include <utility>

namespace stridecheck::detail {

/// Thrown out of a wait once the run's time is up.
struct OutOfTime {
  double seconds_in_ranks = 0;  ///< For how long the subject's ranks had been at a case, if they were.
};

/// While it lives, every wait for a rank ends at this time. It is one for the process, as an interrupt is, because the
/// reference's ranks are waited for in code that knows nothing of the run.
class TimeLimit {
 public:
  explicit TimeLimit(double time) : previous_(std::exchange(time_, time)) {}
  TimeLimit(const TimeLimit&) = delete;
  TimeLimit& operator=(const TimeLimit&) = delete;
  ~TimeLimit() { time_ = previous_; }

  [[nodiscard]] static double seconds_left() { return time_ - now(); }

 private:
  static inline double time_ = never;
  double previous_;
};

/// Every wait calls this often.
inline void throw_if_told_to_stop() {
  if (InterruptGuard::interrupted()) throw Interrupted{};
  if (TimeLimit::seconds_left() < 0) throw OutOfTime{};
  if (Baton::is_cancelled()) throw Cancelled{};
}

}  // namespace stridecheck::detail
