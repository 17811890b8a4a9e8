#pragma once

#include <cstdlib>
#include <stridecheck/support/device.hpp>
#include <stridecheck/support/error.hpp>
#include <stridecheck/tensor/libtorch.hpp>
#include <stridecheck/tensor/recording.hpp>
#include <string>
#include <string_view>
#include <vector>

// After libtorch.hpp, which keeps these from redefining CHECK.
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#ifdef STRIDECHECK_WITH_NCCL
#include <ATen/cuda/CUDAContextLight.h>
#if __has_include(<torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>)
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
#else
#define STRIDECHECK_WITH_NCCL2
#include <torch/csrc/distributed/c10d/nccl2/ProcessGroupNCCL.hpp>
#endif
#endif

namespace stridecheck {

/// What it takes to make a `c10d::Backend`.
struct GroupSetup {
  c10::intrusive_ptr<c10d::Store> store;
  int rank;
  int world;
  at::Device device;
};

/// Gloo over the first interface of `GLOO_SOCKET_IFNAME`, else over loopback.
inline Group make_gloo_group(const GroupSetup& setup) {
  auto options = c10d::ProcessGroupGloo::Options::create();
  const char* chosen = std::getenv("GLOO_SOCKET_IFNAME");
  const std::string names = chosen == nullptr ? "" : chosen;
  options->devices.push_back(names.empty()
                                 ? c10d::ProcessGroupGloo::createDeviceForHostname("127.0.0.1")
                                 : c10d::ProcessGroupGloo::createDeviceForInterface(names.substr(0, names.find(','))));
  return c10::make_intrusive<detail::Recording<c10d::ProcessGroupGloo>>(setup.store, setup.rank, setup.world, options);
}

/// Needs the `stridecheck::cuda` target.
inline Group make_nccl_group([[maybe_unused]] const GroupSetup& setup) {
#ifdef STRIDECHECK_WITH_NCCL
#ifdef STRIDECHECK_WITH_NCCL2
  Group group =
      c10::make_intrusive<detail::Recording<c10d::nccl2::ProcessGroupNCCL>>(setup.store, setup.rank, setup.world);
  group->setBoundDeviceId(setup.device);
#else
  Group group = c10::make_intrusive<detail::Recording<c10d::ProcessGroupNCCL>>(setup.store, setup.rank, setup.world);
#endif
  // NCCL connects at the first collective. That second must not count against a case's deadline.
  std::vector<at::Tensor> first{at::zeros({1}, setup.device)};
  group->allreduce(first)->wait();
  static_cast<void>(first[0].cpu());
  return group;
#else
  throw Error("this build has no NCCL; build against a CUDA LibTorch and link stridecheck::cuda");
#endif
}

namespace detail {

#ifdef STRIDECHECK_WITH_NCCL
inline constexpr bool built_with_nccl = true;
#else
inline constexpr bool built_with_nccl = false;
#endif

inline int usable_gpus() { return built_with_nccl && at::hasCUDA() ? at::detail::getCUDAHooks().deviceCount() : 0; }

inline Group make_default_group(const GroupSetup& setup) {
  return setup.device.is_cuda() ? make_nccl_group(setup) : make_gloo_group(setup);
}

inline at::Device torch_device(int gpu) {
  return gpu < 0 ? at::Device(at::kCPU) : at::Device(at::kCUDA, static_cast<at::DeviceIndex>(gpu));
}

/// Where a reference runs.
inline at::Device reference_device(Device device) { return torch_device(device == Device::cuda ? 0 : -1); }

}  // namespace detail
}  // namespace stridecheck
