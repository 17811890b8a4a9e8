#pragma once

#include <any>
#include <stridecheck/support/json.hpp>
#include <stridecheck/tensor/libtorch.hpp>

namespace stridecheck {

/// Where a reference runs, and for how many ranks it stands in.
struct ReferenceSetup {
  int world;
  at::Device device;
  std::any context{};              ///< For code that calls a reference itself. A check leaves it empty.
  const Json* declared = nullptr;  ///< As in `DrawRequest`.
};

}  // namespace stridecheck
