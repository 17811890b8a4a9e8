// The generators alone: one kernel, one process, plain RapidCheck.

#include <stridecheck/generators.hpp>
#include <stridecheck/tensor/guarded_tensor.hpp>

namespace {

// The code under test.
void twice(const at::Tensor& input, at::Tensor output) { at::add_out(output, input, input); }

void check_twice() {
  using namespace stridecheck;
  const Layout input_layout = *gen::layout(Dtype::float32, Access::read);
  const Layout output_layout = *gen::layout(input_layout.shape, Dtype::float32, Access::write);
  const auto input = GuardedTensor::filled(input_layout, Dtype::float32, {Pattern::integers, 1000});
  const auto output = GuardedTensor::poisoned(output_layout, Dtype::float32, {.buffer = 1});

  twice(input.tensor(), output.tensor());

  RC_ASSERT(output.tensor().equal(input.initial_values() * 2));
  RC_ASSERT(input.damage(Access::read) == std::string());
  RC_ASSERT(output.damage(Access::write) == std::string());
}

}  // namespace

int main() { return rc::check("twice is right on every layout", check_twice) ? 0 : 1; }
