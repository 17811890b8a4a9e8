#pragma once

// The one door to LibTorch. The order matters: see c10_logging.hpp.
// clang-format off
#include <stridecheck/tensor/c10_logging.hpp>
#include <ATen/ATen.h>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>
#include <torch/version.h>
// clang-format on

namespace stridecheck {

using Group = c10::intrusive_ptr<c10d::Backend>;

}  // namespace stridecheck
