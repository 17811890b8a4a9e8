#pragma once

#include <any>
#include <stridecheck/support/json.hpp>
#include <stridecheck/tensor/libtorch.hpp>

namespace stridecheck {

/// Where a reference runs, and for how many ranks it stands in.
struct ReferenceSetup {
  int world;
  at::Device device;
  std::any context{};              ///< It is empty. A caller of a reference may use it.
  const Json* declared = nullptr;  ///< As in `DrawRequest`.
};

}  // namespace stridecheck
