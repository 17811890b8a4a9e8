#pragma once

#include <cstdint>
#include <numeric>

namespace stridecheck {

/// One of `count` jobs that share out the draws of one run.
struct Shard {
  int index = 0;
  int count = 1;
};

namespace detail {

/// The number of the draw that a shard makes at its own turn `turn`, where draw i is of operation i mod `operations`.
///
/// Invariants:
/// - Of each `shard.count` draws in a row, starting from 0, each shard makes one.
/// - A shard's first `operations` draws are of all the operations.
inline std::int64_t draw_number(const Shard& shard, std::int64_t turn, std::int64_t operations) {
  const std::int64_t shards = shard.count;
  // A fixed place in the row would meet only some operations if the two counts have a common factor. So the place
  // moves on by one whenever its operations would start to repeat.
  const std::int64_t common_factor = std::gcd(shards, operations);
  const std::int64_t turns_at_one_place = operations / common_factor;
  const std::int64_t moves = (turn / turns_at_one_place) % common_factor;
  return turn * shards + (shard.index + moves) % shards;
}

}  // namespace detail
}  // namespace stridecheck
