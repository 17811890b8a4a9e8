#pragma once

#include <cstdint>
#include <limits>
#include <stridecheck/tensor/libtorch.hpp>
#include <stridecheck/tensor/reduce_op.hpp>
#include <vector>

// Flat copies of tensors, in forms that every backend takes.
namespace stridecheck::detail {

inline std::int64_t total_elements(at::TensorList tensors) {
  std::int64_t total = 0;
  for (const at::Tensor& tensor : tensors) total += tensor.numel();
  return total;
}

inline at::Tensor room_for(at::TensorList tensors) {
  return at::empty({total_elements(tensors)}, tensors.front().options());
}

/// One fresh flat tensor with the elements of all, in row-major order and with lazy views resolved.
inline at::Tensor pack(at::TensorList tensors) {
  const at::NoGradGuard no_grad;
  at::Tensor flat = room_for(tensors);
  std::int64_t start = 0;
  for (const at::Tensor& tensor : tensors) {
    flat.narrow(0, start, tensor.numel()).view(tensor.sizes()).copy_(tensor);
    start += tensor.numel();
  }
  return flat;
}

inline void unpack(const at::Tensor& flat, at::TensorList tensors) {
  const at::NoGradGuard no_grad;
  std::int64_t start = 0;
  for (const at::Tensor& tensor : tensors) {
    tensor.copy_(flat.narrow(0, start, tensor.numel()).view(tensor.sizes()));
    start += tensor.numel();
  }
}

/// A copy needs no dtype, and every backend moves bytes.
inline at::Tensor as_bytes(const at::Tensor& flat) { return flat.view(at::kByte); }

/// Restates a reduction in the dtypes and ops that Gloo and NCCL both have and agree on.
class WireReduction {
 public:
  WireReduction(ReduceOp op, at::ScalarType dtype, int world) : op_(op), dtype_(dtype), world_(world) {
    const bool floating = at::isFloatingType(dtype) || at::isComplexType(dtype);
    const bool adds = op.kind == ReduceOp::sum || op.kind == ReduceOp::avg || op.kind == ReduceOp::premul_sum;
    TORCH_CHECK(!op.is_bitwise() || !floating, name(op), " needs integers, not ", dtype);
    TORCH_CHECK(op.kind != ReduceOp::premul_sum || floating, "premul_sum needs floating values, not ", dtype);
    TORCH_CHECK(op.kind != ReduceOp::avg || dtype != at::kBool, "bool has no average; convert it first");
    TORCH_CHECK(adds || !at::isComplexType(dtype), name(op), " is not defined on complex values");
  }

  [[nodiscard]] ReduceOp op() const {
    return op_.kind == ReduceOp::avg || op_.kind == ReduceOp::premul_sum ? ReduceOp(ReduceOp::sum) : op_;
  }

  /// The result is flat too, with the same number of wire elements for each element.
  [[nodiscard]] at::Tensor encode(const at::Tensor& flat) const {
    at::Tensor wire = (flat.is_complex() ? at::view_as_real(flat).flatten() : flat).to(wire_dtype());
    if (op_.kind == ReduceOp::premul_sum) wire = wire * op_.factor;
    // A backend's min and max keep or lose a NaN by its place in the ring, so a mark travels beside each value.
    if (marks_nan())
      wire = at::stack({wire, wire.isnan().to(wire.dtype()) * (op_.kind == ReduceOp::max ? 1 : -1)}, 1).flatten();
    return wire;
  }

  [[nodiscard]] at::Tensor decode(at::Tensor wire) const {
    if (marks_nan()) {
      const at::Tensor pairs = wire.view({wire.numel() / 2, 2});
      wire = pairs.select(1, 0).masked_fill(pairs.select(1, 1) != 0, std::numeric_limits<double>::quiet_NaN());
    }
    if (op_.kind == ReduceOp::avg) wire = wire.is_floating_point() ? wire / world_ : wire.div(world_, "trunc");
    return at::isComplexType(dtype_) ? at::view_as_complex(wire.view({wire.numel() / 2, 2})) : wire.to(dtype_);
  }

 private:
  [[nodiscard]] bool marks_nan() const { return op_.is_extremum() && at::isFloatingType(dtype_); }

  [[nodiscard]] at::ScalarType wire_dtype() const {
    if (at::isFloat8Type(dtype_)) return at::kFloat;
    if (op_.kind == ReduceOp::avg && at::isIntegralType(dtype_, /*includeBool=*/false)) return at::kLong;
    return dtype_ == at::kShort || dtype_ == at::kBool ? at::kInt : at::toRealValueType(dtype_);
  }

  ReduceOp op_;
  at::ScalarType dtype_;
  int world_;
};

}  // namespace stridecheck::detail
