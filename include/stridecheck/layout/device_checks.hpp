#pragma once

#include <cstdint>
#include <memory>
#include <stridecheck/layout/layout.hpp>
#include <stridecheck/layout/values.hpp>
#include <vector>

// What the CUDA kernels take and give. Code that nvcc does not compile reaches them through `DeviceChecks`.
namespace stridecheck {
namespace kernels {

/// A tensor on a GPU. The layout's offset counts from `storage`.
struct View {
  void* storage;
  Layout layout;
  Dtype dtype;
  std::int64_t first_index = 0;  ///< For a slice: where its values start in a key's stream.
};

/// The bytes around and between a view's elements. They begin a whole number of elements before its storage.
struct Guards {
  void* begin;
  std::int64_t bytes;
  ValueKey key{};
};

enum class Combine : std::uint8_t { sum, product, min, max, band, bor, bxor };

/// Expected values that are computed in place: each key's values, combined in float64 or in wrapping integers.
struct Sources {
  Values values{};
  std::vector<ValueKey> keys{};  ///< One for a copy; one for each rank, at most 16, for a reduction.
  Combine combine = Combine::sum;
  double scale = 1;  ///< Of a floating result, as for an average.
};

/// A number is right if it is within `absolute + relative * |expected|`. ±0 agree, and so do all NaNs.
struct Tolerance {
  double absolute = 0;
  double relative = 0;
  bool same_bits = false;  ///< For copies: nothing but equal bits will do.
};

/// All that leaves the GPU.
struct Summary {
  std::int64_t wrong = 0;                   ///< Real numbers, so a complex element may count twice.
  std::vector<std::int64_t> first_wrong{};  ///< The lowest few logical indices; for guards, storage positions.
  double worst_error = 0;                   ///< Infinite where only one side is NaN.
};

}  // namespace kernels

namespace detail {

/// The kernels, on the default stream of the current GPU.
class DeviceChecks {
 public:
  /// Null unless a file of this program includes <stridecheck/large_cases.cuh>.
  static inline std::unique_ptr<DeviceChecks> (*make)() = nullptr;

  DeviceChecks() = default;
  DeviceChecks(const DeviceChecks&) = delete;
  DeviceChecks& operator=(const DeviceChecks&) = delete;
  virtual ~DeviceChecks() = default;

  [[nodiscard]] virtual std::int64_t free_bytes() const = 0;
  virtual void fill(const kernels::View& view, const Values& values, ValueKey key) = 0;
  virtual void fill_guards(const kernels::Guards& guards, Dtype dtype) = 0;
  virtual kernels::Summary verify(const kernels::View& view, const kernels::Sources& expected,
                                  kernels::Tolerance tolerance) = 0;
  virtual kernels::Summary scan_guards(const kernels::View& view, const kernels::Guards& guards) = 0;
};

}  // namespace detail
}  // namespace stridecheck
