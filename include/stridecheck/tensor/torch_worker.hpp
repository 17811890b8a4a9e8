#pragma once

#include <c10/core/impl/VirtualGuardImpl.h>

#include <atomic>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <memory>
#include <stridecheck/judge/observation_bytes.hpp>
#include <stridecheck/ranks/worker.hpp>
#include <stridecheck/tensor/link_store.hpp>
#include <stridecheck/tensor/subject.hpp>
#include <string>
#include <string_view>

// This comes after libtorch.hpp, which keeps it from redefining CHECK.
#include <ATen/Parallel.h>

namespace stridecheck::detail {

/// The part of a rank that is the same for every property and subject.
class TorchWorker : public Worker {
 public:
  TorchWorker(const RankContext& context, Rank::GroupFactory make_group, RankSideFactory make_side)
      : rank_(join_group(context, make_group)), side_(make_side(rank_)) {
    try {
      rank_.group()->getSequenceNumberForGroup();
    } catch (const std::exception&) {
      counts_collectives_ = false;
    }
  }

  std::string run(std::string_view request) override {
    entered_before_case_ = collectives_entered();
    return encode(host_view(side_->run(Json::from_cbor(request))));
  }

  std::int64_t progress() override { return collectives_entered() - entered_before_case_; }

  // A device-side assert or an illegal access makes every later CUDA call fail, even a query.
  bool is_broken() override {
    if (!rank_.device().is_cuda()) return false;
    try {
      const c10::impl::VirtualGuardImpl cuda(at::kCUDA);
      cuda.queryStream(cuda.getStream(rank_.device()));
      return false;
    } catch (const std::exception& error) {
      // The call that threw may have told of it only as a failure of its own, as cuBLAS does.
      static_cast<void>(std::fprintf(stderr, "%s\n", first_line(error.what()).c_str()));
      return true;
    }
  }

 private:
  static Rank join_group(const RankContext& context, Group (*make_group)(const GroupSetup&)) {
    at::set_num_threads(1);  // Ranks already share the cores.
    const GroupSetup setup{c10::make_intrusive<LinkStore>(*context.link), context.index, context.world,
                           torch_device(context.gpu)};
    if (setup.device.is_cuda()) {
      at::globalContext().lazyInitDevice(at::kCUDA);
      c10::impl::VirtualGuardImpl(at::kCUDA).setDevice(setup.device);
    }
    return {setup, make_group};
  }

  std::int64_t collectives_entered() {
    return counts_collectives_ ? static_cast<std::int64_t>(rank_.group()->getSequenceNumberForGroup()) : 0;
  }

  Rank rank_;
  std::unique_ptr<RankSide> side_;
  bool counts_collectives_ = true;
  std::atomic<std::int64_t> entered_before_case_ = 0;
};

}  // namespace stridecheck::detail
