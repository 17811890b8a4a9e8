#pragma once

// Subjects whose last rank falls out of step on a scalar.

#include <chrono>
#include <stridecheck/collectives.hpp>
#include <stridecheck/recorder.hpp>
#include <thread>
#include <vector>

namespace planted {

enum class Misstep : std::uint8_t { skips, reorders, resizes, takes_another_group, is_only_slow };

template <Misstep misstep>
class OutOfStep {
 public:
  explicit OutOfStep(stridecheck::Rank& rank)
      : right_(rank.group()), group_(rank.group()), is_last_(rank.index() == rank.world() - 1) {
    const auto store = c10::make_intrusive<c10d::PrefixStore>("another", rank.store());
    const stridecheck::GroupSetup setup{store, rank.index(), rank.world(), rank.device()};
    another_ = stridecheck::recorded(stridecheck::detail::make_default_group(setup));
  }

  void all_reduce(at::Tensor& tensor, stridecheck::ReduceOp op) const {
    right_.all_reduce(tensor, op);
    if (tensor.dim() > 0) return;
    const bool errs = is_last_;
    const std::int64_t size = errs && misstep == Misstep::resizes ? 1 << 20 : 4;
    std::vector<at::Tensor> extra{at::zeros({size}, tensor.device())};
    if (errs && misstep == Misstep::skips) return;
    if (errs && misstep == Misstep::is_only_slow) std::this_thread::sleep_for(std::chrono::seconds(1));
    if (errs && misstep == Misstep::reorders) group_->broadcast(extra)->wait();
    (errs && misstep == Misstep::takes_another_group ? another_ : group_)->allreduce(extra)->wait();
    if (!errs && misstep == Misstep::reorders) group_->broadcast(extra)->wait();
  }

 private:
  stridecheck::SafeCollectives right_;
  stridecheck::Group group_;
  stridecheck::Group another_;
  bool is_last_;
};

}  // namespace planted
