#pragma once

// Release 0.1 documents this path.

#include <stridecheck/suites/training/case.hpp>
