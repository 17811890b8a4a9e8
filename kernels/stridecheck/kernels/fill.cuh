#pragma once

#include <cstdint>
#include <stridecheck/kernels/sweep.cuh>
#include <stridecheck/kernels/view.cuh>

namespace stridecheck {
namespace detail {

template <class OfSize>
struct FillTask {
  using Bits = OfSize;
  struct Tally {};
  struct Loaded {};
  static constexpr bool has_chunks = true;
  static constexpr unsigned in_flight = 1;

  [[nodiscard]] bool takes_chunks() const { return true; }
  [[nodiscard]] __host__ __device__ Loaded load(std::uint64_t /*position*/) const { return {}; }
  __host__ __device__ void finish(Tally /*tally*/) const {}

  template <class Use>
  [[nodiscard]] __host__ __device__ auto with_values(Use use) const {
    return with_stored_values(chunk_rule, words, flips, use);
  }

  [[nodiscard]] __host__ __device__ bool chunk(std::uint64_t position, Loaded /*loaded*/, Chunk values) const {
    *reinterpret_cast<Chunk*>(data + position) = values;
    return true;
  }

  template <class Index>
  __host__ __device__ void element(const ElementPlace<Index>& place, Tally& /*tally*/) const {
    data[place.position] = rule(words(place.logical)) ^ flips.at(place.logical);
  }

  Bits* data;
  ValueRule<Bits> rule;
  WordRule words;
  Flips<Bits> flips;
  ChunkRule<Bits> chunk_rule{rule};
};

/// Where elements share an address the last one's value stands, so this goes by address.
template <class Bits>
struct OverlapFillTask : FillTask<Bits> {
  static constexpr bool has_chunks = false;

  template <class Index>
  __host__ __device__ void element(const ElementPlace<Index>& place, typename FillTask<Bits>::Tally& tally) const {
    const std::int64_t index = occupancy.last_index_at(static_cast<std::int64_t>(place.position));
    if (index != Occupancy::nobody)
      FillTask<Bits>::element(ElementPlace<std::uint64_t>{place.position, static_cast<std::uint64_t>(index)}, tally);
  }

  Occupancy occupancy;
};

template <class Launcher>
void fill_view(const kernels::View& view, const Values& values, WordRule words, const Launcher& launcher) {
  const auto axes = axes_of(view.layout, view.dtype, view.layout);
  if (view.layout.size() == 0) return;
  const std::int64_t first = view.first_index * part_count(view.dtype);
  with_bits_of(view.dtype, [&]<class Bits>(Bits /*type*/) {
    const FillTask<Bits> task{first_number<Bits>(view), {part_dtype(view.dtype), values}, words, Flips<Bits>(view)};
    if (view.layout.is_unique()) return sweep(axes, task, launcher, first);
    Occupancy occupancy(axes);
    occupancy.broadcast_index += first;
    sweep({{occupancy.span, 1, 1, 1}}, OverlapFillTask<Bits>{task, occupancy}, launcher);
  });
}

inline kernels::View view_of(const kernels::Guards& guards, Dtype dtype) {
  return {guards.begin, Layout::contiguous({guards.bytes / item_size(dtype)}), dtype};
}

}  // namespace detail

namespace kernels {

/// Gives each element the value that `GuardedTensor::filled` does on the CPU. It does not wait for the stream.
inline void fill(const View& view, const Values& values, ValueKey key, cudaStream_t stream = nullptr) {
  detail::fill_view(view, values, {key, /*for_guards=*/false}, detail::OnStream{stream});
}

/// Fills every byte, so it comes before `fill`.
inline void fill_guards(const Guards& guards, Dtype dtype, cudaStream_t stream = nullptr) {
  detail::fill_view(detail::view_of(guards, dtype), {Pattern::guard}, {guards.key, /*for_guards=*/true},
                    detail::OnStream{stream});
}

}  // namespace kernels
}  // namespace stridecheck
