#pragma once

#include <cuda_runtime.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <stridecheck/kernels/intrinsics.cuh>
#include <utility>

// A chunk is the 16 bytes that a thread loads or stores at once, and each number in it has a lane.
//
// A GPU's registers have 32 bits and no addresses. So a chunk is kept as four whole words, and lanes are named only by
// constants: an array of bytes costs a mask and a shift for each, and one that a loop indexes may move to memory.
namespace stridecheck::detail {

using Chunk = uint4;

template <class Bits>
inline constexpr std::size_t lanes_of = sizeof(Chunk) / sizeof(Bits);

/// The logical indices of a chunk's numbers: each is its lane's `first` plus `advance`.
template <class Index, class Bits>
struct LaneIndices {
  std::array<Index, lanes_of<Bits>> first;
  Index advance;
};

/// The array of `of_lane(0)`, `of_lane(1)` and so on, made with no loop.
template <std::size_t lanes, class OfLane>
__host__ __device__ auto make_lanes(OfLane of_lane) {
  return [&]<std::size_t... lane>(std::index_sequence<lane...> /*each*/) {
    return std::array{of_lane(lane)...};
  }(std::make_index_sequence<lanes>());
}

template <class Item, std::size_t lanes, class Transform>
__host__ __device__ auto map_lanes(const std::array<Item, lanes>& items, Transform transform) {
  return make_lanes<lanes>([&](std::size_t lane) { return transform(items[lane]); });
}

template <class OfWord>
__host__ __device__ Chunk make_chunk(OfWord of_word) {
  return {of_word(0), of_word(1), of_word(2), of_word(3)};
}

/// The chunk that has the low bits of `bits_of(item)` in each item's lane. The other bits may hold anything.
template <class Bits, class Item, class BitsOf>
__host__ __device__ Chunk chunk_of(const std::array<Item, lanes_of<Bits>>& items, BitsOf bits_of) {
  const auto low_word = [&](std::size_t lane) { return static_cast<std::uint32_t>(bits_of(items[lane])); };
  return make_chunk([&](std::size_t word) {
    if constexpr (sizeof(Bits) == 1) {
      const std::uint32_t first_pair = pick_bytes(low_word(4 * word), low_word(4 * word + 1), low_bytes);
      const std::uint32_t second_pair = pick_bytes(low_word(4 * word + 2), low_word(4 * word + 3), low_bytes);
      return pick_bytes(first_pair, second_pair, low_halves);
    } else if constexpr (sizeof(Bits) == 2) {
      return pick_bytes(low_word(2 * word), low_word(2 * word + 1), low_halves);
    } else if constexpr (sizeof(Bits) == 4) {
      return low_word(word);
    } else {
      return static_cast<std::uint32_t>(static_cast<std::uint64_t>(bits_of(items[word / 2])) >> (32 * (word % 2)));
    }
  });
}

__host__ __device__ inline Chunk flipped(Chunk chunk, Chunk flips) {
  return {chunk.x ^ flips.x, chunk.y ^ flips.y, chunk.z ^ flips.z, chunk.w ^ flips.w};
}

__host__ __device__ inline Chunk masked(Chunk chunk, Chunk mask) {
  return {chunk.x & mask.x, chunk.y & mask.y, chunk.z & mask.z, chunk.w & mask.w};
}

__host__ __device__ inline bool is_equal(Chunk a, Chunk b) {
  const Chunk difference = flipped(a, b);
  return (difference.x | difference.y | difference.z | difference.w) == 0;
}

}  // namespace stridecheck::detail
