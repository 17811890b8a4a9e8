// clang-format off
#include <catch2/catch_test_macros.hpp>
#include <c10/util/Logging.h>
#include <stridecheck/catch2.hpp>
// clang-format on

TEST_CASE("torch_between") {
  CHECK(1 + 1 == 3);
  SUCCEED("the test goes on");
}
