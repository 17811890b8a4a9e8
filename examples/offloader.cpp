// An offloader that keeps everything in pageable host memory.

#include <stridecheck/catch2.hpp>
#include <stridecheck/training.hpp>

namespace {

struct MyOffloader {
  explicit MyOffloader(stridecheck::Rank& /*rank*/) {}

  // `tensor.cpu()` would not copy a tensor that is on the CPU already, and the caller overwrites it.
  void store(int key, const at::Tensor& tensor, stridecheck::Tier /*tier*/) {
    held[key] = at::empty(tensor.sizes(), tensor.dtype()).copy_(tensor);
  }
  void accumulate(int key, const at::Tensor& tensor) { held.at(key) += tensor.cpu(); }
  void load(int key, at::Tensor& tensor) const { tensor.copy_(held.at(key)); }

  std::map<int, at::Tensor> held;
};

}  // namespace

TEST_CASE("my offloader gives back what it was given") {
  REQUIRE_THAT(stridecheck::check_offload<MyOffloader>({.seed = 1, .cases = 60}), stridecheck::Passes());
}
