#pragma once

// Named probes, which tell where a failing case first goes wrong. docs/where.md has an example.

#include <source_location>
#include <stridecheck/tensor/probe_trace.hpp>
#include <string_view>

namespace stridecheck {

/// Returns the tensor. Put a probe of the same name at the same point of the distributed code and of its reference,
/// and go on with what it returns. It does nothing until a mismatch is run again with a trace.
[[nodiscard]] inline at::Tensor probe(std::string_view name, const at::Tensor& tensor,
                                      const std::source_location& source = std::source_location::current()) {
  return detail::ProbeTrace::pass(name, tensor, source);
}

}  // namespace stridecheck
