#pragma once

#include <algorithm>
#include <stridecheck/support/device.hpp>

namespace stridecheck::detail {

/// A run may pass its time by a tenth, or by five seconds. Its waits are cut off after this much of that, and the rest
/// is for loading the program, ending the ranks and writing the reports.
inline double seconds_of_grace(double seconds_of_run) { return 0.7 * std::max(seconds_of_run / 10, 5.0); }

/// The time at which a subject's waits are cut off, given the planned one. Ranks on a GPU take seconds to end, since
/// its driver frees one process at a time. That comes out of the grace, and never out of the subject's own time.
inline double cut_off_on(Device device, double own_time_ends, double planned) {
  constexpr double seconds_to_end_gpu_ranks = 2.5;
  if (device == Device::cpu) return planned;
  return std::max(planned - seconds_to_end_gpu_ranks, std::min(planned, own_time_ends));
}

}  // namespace stridecheck::detail
