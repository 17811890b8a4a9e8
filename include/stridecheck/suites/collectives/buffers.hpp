#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <stridecheck/layout/layout.hpp>
#include <stridecheck/suites/collectives/calls.hpp>
#include <stridecheck/suites/collectives/case.hpp>
#include <stridecheck/support/text.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

// Which tensors each rank passes, and what may happen to them.
namespace stridecheck::detail {

inline constexpr std::array<std::string_view, 3> argument_names{"tensor", "input", "output"};

struct Buffer {
  Slot slot;
  Layout layout;
  IndexRange filled;    ///< Holds values at the start. The rest is poisoned.
  IndexRange writable;  ///< A change anywhere else is a corruption.
};

inline Form form_of(const CollectiveCase& call, Argument argument) {
  const Signature forms = signature(call.operation);
  return argument == Argument::output ? forms.output : forms.input;
}

inline std::string argument_text(const CollectiveCase& call, const Slot& slot) {
  const std::string base(argument_names[static_cast<std::size_t>(slot.argument)]);
  return form_of(call, slot.argument) == Form::list ? base + "[" + std::to_string(slot.index) + "]" : base;
}

/// The shape of what `from` contributes to the result of `to`.
inline Shape piece_shape(const CollectiveCase& call, int from, int to) {
  Shape shape = call.shape;
  if (call.splits.empty()) return shape;
  const int split = is_all_to_all(call.operation)             ? from * call.world + to
                    : call.operation == Operation::all_gather ? from
                                                              : to;
  shape[0] = call.splits[static_cast<std::size_t>(split)];
  return shape;
}

inline bool is_stacked(const CollectiveCase& call) { return call.stacked || call.shape.empty(); }

/// The pieces of one argument of one rank, in order.
inline std::vector<Shape> piece_shapes(const CollectiveCase& call, int rank, Argument argument) {
  if (form_of(call, argument) == Form::piece) return {piece_shape(call, rank, rank)};
  std::vector<Shape> shapes;
  for (int other = 0; other < call.world; ++other) {
    shapes.push_back(argument == Argument::input ? piece_shape(call, rank, other) : piece_shape(call, other, rank));
  }
  const bool takes_extra = argument == Argument::input || signature(call.operation).input == Form::piece;
  if (call.extra_piece && takes_extra) shapes.push_back(call.shape);
  return shapes;
}

inline Shape whole_shape(const CollectiveCase& call, const std::vector<Shape>& pieces) {
  Shape shape = call.shape;
  if (is_stacked(call)) {
    shape.insert(shape.begin(), std::ssize(pieces));
  } else {
    shape[0] = 0;
    for (const Shape& piece : pieces) shape[0] += piece[0];
  }
  return shape;
}

inline Buffer make_buffer(const CollectiveCase& call, const Slot& slot, const Shape& shape, bool filled,
                          bool writable) {
  const auto given = call.layouts.find(slot);
  const std::int64_t size = element_count(shape);
  Layout layout = given != call.layouts.end() ? given->second : Layout::contiguous(shape);
  return {slot, std::move(layout), {0, filled ? size : 0}, {0, writable ? size : 0}};
}

inline void add_argument(std::vector<Buffer>& buffers, const CollectiveCase& call, int rank, Argument argument) {
  const Form form = form_of(call, argument);
  const bool is_input = argument == Argument::input;
  if (form == Form::piece && call.in_place) return;
  if (form == Form::list && signature(call.operation).has_root && rank != call.root) return;
  std::vector<Shape> shapes = piece_shapes(call, rank, argument);
  if (form == Form::whole) shapes = {whole_shape(call, shapes)};
  int index = 0;
  for (const Shape& shape : shapes)
    buffers.push_back(make_buffer(call, {rank, argument, index++}, shape, is_input, !is_input));
  if (call.in_place) {
    const std::int64_t piece = element_count(call.shape);
    (is_input ? buffers.back().writable : buffers.back().filled) = {rank * piece, (rank + 1) * piece};
  }
}

/// Inputs come first. A buffer's place in this list is part of its value key.
inline std::vector<Buffer> buffers_of(const CollectiveCase& call, int rank) {
  std::vector<Buffer> buffers;
  if (signature(call.operation).input != Form::tensor) {
    add_argument(buffers, call, rank, Argument::input);
    add_argument(buffers, call, rank, Argument::output);
  } else if (signature(call.operation).reduces) {
    buffers.push_back(make_buffer(call, {rank}, call.shape, true, true));
  } else if (call.operation == Operation::broadcast || rank == call.root || rank == call.peer) {
    buffers.push_back(make_buffer(call, {rank}, call.shape, rank == call.root, rank != call.root));
  }
  return buffers;
}

inline std::vector<Buffer> all_buffers(const CollectiveCase& call) {
  std::vector<Buffer> buffers;
  for (int rank = 0; rank < call.world; ++rank) {
    for (Buffer& buffer : buffers_of(call, rank)) buffers.push_back(std::move(buffer));
  }
  return buffers;
}

/// Resolving a lazy view is arithmetic: it may change a zero's sign or a NaN's payload.
inline bool has_lazy_view(const CollectiveCase& call) {
  return std::ranges::any_of(call.layouts,
                             [](const auto& entry) { return entry.second.negative || entry.second.conjugate; });
}

/// Of the case's own call.
inline std::int64_t largest_tensor(const CollectiveCase& call) {
  std::int64_t largest = 0;
  for (const Buffer& buffer : all_buffers(call)) largest = std::max(largest, buffer.layout.size());
  return largest;
}

}  // namespace stridecheck::detail
