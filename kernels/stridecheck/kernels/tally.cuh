#pragma once

#include <cstdint>
#include <stridecheck/kernels/sweep.cuh>
#include <stridecheck/kernels/value_rule.cuh>
#include <stridecheck/layout/device_checks.hpp>

namespace stridecheck::detail {

/// Shared by all threads. A right tensor never touches it.
struct Totals {
  using Word = unsigned long long;  // As CUDA's atomics have it.
  static constexpr int kept = 4;
  static constexpr Word none = ~Word{0};

  Word wrong = 0;
  Word worst_bits = 0;
  Word lowest[kept] = {none, none, none, none};

  /// Each slot keeps the lower of itself and the newcomer, and passes the other on.
  __host__ __device__ void note_index(Word index) {
    if (index >= *static_cast<volatile Word*>(&lowest[kept - 1])) return;
    for (int slot = 0; slot < kept && index != none; ++slot) {
#ifdef __CUDA_ARCH__
      const Word old = atomicMin(&lowest[slot], index);
#else
      const Word old = lowest[slot];
      lowest[slot] = index < old ? index : old;
#endif
      index = old > index ? old : index;
    }
  }

  /// The bits of doubles that are not negative are ordered as the doubles are.
  __host__ __device__ void add(Word count, double worst) {
#ifdef __CUDA_ARCH__
    atomicAdd(&wrong, count);
    atomicMax(&worst_bits, same_bits<Word>(worst));
#else
    wrong += count;
    worst_bits = same_bits<Word>(worst) > worst_bits ? same_bits<Word>(worst) : worst_bits;
#endif
  }

  /// `parts` real numbers make an element, and `shift` is the index of the first.
  [[nodiscard]] kernels::Summary summary(int parts, std::int64_t shift = 0) const {
    kernels::Summary result{static_cast<std::int64_t>(wrong), {}, same_bits<double>(worst_bits)};
    for (const Word index : lowest) {
      if (index == none) break;
      const std::int64_t element = static_cast<std::int64_t>(index) / parts + shift;
      if (result.first_wrong.empty() || result.first_wrong.back() != element) result.first_wrong.push_back(element);
    }
    return result;
  }
};

/// What the checking tasks share.
template <class OfSize>
struct Checker {
  using Bits = OfSize;

  struct Tally {
    Totals::Word wrong = 0;
    double worst = 0;
  };

  __host__ __device__ void finish(const Tally& tally) const {
    if (tally.wrong > 0) totals->add(tally.wrong, tally.worst);
  }

  [[nodiscard]] __host__ __device__ static Chunk chunk_at(const Bits* address) {
    return *reinterpret_cast<const Chunk*>(address);
  }

  __host__ __device__ void count_wrong(std::uint64_t index, double got, double expected, Tally& tally) const {
    const double error = got == expected || (got != got && expected != expected) ? 0 : fabs(got - expected);
    tally.worst = error != error ? INFINITY : fmax(tally.worst, error);
    ++tally.wrong;
    totals->note_index(index);
  }

  __host__ __device__ void judge_number(std::uint64_t index, double got, double expected, Tally& tally) const {
    if (got == expected || (got != got && expected != expected)) return;
    const bool is_near =
        fabs(expected) < INFINITY && fabs(got - expected) <= tolerance.absolute + tolerance.relative * fabs(expected);
    if (!is_near) count_wrong(index, got, expected, tally);
  }

  __host__ __device__ void judge_bits(std::uint64_t index, Bits got, Bits expected, Tally& tally) const {
    if (got == expected || (format.is_bool && got != 0 && expected != 0)) return;
    if (format.floating && !tolerance.same_bits)
      return judge_number(index, format.number(got), format.number(expected), tally);
    count_wrong(index, format.number(got), format.number(expected), tally);
  }

  const Bits* data;
  Format<Bits> format;
  kernels::Tolerance tolerance;
  Totals* totals;
};

}  // namespace stridecheck::detail
