// clang-format off
#include <catch2/catch_test_macros.hpp>
#include <stridecheck/safe.hpp>
#include <c10/util/Logging.h>
// clang-format on

TEST_CASE("catch2_then_safe") {
  CHECK(1 + 1 == 3);
  SUCCEED("the test goes on");
}
