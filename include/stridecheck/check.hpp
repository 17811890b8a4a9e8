#pragma once

// Runs a check, reads and writes its files, and reports its result. None of this needs LibTorch.

#include <stridecheck/run/check.hpp>

#ifndef STRIDECHECK_COMPILED
#include <stridecheck/run/entry_points.hpp>
#endif
