#pragma once

// Release 0.1 documents this path. The contracts are in suites/collectives/contracts.hpp.

#include <stridecheck/collectives.hpp>
