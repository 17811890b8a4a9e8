#pragma once

#include <algorithm>

namespace stridecheck::detail {

/// A run may pass its time by a tenth, or by five seconds. Its waits are cut off after this much of that, and the rest
/// is for loading the program, ending the ranks and writing the reports.
inline double seconds_of_grace(double seconds_of_run) { return 0.7 * std::max(seconds_of_run / 10, 5.0); }

}  // namespace stridecheck::detail
