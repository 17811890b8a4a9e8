// The kernels on 1 GiB tensors, each as a share of the bytes a second of a device-to-device copy.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <exception>
#include <vector>

#include "../kernels/machines.cuh"

using namespace stridecheck;
using testing::Gpu;

namespace {

constexpr std::int64_t tensor_bytes = std::int64_t{1} << 30;

/// The median, as the host sees it: from the call until its result is there.
template <class Work>
double seconds_for(Work work) {
  std::vector<double> times;
  for (int run = 0; run < 16; ++run) {
    const auto start = std::chrono::steady_clock::now();
    work();
    detail::require_success(cudaDeviceSynchronize(), "the benchmark");
    times.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

void run() {
  const auto first = Gpu::allocate(2 * tensor_bytes + 256);
  const auto second = Gpu::allocate(2 * tensor_bytes + 256);
  Gpu gpu;
  const double copy_rate =
      2.0 * tensor_bytes / seconds_for([&] { Gpu::copy(second.get(), first.get(), tensor_bytes); });
  cudaDeviceProp properties{};
  cudaGetDeviceProperties(&properties, 0);
  std::printf("%s: a copy moves %.0f GB/s, read and written\n", properties.name, copy_rate / 1e9);
  std::printf("%-37s %6s %7s %10s %11s %14s\n", "", "fill", "verify", "verify ms", "two tensors", "two tensors ms");
  const auto row = [&](const char* label, Dtype dtype, const Layout& layout, Values values = {Pattern::integers, 7}) {
    const kernels::View view{first.get(), layout, dtype};
    const kernels::View twin{second.get(), layout, dtype};
    const auto share = [&](double seconds) {
      return 100 * static_cast<double>(layout.size() * item_size(dtype)) / seconds / copy_rate;
    };
    const auto require_right = [](const kernels::Summary& summary) {
      if (summary.wrong > 0) throw Error("a filled tensor did not verify");
    };
    kernels::fill(twin, values, {});
    const double fill = seconds_for([&] { kernels::fill(view, values, {}); });
    const double verify = seconds_for([&] { require_right(gpu.verify(view, kernels::Sources{values, {{}}})); });
    const double both = seconds_for([&] { require_right(gpu.verify(view, twin)); });
    std::printf("%-13s %-23s %5.0f%% %6.0f%% %10.3f %10.0f%% %14.3f\n", std::string(name(dtype)).c_str(), label,
                share(fill), share(verify), 1e3 * verify, 2 * share(both), 1e3 * both);
  };
  constexpr std::int64_t side = 1 << 14;
  row("dense", Dtype::float32, Layout::contiguous({side, side}));
  row("transposed", Dtype::float32, {{side, side}, {1, side}});
  row("channels-last, 64", Dtype::float32, {{64, 64, 256, 256}, {1 << 22, 1, 1 << 14, 64}});
  row("channels-last, 3", Dtype::float32, {{85, 3, 1024, 1024}, {3 << 20, 1, 3 << 10, 3}});
  row("misaligned", Dtype::float32, {{side * side}, {1}, 1});
  row("padded rows", Dtype::float32, {{side, side}, {side + 3, 1}});
  row("every other element", Dtype::float32, {{side * side}, {2}});
  row("dense, full range", Dtype::float32, Layout::contiguous({side, side}), {});
  const auto dense = [](Dtype dtype) { return Layout::contiguous({tensor_bytes / item_size(dtype)}); };
  for (const Dtype dtype : {Dtype::float64, Dtype::complex64, Dtype::int32, Dtype::bfloat16, Dtype::float16,
                            Dtype::int16, Dtype::int8, Dtype::uint8, Dtype::float8_e4m3fn, Dtype::float8_e5m2})
    row("dense", dtype, dense(dtype));
  row("dense", Dtype::boolean, dense(Dtype::boolean), {Pattern::integers, 1});
  for (const Dtype dtype : {Dtype::bfloat16, Dtype::int8, Dtype::float8_e4m3fn}) {
    const std::int64_t rows = tensor_bytes / item_size(dtype) / side;
    row("transposed", dtype, {{side, rows}, {1, side}});
    row("dense, nonzero", dtype, dense(dtype), {Pattern::nonzero, 7});
    row("dense, full range", dtype, dense(dtype), {});
  }
  row("2 GiB, 64-bit indices", Dtype::int8, Layout::contiguous({2 * tensor_bytes}));
}

}  // namespace

int main() {
  try {
    run();
  } catch (const std::exception& error) {
    static_cast<void>(std::fprintf(stderr, "%s\n", error.what()));
    return 2;
  }
}
