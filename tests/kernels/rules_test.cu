// The kernels' arithmetic against the plain value function of layout/values.hpp. It needs no GPU.

#include <algorithm>
#include <array>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <cstdint>
#include <stridecheck/kernels/chunk_rule.cuh>
#include <stridecheck/kernels/sweep.cuh>
#include <stridecheck/kernels/word_rule.cuh>
#include <stridecheck/layout/draw.hpp>
#include <vector>

using namespace stridecheck;
using namespace stridecheck::detail;

namespace {

/// Requires that each word gets the plain function's bits, alone and in each form of a chunk.
void require_plain_bits(Dtype dtype, const Values& values, const std::vector<std::uint32_t>& words) {
  CAPTURE(name(dtype), values.pattern, values.limit, values.exponent);
  with_bits_of(dtype, [&]<class Bits>(Bits /*type*/) {
    constexpr std::size_t lanes = lanes_of<Bits>;
    using Lanes = std::array<Bits, lanes>;
    const ValueRule<Bits> rule(dtype, values);
    const ChunkRule<Bits> chunk_rule(rule);
    for (std::size_t first = 0; first < words.size(); first += lanes) {
      const auto chunk = make_lanes<lanes>([&](std::size_t lane) { return words[(first + lane) % words.size()]; });
      const Lanes expected =
          map_lanes(chunk, [&](std::uint32_t word) { return static_cast<Bits>(scalar_bits(dtype, values, word)); });
      CAPTURE(chunk);
      REQUIRE(map_lanes(chunk, rule) == expected);
      REQUIRE(same_bits<Lanes>(chunk_rule(chunk)) == expected);
      if (!chunk_rule.has_quick_form()) continue;
      const Chunk quick = chunk_rule.with_quick_form([&](auto quick_form) { return quick_form(chunk); });
      REQUIRE(same_bits<Lanes>(quick) == expected);
    }
  });
}

/// The extreme words, the two on each side of some steps from one of `count` numbers to the next, and random ones.
std::vector<std::uint32_t> telling_words(Choices& choices, std::int64_t count) {
  std::vector<std::uint32_t> words{0, 1, ~1U, ~0U};
  for (int i = 0; i < 12; ++i) {
    const auto step = static_cast<std::uint32_t>((choices.between<std::int64_t>(0, count - 1) << 32) / count);
    words.insert(words.end(), {step - 1, step, step + 1, step + 2, choices.word()});
  }
  return words;
}

/// Small numbers that the dtype holds exactly, often with the widest limit or the most extreme exponent.
Values draw_small_numbers(Choices& choices, Dtype dtype, Pattern pattern) {
  const std::int64_t exact = (std::int64_t{1} << std::min(facts(dtype).digits, 31)) - (is_floating(dtype) ? 0 : 1);
  const auto widest = static_cast<int>(std::min<std::int64_t>(exact, INT32_MAX));
  const int limit =
      choices.percent(30) ? widest : choices.between(1, choices.percent(50) ? widest : std::min(widest, 7));
  const double largest = is_floating(dtype) ? largest_finite(dtype) : widest;
  const int lowest = is_floating(dtype) ? std::max(std::ilogb(smallest_subnormal(dtype)), -1022) : 0;
  const int highest = std::ilogb(largest / limit);
  const std::array exponents{lowest, 0, highest, choices.between(lowest, highest)};
  return {pattern, limit, choices.pick(exponents)};
}

}  // namespace

TEST_CASE("small numbers have the plain function's bits, from subnormal to the largest") {
  Choices choices(1);
  for (const Dtype dtype : all_dtypes) {
    if (is_complex(dtype)) continue;
    for (int i = 0; i < 200; ++i) {
      const Values values = draw_small_numbers(choices, dtype, i % 2 == 0 ? Pattern::integers : Pattern::nonzero);
      const std::int64_t count = ValueRule<std::uint64_t>(dtype, values).choices;
      require_plain_bits(dtype, values, telling_words(choices, count));
    }
  }
}

TEST_CASE("the patterns of bits have the plain function's bits") {
  Choices choices(2);
  std::vector<std::uint32_t> words(2048);
  for (const Dtype dtype : all_dtypes) {
    if (is_complex(dtype)) continue;
    for (const Pattern pattern : {Pattern::sparse_bits, Pattern::dense_bits, Pattern::full_range, Pattern::guard}) {
      for (const int limit : {0, 1, 3}) {
        std::ranges::generate(words, [&] { return choices.word(); });
        require_plain_bits(dtype, {pattern, limit}, words);
      }
    }
  }
}

TEST_CASE("an index in two parts has the plain stream's word, also where their sum carries past 32 bits") {
  Choices choices(3);
  for (int i = 0; i < 5000; ++i) {
    const ValueKey key{choices.word(), choices.between(0, 15), choices.between(0, 100)};
    const bool for_guards = choices.percent(50);
    const WordStream plain(key, for_guards);
    const WordRule rule(key, for_guards);
    const std::uint32_t first = choices.word();
    const std::uint32_t advance = choices.word();
    CAPTURE(key.seed, key.rank, key.buffer, for_guards, first, advance);
    REQUIRE(rule(first / 2, advance / 2) == plain(first / 2 + advance / 2));
    const std::uint64_t far_first = (choices.between<std::uint64_t>(0, 3) << 32) | first;
    const std::uint64_t far_advance = (choices.between<std::uint64_t>(0, 3) << 32) | advance;
    REQUIRE(rule(far_first, far_advance) == plain(far_first + far_advance));
  }
}
