#pragma once

#include <algorithm>
#include <stridecheck/run/time_plan.hpp>
#include <stridecheck/support/clock.hpp>

namespace stridecheck::program {

/// No case is drawn after `until`, and every wait ends at `cut_off`.
struct EndOfTime {
  double until;
  double cut_off;
};

/// Call it once Python has loaded, which may have taken all of a short run's time.
inline EndOfTime end_of_time(double start, double seconds_of_run, double seconds_kept_back = 0) {
  const double until = start + seconds_of_run - seconds_kept_back;
  return {until, std::max(until, detail::now()) + detail::seconds_of_grace(seconds_of_run)};
}

}  // namespace stridecheck::program
