#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <stridecheck/layout/dtype.hpp>
#include <stridecheck/layout/layout.hpp>
#include <stridecheck/layout/reduce_op.hpp>
#include <stridecheck/search/timing.hpp>
#include <stridecheck/suites/collectives/operation.hpp>
#include <stridecheck/suites/collectives/sequence.hpp>
#include <stridecheck/support/entry_point.hpp>
#include <stridecheck/support/json.hpp>
#include <string>
#include <vector>

namespace stridecheck {

enum class Argument : std::uint8_t { tensor, input, output };

/// One tensor of one rank's call.
struct Slot {
  int rank = 0;
  Argument argument = Argument::tensor;
  int index = 0;  ///< The place in a list.

  auto operator<=>(const Slot&) const = default;
};

/// A subject's own ways to make a call, by name. One that is not here has its plain value.
using CallSettings = std::map<std::string, std::string>;

/// One collective call on every rank, with all of its inputs fixed.
struct CollectiveCase {
  Operation operation = Operation::all_reduce;
  int world = 2;  ///< The ranks that make the call. Every rank below counts among them.
  Dtype dtype = Dtype::float32;
  Shape shape{};  ///< Of one rank's piece.
  ReduceOp reduce_op{};
  int root = 0;  ///< For `send`, the sender. Equal to `world` in a case that must be rejected.
  int peer = 0;  ///< For `send`, the receiver.
  /// The first dimension of each piece, if they differ: by rank, or for all-to-all by sender and then receiver.
  std::vector<std::int64_t> splits{};
  bool stacked = false;      ///< The whole has a new first dimension, rather than a longer one.
  bool in_place = false;     ///< The piece is this rank's slice of the whole.
  bool extra_piece = false;  ///< One piece too many, which must be rejected.
  bool full_range = false;   ///< Any values, rather than ones that no order of reduction rounds.
  int exponent = 0;          ///< Exact floating values are multiples of 2^exponent.
  std::uint32_t seed = 0;
  std::map<Slot, Layout> layouts{};  ///< A tensor that is not here is contiguous.
  Timing timing{};
  CallSettings settings{};
  Sequence sequence{};
  std::vector<int> outsiders{};  ///< Further ranks, in ascending order. The call's group is then a sub-group.

  bool operator==(const CollectiveCase&) const = default;
};

/// Writes only what differs from the defaults, beside the operation, world, dtype and shape.
STRIDECHECK_ENTRY_POINT void to_json(Json& json, const CollectiveCase& call);
STRIDECHECK_ENTRY_POINT void from_json(const Json& json, CollectiveCase& call);

}  // namespace stridecheck
