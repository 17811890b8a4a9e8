#pragma once

#include <cuda_runtime.h>
#include <numeric>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <stridecheck/kernels/chunk.cuh>
#include <stridecheck/kernels/walk.cuh>
#include <stridecheck/support/error.hpp>
#include <string>
#include <vector>

// Applies a task to every number of a view. A task has `data`, a per-thread `Tally`, and these members:
//
//   in_flight                            how many loads a thread issues before it uses the first
//   load(position)                       the 16 bytes there, if it reads any
//   with_values(use)                     returns `use(values_at)`, where `values_at(indices)` computes a chunk
//   chunk(position, loaded, values)      deals with all 16 bytes, or returns false
//   element(place, tally)                deals with one number
//   finish(tally)
namespace stridecheck::detail {

inline void require_success(cudaError_t status, const char* what) {
  if (status != cudaSuccess) throw Error(std::string(what) + " failed: " + cudaGetErrorString(status));
}

/// Finding a number's place costs more than its value does. So a thread finds one, and then takes equal steps from it.
template <class Index>
struct Repeats {
  ElementPlace<Index> step{};
  Index count = 1;
};

template <class Index, class Task>
struct ByElement {
  __host__ __device__ void operator()(Index thread, Index threads) const {
    typename Task::Tally tally;
    for (Index ordinal = thread; ordinal < walk.count; ordinal += threads) {
      const ElementPlace<Index> place = walk.locate(ordinal);
      for (Index repeat = 0; repeat < repeats.count; ++repeat) task.element(place.moved(repeats.step, repeat), tally);
    }
    task.finish(tally);
  }

  [[nodiscard]] std::int64_t useful_threads() const { return static_cast<std::int64_t>(walk.count); }

  Walk<Index> walk;
  Repeats<Index> repeats;
  Task task;
};

/// Cuts each run at 16-byte boundaries into slots. Its first and last may be partial, and go number by number.
template <class Index, class Task>
struct ByChunk {
  using Bits = typename Task::Bits;
  static constexpr Index lanes = lanes_of<Bits>;
  static constexpr Index in_flight = Task::in_flight;

  struct Slot {
    Index ordinal;
    Index position;
    Index length;
  };

  ByChunk(const Walk<Index>& of_view, const Repeats<Index>& to_take, const Task& to_do)
      : walk(of_view),
        repeats(to_take),
        task(to_do),
        slots_per_run(static_cast<std::int64_t>((walk.run_length + 2 * (lanes - 1)) / lanes)),
        slots(walk.count / walk.run_length * slots_per_run.value),
        misalignment(static_cast<Index>(reinterpret_cast<std::uintptr_t>(task.data) / sizeof(Bits) % lanes)) {}

  [[nodiscard]] __host__ __device__ Slot slot_at(Index slot) const {
    const Index run = slots_per_run.quotient(slot);
    const Index start = walk.locate(run * walk.run_length).position;
    const Index head = (start + misalignment) % lanes;
    const Index boundary = (slot - run * slots_per_run.value + 1) * lanes - head;
    const Index begin = boundary < lanes ? 0 : boundary - lanes;
    const Index end = boundary < walk.run_length ? boundary : walk.run_length;
    return {run * walk.run_length + begin, start + begin, end > begin ? end - begin : 0};
  }

  [[nodiscard]] __host__ __device__ auto indices_of(const Slot& slot) const {
    if (walk.left_on_innermost_axis(slot.ordinal) < lanes) {
      return make_lanes<lanes>(
          [&](std::size_t lane) { return walk.locate(slot.ordinal + static_cast<Index>(lane)).logical; });
    }
    // Along one axis the indices are evenly spaced, which saves the divisions for all lanes but one.
    const Index first = walk.locate(slot.ordinal).logical;
    return make_lanes<lanes>(
        [&](std::size_t lane) { return first + static_cast<Index>(lane) * walk.steps[0].logical; });
  }

  /// Returns a bit for each repeat that the task left over.
  [[nodiscard]] __host__ __device__ unsigned take_chunks(const Slot& slot) const {
    const auto first_indices = indices_of(slot);
    return task.with_values([&](auto values_at) { return take_repeats(slot, first_indices, values_at); });
  }

  template <class ValuesAt>
  [[nodiscard]] __host__ __device__ unsigned take_repeats(const Slot& slot,
                                                          const std::array<Index, lanes>& first_indices,
                                                          ValuesAt values_at) const {
    const auto position = [&](Index repeat) { return slot.position + repeat * repeats.step.position; };
    unsigned left_over = 0;
    for (Index first = 0; first < repeats.count; first += in_flight) {
      typename Task::Loaded loaded[in_flight];
#ifdef __CUDA_ARCH__
#pragma unroll
#endif
      for (Index i = 0; i < in_flight; ++i)
        loaded[i] = task.load(position(first + i < repeats.count ? first + i : first));
#ifdef __CUDA_ARCH__
#pragma unroll
#endif
      for (Index i = 0; i < in_flight; ++i) {
        const LaneIndices<Index, Bits> indices{first_indices, (first + i) * repeats.step.logical};
        if (first + i < repeats.count && !task.chunk(position(first + i), loaded[i], values_at(indices)))
          left_over |= 1U << (first + i);
      }
    }
    return left_over;
  }

  __host__ __device__ void operator()(Index thread, Index threads) const {
    typename Task::Tally tally;
    for (Index number = thread; number < slots; number += threads) {
      const Slot slot = slot_at(number);
      const unsigned left_over = slot.length == lanes ? take_chunks(slot) : ~0U;
      for (Index lane = 0; lane < slot.length && left_over != 0; ++lane) {
        const ElementPlace<Index> place = walk.locate(slot.ordinal + lane);
        for (Index repeat = 0; repeat < repeats.count; ++repeat) {
          if ((left_over >> repeat & 1) != 0) task.element(place.moved(repeats.step, repeat), tally);
        }
      }
    }
    task.finish(tally);
  }

  [[nodiscard]] std::int64_t useful_threads() const { return static_cast<std::int64_t>(slots); }

  Walk<Index> walk;
  Repeats<Index> repeats;
  Task task;
  Divisor<Index> slots_per_run;
  Index slots;
  Index misalignment;
};

inline constexpr unsigned block_threads = 256;

template <class Index, class Job>
__global__ void __launch_bounds__(block_threads) run_job(const __grid_constant__ Job job) {
  job(blockIdx.x * Index{block_threads} + threadIdx.x, gridDim.x * Index{block_threads});
}

/// Runs a job on a stream. The tests have another launcher, which runs the same code on the CPU.
struct OnStream {
  static constexpr unsigned fewest_to_cut = 1 << 19;  // Below that, threads are more use than repeats.

  template <class Index, class Job>
  void launch(const Job& job) const {
    constexpr std::int64_t most_blocks = 1 << 14;
    const auto blocks =
        static_cast<unsigned>(std::min((job.useful_threads() + block_threads - 1) / block_threads, most_blocks));
    run_job<Index><<<blocks, block_threads, 0, stream>>>(job);
    require_success(cudaGetLastError(), "launching a kernel");
  }

  cudaStream_t stream;
};

template <class Index, class Task, class Launcher>
void launch_walk(const Walk<Index>& walk, const Repeats<Index>& repeats, const Task& task, const Launcher& launcher) {
  if constexpr (Task::has_chunks) {
    if (task.takes_chunks() && walk.run_length >= 2 * lanes_of<typename Task::Bits>)
      return launcher.template launch<Index>(ByChunk<Index, Task>(walk, repeats, task));
  }
  launcher.template launch<Index>(ByElement<Index, Task>{walk, repeats, task});
}

/// Cuts the outermost long axis into equal parts, a whole number of chunks apart, and goes on with what is left.
template <class Index, class Task, class Launcher>
void sweep_with(std::vector<WalkAxis> axes, ElementPlace<Index> origin, const Task& task, const Launcher& launcher) {
  constexpr std::int64_t parts = 16;
  constexpr std::int64_t lanes = lanes_of<typename Task::Bits>;
  for (auto axis = axes.rbegin(); axis != axes.rend() && Walk<Index>(axes, origin).count >= launcher.fewest_to_cut;
       ++axis) {
    const std::int64_t size = axis->size;
    const std::int64_t granule = lanes / std::gcd(lanes, axis->stride);
    const std::int64_t part = size / parts / granule * granule;
    if (part == 0) continue;
    axis->size = part;
    const ElementPlace<Index> step = ElementPlace<Index>{}.moved(step_of<Index>(*axis), static_cast<Index>(part));
    launch_walk(Walk<Index>(axes, origin), {step, parts}, task, launcher);
    origin = origin.moved(step, parts);
    axis->size = size - part * parts;
    if (axis->size == 0) return;
  }
  launch_walk(Walk<Index>(axes, origin), {}, task, launcher);
}

/// Logical indices start at `first`.
template <class Task, class Launcher>
void sweep(const std::vector<WalkAxis>& axes, const Task& task, const Launcher& launcher, std::int64_t first = 0) {
  std::int64_t count = 1;
  std::int64_t reach = 0;
  for (const WalkAxis& axis : axes) {
    count *= axis.size;
    reach += (axis.size - 1) * std::max(axis.stride, axis.other);
  }
  if (std::max(first + count, reach) < std::int64_t{1} << 31) {
    sweep_with<std::uint32_t>(axes, {0, static_cast<std::uint32_t>(first)}, task, launcher);
  } else {
    sweep_with<std::uint64_t>(axes, {0, static_cast<std::uint64_t>(first)}, task, launcher);
  }
}

/// Calls `use(Bits{})` with the unsigned type that has the size of the dtype's real numbers.
template <class Use>
void with_bits_of(Dtype dtype, Use use) {
  switch (item_size(part_dtype(dtype))) {
    case 1: return use(std::uint8_t{});
    case 2: return use(std::uint16_t{});
    case 4: return use(std::uint32_t{});
    default: return use(std::uint64_t{});
  }
}

}  // namespace stridecheck::detail
