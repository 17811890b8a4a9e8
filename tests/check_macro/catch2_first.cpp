// clang-format off
#include <stridecheck/catch2.hpp>
#include <c10/util/Logging.h>
// clang-format on

TEST_CASE("catch2_first") {
  CHECK(1 + 1 == 3);
  SUCCEED("the test goes on");
}
