// Tests your own collectives from GoogleTest.

#include <gtest/gtest.h>

#include <stridecheck/collectives.hpp>

namespace {

struct MyComm {
  explicit MyComm(stridecheck::Rank& rank) : group(rank.group()) {}

  void all_reduce(at::Tensor& tensor, stridecheck::ReduceOp op) const {
    stridecheck::SafeCollectives(group).all_reduce(tensor, op);  // Your own goes here.
  }

  stridecheck::Group group;
};

}  // namespace

TEST(MyComm, EqualsOneDevice) {
  const stridecheck::Result result = stridecheck::check_collectives<MyComm>({.world = 2, .seed = 1, .cases = 300});
  EXPECT_TRUE(result.passed()) << result;
}

// Ranks are copies of this program, so it needs a main of its own.
int main(int argc, char** argv) {
  stridecheck::serve_ranks_if_asked();
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
