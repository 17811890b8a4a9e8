#pragma once

#include <array>
#include <stridecheck/layout/reduce_op.hpp>
#include <stridecheck/tensor/libtorch.hpp>

inline stridecheck::ReduceOp::operator c10d::ReduceOp() const {
  using Op = c10d::ReduceOp;
  constexpr std::array kinds{Op::SUM,  Op::AVG, Op::PRODUCT, Op::MIN,       Op::MAX,
                             Op::BAND, Op::BOR, Op::BXOR,    Op::PREMUL_SUM};
  Op op;
  op.op_ = kinds[kind];
  if (kind == premul_sum) op.supplement_ = c10::make_intrusive<c10d::NCCLPreMulSumSupplement>(factor);
  return op;
}
