#pragma once

// Include this in one .cu file of a test program, and its large cases on GPUs are filled and checked where they lie.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <stridecheck/kernels.cuh>
#include <stridecheck/layout/device_checks.hpp>

namespace stridecheck::detail {

class KernelChecks : public DeviceChecks {
 public:
  [[nodiscard]] std::int64_t free_bytes() const override {
    std::size_t free = 0;
    std::size_t total = 0;
    require_success(cudaMemGetInfo(&free, &total), "asking for free memory");
    return static_cast<std::int64_t>(free);
  }

  void fill(const kernels::View& view, const Values& values, ValueKey key) override {
    kernels::fill(view, values, key);
  }
  void fill_guards(const kernels::Guards& guards, Dtype dtype) override { kernels::fill_guards(guards, dtype); }

  kernels::Summary verify(const kernels::View& view, const kernels::Sources& expected,
                          kernels::Tolerance tolerance) override {
    return verifier_.verify(view, expected, tolerance);
  }

  kernels::Summary scan_guards(const kernels::View& view, const kernels::Guards& guards) override {
    return verifier_.scan_guards(view, guards);
  }

  static bool install() noexcept {
    make = []() -> std::unique_ptr<DeviceChecks> { return std::make_unique<KernelChecks>(); };
    return true;
  }

 private:
  kernels::Verifier verifier_;
};

inline const bool has_kernel_checks = KernelChecks::install();

}  // namespace stridecheck::detail
