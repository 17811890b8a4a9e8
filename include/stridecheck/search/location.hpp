#pragma once

#include <cstdint>
#include <stridecheck/support/text.hpp>
#include <string>
#include <vector>

namespace stridecheck {

/// How far one module or probe was from one device, in one phase of a traced run. Both numbers are shares of the right
/// tensor's length.
struct TracePoint {
  std::string phase{};
  std::string name{};
  double error = 0;
  double bound = 0;  ///< What rounding explains.
};

/// The first place at which the ranks part from one device.
struct Location {
  int step = 0;  ///< It counts from 1, and is 0 before the first step and in a case that has no steps.
  /// "initialisation", "forward", "backward", "reduction", "loss scaling" or "update". It lists several, as in
  /// "reduction or update", if the run cannot tell them apart.
  std::string phase{};
  std::string kind{};  ///< "module", "parameter", "buffer" or "probe". It is empty for the loss and the like.
  std::string name{};
  int rank = 0;
  std::string source{};                ///< A file and a line, if one is known.
  std::vector<std::string> details{};  ///< What differs there.
  std::vector<TracePoint> trace{};     ///< The pass in which the ranks part, in the order in which it ran.
};

namespace detail {

/// The first of a training run's results that the judge has found wrong. The cause may lie anywhere before it.
struct WrongResult {
  enum class Kind : std::uint8_t { loss, scaler, gradient, gradient_norm, weight, buffer };

  int step = 0;
  Kind kind = Kind::loss;
  std::string name{};
  bool follows_right_gradients = false;  ///< The step's gradients were compared too, and were right.
};

inline std::string location_text(const Location& location) {
  std::vector<std::string> parts;
  if (location.step > 0) parts.push_back(cat("step ", location.step));
  parts.push_back(location.phase);
  parts.push_back(location.kind.empty() ? location.name : cat(location.kind, ' ', location.name));
  parts.push_back(cat("rank ", location.rank));
  if (!location.source.empty()) parts.push_back("at " + location.source);
  return join(parts);
}

}  // namespace detail
}  // namespace stridecheck
