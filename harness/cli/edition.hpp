#pragma once

// The program has two editions. The full one links LibTorch, and has the subjects in C++. The wheel's links none, and
// asks Python instead. Each defines these functions: subjects/with_libtorch.cpp and cli/without_libtorch.cpp.

#include <stridecheck/check.hpp>
#include <string>
#include <vector>

#include "../bridge/interpreter.hpp"

namespace stridecheck::program {

/// What this program can use on this machine.
struct Machine {
  std::string torch_name;  ///< "LibTorch" or "PyTorch".
  std::string torch;       ///< Its version.
  std::string nccl;        ///< The version, or empty if there is none.
  int gpus = 0;
  std::string why_no_gpu;  ///< The cause and the remedy.
};

/// It is called first in `main`, before launched processes meet and before the command line is parsed.
void prepare_edition(int argc, char** argv);

/// It is called in the driver alone, before any command.
void prepare_driver();

/// It may start the CUDA driver, so only the driver process may call it.
Machine inspect_machine();

/// Every suite on every subject in C++ that this program has.
std::vector<Check> checks_in_cpp();

/// Why this program lacks a subject in C++, and how to get it.
std::string why_absent(const std::string& subject);

}  // namespace stridecheck::program
