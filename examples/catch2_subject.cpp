// Tests your own collectives from Catch2, with its stock main.

#include <stridecheck/catch2.hpp>
#include <stridecheck/collectives.hpp>

namespace {

// Only the operations that the type has are tested.
struct MyComm {
  explicit MyComm(stridecheck::Rank& rank) : group(rank.group()) {}

  void broadcast(at::Tensor& tensor, int root) const {
    std::vector<at::Tensor> packed{at::empty(tensor.sizes(), tensor.options()).copy_(tensor)};
    group->broadcast(packed, {.rootRank = root})->wait();
    if (group->getRank() != root) tensor.copy_(packed[0]);  // Remove this line to see a finding.
  }

  stridecheck::Group group;
};

}  // namespace

TEST_CASE("my broadcast equals one device") {
  REQUIRE_THAT(stridecheck::check_collectives<MyComm>({.world = 2, .seed = 1, .cases = 300}), stridecheck::Passes());
}
