#include <stridecheck/generators.hpp>
#include <stridecheck/reports.hpp>

int main() {
  const bool holds = rc::check("a layout that is written has room for each element", [] {
    const auto layout = *stridecheck::gen::layout(stridecheck::Dtype::float32, stridecheck::Access::write);
    RC_ASSERT(layout.required_span_size() >= layout.size());
  });
  return holds ? 0 : 1;
}
