#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace stridecheck {

/// Named as in `torch.distributed`. `send` is a send and its matching recv.
enum class Operation : std::uint8_t {
  broadcast,
  all_reduce,
  reduce,
  all_gather,
  all_gather_into_tensor,
  reduce_scatter,
  reduce_scatter_tensor,
  all_to_all,
  all_to_all_single,
  gather,
  scatter,
  send,
};

namespace detail {

inline constexpr std::array<std::string_view, 12> operation_names{"broadcast",
                                                                  "all_reduce",
                                                                  "reduce",
                                                                  "all_gather",
                                                                  "all_gather_into_tensor",
                                                                  "reduce_scatter",
                                                                  "reduce_scatter_tensor",
                                                                  "all_to_all",
                                                                  "all_to_all_single",
                                                                  "gather",
                                                                  "scatter",
                                                                  "send"};

/// How an operation takes its input, or gives its output.
enum class Form : std::uint8_t {
  tensor,  ///< One tensor is both.
  piece,   ///< One rank's share.
  list,    ///< A piece for each rank.
  whole,   ///< The pieces in one tensor, along its first dimension.
};

struct Signature {
  Form input;
  Form output;
  bool reduces;
  bool has_root;
};

constexpr Signature signature(Operation operation) {
  using enum Form;
  constexpr std::array<Signature, operation_names.size()> signatures{{
      {tensor, tensor, false, true},  // broadcast
      {tensor, tensor, true, false},  // all_reduce
      {tensor, tensor, true, true},   // reduce
      {piece, list, false, false},    // all_gather
      {piece, whole, false, false},   // all_gather_into_tensor
      {list, piece, true, false},     // reduce_scatter
      {whole, piece, true, false},    // reduce_scatter_tensor
      {list, list, false, false},     // all_to_all
      {whole, whole, false, false},   // all_to_all_single
      {piece, list, false, true},     // gather
      {list, piece, false, true},     // scatter
      {tensor, tensor, false, true},  // send
  }};
  return signatures[static_cast<std::size_t>(operation)];
}

/// These two document a stacked form and, in NCCL, an in-place one.
constexpr bool pairs_piece_with_whole(Operation operation) {
  return operation == Operation::all_gather_into_tensor || operation == Operation::reduce_scatter_tensor;
}

/// c10d has one call for several of each of these.
constexpr bool can_coalesce(Operation operation) {
  return operation == Operation::all_reduce || pairs_piece_with_whole(operation);
}

constexpr bool is_all_to_all(Operation operation) {
  return operation == Operation::all_to_all || operation == Operation::all_to_all_single;
}

/// How many sizes an uneven call has: one per rank, one per pair of ranks, or none if there is no such call.
constexpr int split_count(Operation operation, int world) {
  if (is_all_to_all(operation)) return world * world;
  return operation == Operation::all_gather || operation == Operation::reduce_scatter ? world : 0;
}

/// The names of those of a subject's operations that so many ranks can run.
inline std::vector<std::string> runnable_names(const std::vector<Operation>& operations, int world) {
  std::vector<std::string> names;
  for (const Operation operation : operations) {
    if (world > 1 || operation != Operation::send)
      names.emplace_back(operation_names[static_cast<std::size_t>(operation)]);
  }
  return names;
}

}  // namespace detail

constexpr const auto& names_of(Operation /*operation*/) { return detail::operation_names; }

constexpr std::string_view name(Operation operation) {
  return detail::operation_names[static_cast<std::size_t>(operation)];
}

}  // namespace stridecheck
