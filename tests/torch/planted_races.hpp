#pragma once

#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <cstdint>
#include <map>
#include <stridecheck/collectives.hpp>
#include <stridecheck/suites/components/offload_case.hpp>

// Subjects that use a second stream, each right but for one line.
namespace planted {

enum class Race : std::uint8_t { none, misses_stream_wait, reads_host_early, frees_too_soon };

class SecondStream {
 public:
  explicit SecondStream(at::Device device) : own_(cuda().getStreamFromGlobalPool(device)) {}

  [[nodiscard]] c10::Stream own() const { return own_; }
  [[nodiscard]] c10::Stream current() const { return cuda().getStream(own_.device()); }
  void finish() const { cuda().synchronizeStream(own_); }

  static void order(c10::Stream first, c10::Stream then) {
    c10::Event event(at::kCUDA);
    event.record(first);
    event.block(then);
  }

 private:
  static c10::impl::VirtualGuardImpl cuda() { return {at::kCUDA}; }

  c10::Stream own_;
};

// It gathers, because the test has one rank, and there nearly every reduction leaves its tensor as it was.
template <Race race>
struct StreamedAllGather {
  explicit StreamedAllGather(stridecheck::Rank& rank) : safe(rank.group()), second(rank.device()) {}

  static stridecheck::Contract<stridecheck::CollectiveCase> contract(stridecheck::Device /*device*/) { return {}; }

  void all_gather_into_tensor(at::Tensor& output, const at::Tensor& input) const {
    if (race != Race::misses_stream_wait) SecondStream::order(second.current(), second.own());
    {
      const c10::StreamGuard guard(second.own());
      safe.all_gather_into_tensor(output, input);
    }
    SecondStream::order(second.own(), second.current());
  }

  stridecheck::SafeCollectives safe;
  SecondStream second;
};

template <Race race>
struct StreamedOffloader {
  explicit StreamedOffloader(stridecheck::Rank& rank) : second(rank.device()) {}

  void store(int key, const at::Tensor& tensor, stridecheck::Tier /*tier*/) { held[key] = start_copy(tensor); }

  void accumulate(int key, const at::Tensor& tensor) {
    const at::Tensor term = start_copy(tensor);
    if (race != Race::reads_host_early) second.finish();
    held.at(key) += term;
  }

  void load(int key, at::Tensor& tensor) const {
    second.finish();
    tensor.copy_(held.at(key).to(tensor.device()));
  }

  [[nodiscard]] at::Tensor start_copy(const at::Tensor& tensor) const {
    const at::Tensor host = at::empty(tensor.sizes(), at::TensorOptions(tensor.dtype()).pinned_memory(true));
    const at::Tensor packed = at::empty(tensor.sizes(), tensor.options()).copy_(tensor);
    SecondStream::order(second.current(), second.own());
    if (race != Race::frees_too_soon) packed.record_stream(second.own());
    const c10::StreamGuard guard(second.own());
    return host.copy_(packed, /*non_blocking=*/true);
  }

  SecondStream second;
  std::map<int, at::Tensor> held;
};

}  // namespace planted
