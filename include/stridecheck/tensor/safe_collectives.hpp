#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <stridecheck/tensor/c10d_collectives.hpp>
#include <stridecheck/tensor/libtorch.hpp>
#include <stridecheck/tensor/packing.hpp>
#include <stridecheck/tensor/reduce_op.hpp>
#include <vector>

namespace stridecheck {

/// Each call packs its inputs, communicates, and copies the result back, so it costs one copy each way.
/// Names and arguments are those of `torch.distributed`.
class SafeCollectives {
 public:
  using Tensors = std::vector<at::Tensor>;
  using Splits = std::vector<std::int64_t>;

  explicit SafeCollectives(const Group& group) : raw_(group), rank_(group->getRank()), world_(group->getSize()) {}

  void broadcast(const at::Tensor& tensor, int root) const {
    check_rank(root);
    const at::Tensor flat = rank_ == root ? detail::pack(tensor) : detail::room_for(tensor);
    raw_.broadcast(detail::as_bytes(flat), root);
    if (rank_ != root) detail::unpack(flat, tensor);
  }

  void all_reduce(const at::Tensor& tensor, ReduceOp op = {}) const {
    detail::unpack(reduced_everywhere(tensor, op), tensor);
  }

  /// One call for several tensors of one dtype.
  void all_reduce_coalesced(const Tensors& tensors, ReduceOp op = {}) const {
    for (const at::Tensor& tensor : tensors) check_dtype(tensor, tensors.front());
    if (!tensors.empty()) detail::unpack(reduced_everywhere(tensors, op), tensors);
  }

  /// Leaves the other ranks' tensors as they were.
  void reduce(const at::Tensor& tensor, int root, ReduceOp op = {}) const {
    check_rank(root);
    const detail::WireReduction reduction(op, tensor.scalar_type(), world_);
    at::Tensor wire = reduction.encode(detail::pack(tensor));
    if (op.is_bitwise()) {
      wire = folded(wire, op);
    } else {
      raw_.reduce(wire, root, reduction.op());
    }
    if (rank_ == root) detail::unpack(reduction.decode(wire), tensor);
  }

  void all_gather(const Tensors& outputs, const at::Tensor& input) const {
    check_pieces(outputs, input);
    if (!same_size(outputs)) return all_to_all(outputs, Tensors(outputs.size(), input));
    const at::Tensor flat = detail::room_for(outputs);
    raw_.all_gather_into_tensor(detail::as_bytes(flat), detail::as_bytes(detail::pack(input)));
    detail::unpack(flat, outputs);
  }

  void all_gather_into_tensor(const at::Tensor& output, const at::Tensor& input) const {
    all_gather(pieces(output), input);
  }

  void all_gather_into_tensor_coalesced(const Tensors& outputs, const Tensors& inputs) const {
    check_pairs(outputs, inputs);
    for (std::size_t i = 0; i < inputs.size(); ++i) all_gather_into_tensor(outputs[i], inputs[i]);
  }

  void reduce_scatter(const at::Tensor& output, const Tensors& inputs, ReduceOp op = {}) const {
    check_pieces(inputs, output);
    if (op.is_bitwise() || !same_size(inputs)) {
      const std::int64_t start =
          detail::total_elements(at::TensorList(inputs).slice(0, static_cast<std::size_t>(rank_)));
      return detail::unpack(reduced_everywhere(inputs, op).narrow(0, start, output.numel()), output);
    }
    const detail::WireReduction reduction(op, output.scalar_type(), world_);
    const at::Tensor wire = reduction.encode(detail::pack(inputs));
    const at::Tensor share = at::empty({wire.numel() / world_}, wire.options());
    raw_.reduce_scatter_tensor(share, wire, reduction.op());
    detail::unpack(reduction.decode(share), output);
  }

  void reduce_scatter_tensor(const at::Tensor& output, const at::Tensor& input, ReduceOp op = {}) const {
    reduce_scatter(output, pieces(input), op);
  }

  void reduce_scatter_tensor_coalesced(const Tensors& outputs, const Tensors& inputs, ReduceOp op = {}) const {
    check_pairs(outputs, inputs);
    for (std::size_t i = 0; i < inputs.size(); ++i) reduce_scatter_tensor(outputs[i], inputs[i], op);
  }

  void all_to_all(const Tensors& outputs, const Tensors& inputs) const {
    TORCH_CHECK(std::ssize(inputs) == world_, "expected one input per rank, ", world_, ", and got ", inputs.size());
    check_pieces(outputs, inputs[static_cast<std::size_t>(rank_)]);
    check_pieces(inputs, outputs[static_cast<std::size_t>(rank_)]);
    const at::Tensor flat = detail::room_for(outputs);
    raw_.all_to_all_single(detail::as_bytes(flat), detail::as_bytes(detail::pack(inputs)), byte_counts(outputs),
                           byte_counts(inputs));
    detail::unpack(flat, outputs);
  }

  void all_to_all_single(const at::Tensor& output, const at::Tensor& input, const Splits& output_splits = {},
                         const Splits& input_splits = {}) const {
    all_to_all(pieces(output, output_splits), pieces(input, input_splits));
  }

  void gather(const at::Tensor& input, const Tensors& outputs, int root) const {
    check_rank(root);
    if (rank_ != root) return raw_.gather(detail::as_bytes(detail::pack(input)), {}, root);
    check_pieces(outputs, input);
    TORCH_CHECK(same_size(outputs), "gather needs outputs of one size");
    const at::Tensor flat = detail::room_for(outputs);
    raw_.gather(detail::as_bytes(detail::pack(input)), pieces(detail::as_bytes(flat)), root);
    detail::unpack(flat, outputs);
  }

  void scatter(const at::Tensor& output, const Tensors& inputs, int root) const {
    check_rank(root);
    if (rank_ == root) check_pieces(inputs, output);
    TORCH_CHECK(same_size(inputs), "scatter needs inputs of one size");
    const at::Tensor flat = detail::room_for(output);
    raw_.scatter(detail::as_bytes(flat), rank_ == root ? pieces(detail::as_bytes(detail::pack(inputs))) : Tensors{},
                 root);
    detail::unpack(flat, output);
  }

  void send(const at::Tensor& tensor, int to) const {
    check_rank(to);
    raw_.send(detail::as_bytes(detail::pack(tensor)), to);
  }

  void recv(const at::Tensor& tensor, int from) const {
    check_rank(from);
    const at::Tensor flat = detail::room_for(tensor);
    raw_.recv(detail::as_bytes(flat), from);
    detail::unpack(flat, tensor);
  }

 private:
  void check_rank(int rank) const {
    TORCH_CHECK(rank >= 0 && rank < world_, "there is no rank ", rank, " among ", world_);
  }

  void check_pieces(const Tensors& list, const at::Tensor& own) const {
    TORCH_CHECK(std::ssize(list) == world_, "expected one piece per rank, ", world_, ", and got ", list.size());
    const std::int64_t room = list[static_cast<std::size_t>(rank_)].numel();
    TORCH_CHECK(room == own.numel(), "this rank's piece has ", room, " elements on one side and ", own.numel(),
                " on the other");
    for (const at::Tensor& piece : list) check_dtype(piece, own);
  }

  static void check_dtype(const at::Tensor& one, const at::Tensor& other) {
    TORCH_CHECK(one.dtype() == other.dtype(), "expected one dtype, and got ", one.dtype(), " and ", other.dtype());
  }

  static void check_pairs(const Tensors& outputs, const Tensors& inputs) {
    TORCH_CHECK(outputs.size() == inputs.size(), "got ", inputs.size(), " inputs and ", outputs.size(), " outputs");
  }

  static bool same_size(const Tensors& list) {
    return std::ranges::all_of(list, [&](const at::Tensor& piece) { return piece.numel() == list[0].numel(); });
  }

  static Splits byte_counts(const Tensors& list) {
    Splits counts;
    for (const at::Tensor& piece : list) counts.push_back(piece.numel() * piece.element_size());
    return counts;
  }

  [[nodiscard]] Tensors pieces(const at::Tensor& whole, const Splits& splits = {}) const {
    if (!splits.empty()) return whole.split_with_sizes(splits);
    TORCH_CHECK(whole.dim() > 0 && whole.size(0) % world_ == 0, "cannot split shape ", whole.sizes(), " among ", world_,
                " ranks");
    return whole.tensor_split(world_);
  }

  [[nodiscard]] at::Tensor reduced_everywhere(at::TensorList tensors, ReduceOp op) const {
    const detail::WireReduction reduction(op, tensors.front().scalar_type(), world_);
    const at::Tensor wire = reduction.encode(detail::pack(tensors));
    if (op.is_bitwise()) return reduction.decode(folded(wire, op));
    raw_.all_reduce(wire, reduction.op());
    return reduction.decode(wire);
  }

  // NCCL has no bitwise reductions, so every rank gathers all terms.
  [[nodiscard]] at::Tensor folded(const at::Tensor& wire, ReduceOp op) const {
    const at::Tensor all = at::empty({world_ * wire.numel()}, wire.options());
    raw_.all_gather_into_tensor(all, wire);
    const Tensors terms = pieces(all);
    return std::accumulate(terms.begin() + 1, terms.end(), terms.front(),
                           [&](const at::Tensor& a, const at::Tensor& b) {
                             if (op.kind == ReduceOp::bxor) return a ^ b;
                             return op.kind == ReduceOp::band ? a & b : a | b;
                           });
  }

  C10dCollectives raw_;
  int rank_;
  int world_;
};

}  // namespace stridecheck
