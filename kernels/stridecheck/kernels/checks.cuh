#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <stridecheck/kernels/fill.cuh>
#include <stridecheck/kernels/tally.cuh>
#include <stridecheck/support/device.hpp>
#include <utility>
#include <vector>

namespace stridecheck::detail {

template <class Bits>
struct SourcesTask : Checker<Bits> {
  using Loaded = Chunk;
  using Combine = kernels::Combine;
  static constexpr bool has_chunks = true;
  // Sixteen hashes take as long as a load does, so for 8-bit numbers more loads would only use up registers.
  static constexpr unsigned in_flight = sizeof(Bits) == 1 ? 2 : 4;

  /// Small numbers add up as integers. Any other reduction goes number by number.
  [[nodiscard]] bool takes_chunks() const {
    const bool adds_exactly = rule.is_small_number() && combine == Combine::sum && !flips.any() &&
                              !rule.format.is_bool && rule.scale >= (rule.format.floating ? 0 : 1) &&
                              std::int64_t{rule.limit} * count <= std::int64_t{1}
                                                                      << std::min(rule.format.fraction + 1, 30);
    return scale == 1 && (count == 1 || adds_exactly);
  }

  [[nodiscard]] __host__ __device__ Loaded load(std::uint64_t position) const {
    return this->chunk_at(this->data + position);
  }

  template <class Use>
  [[nodiscard]] __host__ __device__ auto with_values(Use use) const {
    if (count == 1) return with_stored_values(chunk_rule, words[0], flips, use);
    return use([&](const auto& indices) { return sums_at(indices); });
  }

  [[nodiscard]] __host__ __device__ bool chunk(std::uint64_t /*position*/, Loaded got, Chunk values) const {
    return is_equal(got, values);
  }

  template <class Index>
  [[nodiscard]] __host__ __device__ Chunk sums_at(const LaneIndices<Index, Bits>& indices) const {
    typename ChunkRule<Bits>::Numbers sums{};
    for (int source = 0; source < count; ++source) {
      const auto terms = chunk_rule.small_numbers(words_at(words[source], indices));
      sums = make_lanes<lanes_of<Bits>>([&](std::size_t lane) { return sums[lane] + terms[lane]; });
    }
    return chunk_rule.encoded(sums);
  }

  template <class Index>
  __host__ __device__ void element(const ElementPlace<Index>& place, typename Checker<Bits>::Tally& tally) const {
    const auto got = static_cast<Bits>(this->data[place.position] ^ flips.at(place.logical));
    if (count == 1 && scale == 1) return this->judge_bits(place.logical, got, rule(words[0](place.logical)), tally);
    if (!rule.format.floating) return this->judge_bits(place.logical, got, integer_result(place.logical), tally);
    this->judge_number(place.logical, rule.format.number(got), real_result(place.logical) * scale, tally);
  }

  [[nodiscard]] __host__ __device__ double real_result(std::uint64_t index) const {
    double result = rule.format.number(rule(words[0](index)));
    for (int source = 1; source < count; ++source) {
      const double term = rule.format.number(rule(words[source](index)));
      result = combine == Combine::sum       ? result + term
               : combine == Combine::product ? result * term
               : combine == Combine::min     ? fmin(result, term)
                                             : fmax(result, term);
    }
    return result;
  }

  [[nodiscard]] __host__ __device__ Bits integer_result(std::uint64_t index) const {
    Bits result = rule(words[0](index));
    for (int source = 1; source < count; ++source) {
      const Bits term = rule(words[source](index));
      const bool is_lower = rule.format.integer(term) < rule.format.integer(result);
      switch (combine) {
        case Combine::sum: result += term; break;
        case Combine::product: result = static_cast<Bits>(std::uint64_t{result} * term); break;
        case Combine::min: result = is_lower ? term : result; break;
        case Combine::max: result = is_lower ? result : term; break;
        case Combine::band: result &= term; break;
        case Combine::bor: result |= term; break;
        case Combine::bxor: result ^= term; break;
      }
    }
    return result;
  }

  ValueRule<Bits> rule;
  Flips<Bits> flips;
  std::array<WordRule, max_world> words;
  int count;
  Combine combine;
  double scale;
  ChunkRule<Bits> chunk_rule{rule};
};

template <class Bits>
struct TensorTask : Checker<Bits> {
  struct Loaded {
    Chunk got;
    Chunk expected;
  };
  static constexpr bool has_chunks = true;
  static constexpr unsigned in_flight = 4;

  [[nodiscard]] bool takes_chunks() const { return lies_alike; }

  [[nodiscard]] __host__ __device__ Loaded load(std::uint64_t position) const {
    return {this->chunk_at(this->data + position), this->chunk_at(other + position)};
  }

  /// The expected values are loaded, so none are computed.
  template <class Use>
  [[nodiscard]] __host__ __device__ auto with_values(Use use) const {
    return use([](const auto& /*indices*/) { return Chunk{}; });
  }

  [[nodiscard]] __host__ __device__ bool chunk(std::uint64_t /*position*/, const Loaded& loaded,
                                               Chunk /*values*/) const {
    return is_equal(loaded.got, loaded.expected);
  }

  template <class Index>
  __host__ __device__ void element(const ElementPlace<Index>& place, typename Checker<Bits>::Tally& tally) const {
    this->judge_bits(place.logical, this->data[place.position] ^ flips.at(place.logical),
                     other[place.other] ^ other_flips.at(place.logical), tally);
  }

  const Bits* other;
  Flips<Bits> flips;
  Flips<Bits> other_flips;
  bool lies_alike;
};

/// Walks a stretch of the guards that begins `first` numbers into them.
template <class Bits>
struct GuardTask : Checker<Bits> {
  static constexpr bool has_chunks = false;

  template <class Index>
  __host__ __device__ void element(const ElementPlace<Index>& place, typename Checker<Bits>::Tally& tally) const {
    const std::uint64_t index = first + place.position;
    const Bits expected = rule(words(index));
    if (this->data[index] != expected &&
        occupancy.last_index_at(static_cast<std::int64_t>(index) - view_start) == Occupancy::nobody)
      this->count_wrong(index, this->format.number(this->data[index]), this->format.number(expected), tally);
  }

  ValueRule<Bits> rule;
  WordRule words;
  Occupancy occupancy;
  std::int64_t view_start;
  std::uint64_t first;
};

template <class Bits>
Checker<Bits> checker_for(const kernels::View& view, kernels::Tolerance tolerance, Totals* totals) {
  return {first_number<Bits>(view), Format<Bits>(part_dtype(view.dtype)), tolerance, totals};
}

template <class Launcher>
void check_sources(const kernels::View& view, const kernels::Sources& sources, kernels::Tolerance tolerance,
                   Totals* totals, const Launcher& launcher) {
  const auto count = static_cast<int>(sources.keys.size());
  const bool is_defined =
      count == 1 || (is_complex(view.dtype) ? sources.combine == kernels::Combine::sum
                                            : !is_floating(view.dtype) || sources.combine < kernels::Combine::band);
  if (count < 1 || count > max_world) throw Error("expected values need 1 to " + std::to_string(max_world) + " keys");
  if (!is_defined || (sources.scale != 1 && !is_floating(view.dtype)))
    throw Error("that reduction or scale has no meaning for " + std::string(name(view.dtype)) +
                "; compare with a tensor");
  if (!view.layout.is_unique())
    throw Error("elements that share an address cannot each hold their own value; compare with a tensor");
  const auto axes = axes_of(view.layout, view.dtype, view.layout);
  if (view.layout.size() == 0) return;
  const auto words = [&]<std::size_t... i>(std::index_sequence<i...> /*each*/) {
    return std::array{WordRule(sources.keys[i % sources.keys.size()], /*for_guards=*/false)...};
  }(std::make_index_sequence<max_world>());
  with_bits_of(view.dtype, [&]<class Bits>(Bits /*type*/) {
    sweep(axes,
          SourcesTask<Bits>{checker_for<Bits>(view, tolerance, totals),
                            {part_dtype(view.dtype), sources.values},
                            Flips<Bits>(view),
                            words,
                            count,
                            sources.combine,
                            sources.scale},
          launcher, view.first_index * part_count(view.dtype));
  });
}

template <class Launcher>
void check_tensor(const kernels::View& view, const kernels::View& expected, kernels::Tolerance tolerance,
                  Totals* totals, const Launcher& launcher) {
  if (view.layout.shape != expected.layout.shape || view.dtype != expected.dtype)
    throw Error("the two tensors differ in shape or dtype; convert the expected one first");
  const auto axes = axes_of(view.layout, view.dtype, expected.layout);
  if (view.layout.size() == 0) return;
  with_bits_of(view.dtype, [&]<class Bits>(Bits /*type*/) {
    const Bits* other = first_number<Bits>(expected);
    const auto apart =
        reinterpret_cast<std::uintptr_t>(other) - reinterpret_cast<std::uintptr_t>(first_number<Bits>(view));
    const bool lies_alike =
        apart % 16 == 0 && view.layout.negative == expected.layout.negative &&
        view.layout.conjugate == expected.layout.conjugate &&
        std::all_of(axes.begin(), axes.end(), [](const WalkAxis& axis) { return axis.stride == axis.other; });
    sweep(axes,
          TensorTask<Bits>{checker_for<Bits>(view, tolerance, totals), other, Flips<Bits>(view), Flips<Bits>(expected),
                           lies_alike},
          launcher);
  });
}

/// In elements.
inline std::int64_t guards_before(const kernels::View& view, const kernels::Guards& guards) {
  return (static_cast<const char*>(view.storage) - static_cast<const char*>(guards.begin)) / item_size(view.dtype);
}

template <class Launcher>
void check_guards(const kernels::View& view, const kernels::Guards& guards, Totals* totals, const Launcher& launcher) {
  const std::int64_t parts = part_count(view.dtype);
  const std::int64_t start = (guards_before(view, guards) + view.layout.offset) * parts;
  const std::int64_t span = view.layout.required_span_size() * parts;
  const std::int64_t total = guards.bytes / item_size(view.dtype) * parts;
  if (start < 0 || start + span > total)
    throw Error("the view does not lie inside its guards; check their begin and size");
  Occupancy occupancy(axes_of(view.layout, view.dtype, view.layout));
  occupancy.span = span;
  // A dense view has no guard between its ends.
  const std::int64_t skipped = view.layout.is_unique() && view.layout.is_exhaustive() ? span : 0;
  with_bits_of(view.dtype, [&]<class Bits>(Bits /*type*/) {
    for (const auto& [begin, end] : {std::pair(std::int64_t{0}, start), std::pair(start + skipped, total)}) {
      const GuardTask<Bits> task{checker_for<Bits>(view_of(guards, view.dtype), {}, totals),
                                 {part_dtype(view.dtype), {Pattern::guard}},
                                 {guards.key, /*for_guards=*/true},
                                 occupancy,
                                 start,
                                 static_cast<std::uint64_t>(begin)};
      if (begin < end) sweep({{end - begin, 1, 1, 1}}, task, launcher);
    }
  });
}

}  // namespace stridecheck::detail
