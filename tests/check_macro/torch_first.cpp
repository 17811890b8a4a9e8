// clang-format off
#include <c10/util/Logging.h>
#include <stridecheck/catch2.hpp>
// clang-format on

TEST_CASE("torch_first") {
  CHECK(1 + 1 == 3);
  SUCCEED("the test goes on");
}
