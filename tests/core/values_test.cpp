#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <set>
#include <stridecheck/layout/values.hpp>
#include <stridecheck/search/case_file.hpp>

using namespace stridecheck;
using namespace stridecheck::detail;

// Stored cases mean what they meant only while these stand. A change needs a new file format.
TEST_CASE("the value function has its golden values") {
  const WordStream words({1, 2, 3}, /*for_guards=*/false);
  CHECK(words(0) == 0x017091B6U);
  CHECK(words(1) == 0xC87D3200U);
  CHECK(words((std::uint64_t{1} << 32) + 1) == 0xFA3F324AU);
  CHECK(WordStream({1, 2, 3}, /*for_guards=*/true)(0) == 0xB57ED7EFU);

  std::string all_bits;
  for (const Dtype dtype : all_dtypes) {
    for (const Pattern pattern : {Pattern::integers, Pattern::nonzero, Pattern::sparse_bits, Pattern::dense_bits,
                                  Pattern::full_range, Pattern::guard}) {
      const Values values{pattern, 3, is_floating(dtype) ? -1 : 0};
      for (std::uint64_t index = 0; index < 200; ++index)
        all_bits += cat(scalar_bits(part_dtype(dtype), values, words(index)), ' ');
    }
  }
  CHECK(text_hash(all_bits) == 0xE3C2F3E1U);
}

TEST_CASE("every finite value of the narrow floats decodes and encodes back") {
  for (const Dtype dtype : {Dtype::float8_e4m3fn, Dtype::float8_e5m2, Dtype::float16, Dtype::bfloat16}) {
    std::uint64_t wrong = 0;
    for (std::uint64_t bits = 0; bits < 2 * sign_bit(dtype); ++bits) {
      const double value = decode(dtype, bits);
      if (std::isfinite(value) && value != 0 && encode_exact(dtype, value) != bits) ++wrong;
    }
    CHECK(wrong == 0);
  }
  CHECK(largest_finite(Dtype::float8_e4m3fn) == 448);
  CHECK(largest_finite(Dtype::float8_e5m2) == 57344);
  CHECK(largest_finite(Dtype::float16) == 65504);
  CHECK(smallest_subnormal(Dtype::float16) == std::ldexp(1, -24));
  CHECK(largest_finite(Dtype::float64) == std::numeric_limits<double>::max());
}

TEST_CASE("full-range values include NaN, both infinities, both zeros and subnormals") {
  const WordStream words({}, /*for_guards=*/false);
  for (const Dtype dtype : {Dtype::float8_e5m2, Dtype::float16, Dtype::bfloat16, Dtype::float32, Dtype::float64}) {
    std::set<std::string> seen;
    for (std::uint64_t index = 0; index < 500; ++index) {
      const double value = decode(dtype, scalar_bits(dtype, {Pattern::full_range}, words(index)));
      if (!std::isfinite(value) || value == 0) {
        seen.insert(number_text(value));
      } else if (std::abs(value) < smallest_normal(dtype)) {
        seen.insert("subnormal");
      }
    }
    CHECK(seen == std::set<std::string>{"nan", "inf", "-inf", "0", "-0", "subnormal"});
  }
}
