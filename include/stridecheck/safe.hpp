#pragma once

// `SafeCollectives`: collectives that are right for every layout and dtype, over any c10d backend. Needs only LibTorch.

#include <stridecheck/tensor/safe_collectives.hpp>
