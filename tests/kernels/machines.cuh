#pragma once

#include <cstddef>
#include <cstring>
#include <memory>
#include <stridecheck/kernels.cuh>
#include <stridecheck/layout/storage_image.hpp>

// Two places to run the kernels' code, with the same members.
namespace stridecheck::testing {

/// Runs each thread of a job in turn, so that the indexing and the arithmetic are tested where there is no GPU.
struct Emulator {
  static constexpr bool is_gpu = false;
  static constexpr unsigned fewest_to_cut = 100;

  template <class Index, class Job>
  void launch(const Job& job) const {
    constexpr Index threads = 7;
    for (Index thread = 0; thread < threads; ++thread) job(thread, threads);
  }

  static std::shared_ptr<std::byte> allocate(std::size_t bytes) {
    return {static_cast<std::byte*>(std::aligned_alloc(256, (bytes + 255) / 256 * 256)), std::free};
  }
  static void copy(void* to, const void* from, std::size_t bytes) { std::memcpy(to, from, bytes); }

  void fill(const kernels::View& view, const Values& values, ValueKey key) const {
    detail::fill_view(view, values, {key, false}, *this);
  }

  void fill_guards(const kernels::Guards& guards, Dtype dtype) const {
    detail::fill_view(detail::view_of(guards, dtype), {Pattern::guard}, {guards.key, true}, *this);
  }

  [[nodiscard]] kernels::Summary verify(const kernels::View& view, const kernels::Sources& expected,
                                        kernels::Tolerance tolerance = {}) const {
    detail::Totals totals;
    detail::check_sources(view, expected, tolerance, &totals, *this);
    return totals.summary(detail::part_count(view.dtype), -view.first_index);
  }

  [[nodiscard]] kernels::Summary verify(const kernels::View& view, const kernels::View& expected,
                                        kernels::Tolerance tolerance = {}) const {
    detail::Totals totals;
    detail::check_tensor(view, expected, tolerance, &totals, *this);
    return totals.summary(detail::part_count(view.dtype));
  }

  [[nodiscard]] kernels::Summary scan_guards(const kernels::View& view, const kernels::Guards& guards) const {
    detail::Totals totals;
    detail::check_guards(view, guards, &totals, *this);
    return totals.summary(detail::part_count(view.dtype), -detail::guards_before(view, guards));
  }
};

struct Gpu : kernels::Verifier {
  static constexpr bool is_gpu = true;

  static bool is_here() {
    int count = 0;
    return cudaGetDeviceCount(&count) == cudaSuccess && count > 0;
  }

  static std::shared_ptr<std::byte> allocate(std::size_t bytes) {
    void* data = nullptr;
    detail::require_success(cudaMalloc(&data, bytes), "allocating on the GPU");
    return {static_cast<std::byte*>(data), cudaFree};
  }

  static void copy(void* to, const void* from, std::size_t bytes) {
    detail::require_success(cudaMemcpy(to, from, bytes, cudaMemcpyDefault), "copying");
  }

  static void fill(const kernels::View& view, const Values& values, ValueKey key) { kernels::fill(view, values, key); }
  static void fill_guards(const kernels::Guards& guards, Dtype dtype) { kernels::fill_guards(guards, dtype); }
};

/// A view inside guards, laid out as a `StorageImage` is.
template <class Machine>
struct Guarded {
  static constexpr std::int64_t lead = detail::StorageImage::leading_bytes;

  Guarded(const Layout& layout, Dtype dtype, ValueKey key)
      : bytes(lead + detail::StorageImage::storage_size(layout, dtype) * item_size(dtype)),
        memory(Machine::allocate(static_cast<std::size_t>(bytes))),
        view{memory.get() + lead, layout, dtype},
        guards{memory.get(), bytes, key} {}

  [[nodiscard]] detail::Bytes read() const {
    detail::Bytes copy(static_cast<std::size_t>(bytes));
    Machine::copy(copy.data(), memory.get(), copy.size());
    return copy;
  }

  void write(detail::ByteView content) const { Machine::copy(memory.get(), content.data(), content.size()); }

  /// Changes the lowest bit of the element at a storage position.
  void disturb(std::int64_t position) const {
    std::byte* address = memory.get() + lead + position * item_size(view.dtype);
    std::byte first{};
    Machine::copy(&first, address, 1);
    first ^= std::byte{1};
    Machine::copy(address, &first, 1);
  }

  std::int64_t bytes;
  std::shared_ptr<std::byte> memory;
  kernels::View view;
  kernels::Guards guards;
};

}  // namespace stridecheck::testing
