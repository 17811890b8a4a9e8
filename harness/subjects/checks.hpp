#pragma once

#include <stridecheck/check.hpp>
#include <vector>

namespace stridecheck::program {

/// It is empty in a build without NCCL's own library.
std::vector<Check> nccl_raw_checks();

std::vector<Check> libtorch_checks();

}  // namespace stridecheck::program
