// The search, the ranks and the reports, for the compiled library. See support/entry_point.hpp.

#include <stridecheck/run/entry_points.hpp>
