#pragma once

// The doctor's self-test. It shows that right results pass on this machine's ranks, and that planted faults do not.

#include <cstdint>
#include <functional>
#include <stridecheck/check.hpp>
#include <string>

#include "../bridge/interpreter.hpp"

namespace stridecheck::program {

struct SelfTestResult {
  enum class State : std::uint8_t { passed, failed, skipped };

  std::string step;
  State state;
  std::string text;  ///< What the step has shown, or why it has not.
};

/// Runs each step on `world` ranks, and hands its result to `show` at once.
void run_self_test(int world, Device device, const PythonOptions& python,
                   const std::function<void(const SelfTestResult&)>& show);

}  // namespace stridecheck::program
