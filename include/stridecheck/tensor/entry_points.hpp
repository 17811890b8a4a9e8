#pragma once

// Defines what tensor/subject.hpp declares.

#include <memory>
#include <stridecheck/tensor/rendezvous.hpp>
#include <stridecheck/tensor/subject.hpp>
#include <stridecheck/tensor/torch_worker.hpp>

namespace stridecheck::detail {

// NOLINTNEXTLINE(misc-definitions-in-headers): see support/entry_point.hpp
STRIDECHECK_ENTRY_POINT std::unique_ptr<Worker> make_torch_worker(const RankContext& context,
                                                                  Rank::GroupFactory make_group,
                                                                  RankSideFactory make_side) {
  return std::make_unique<TorchWorker>(context, make_group, make_side);
}

}  // namespace stridecheck::detail
