// The smallest engine: data-parallel SGD in float32.

#include <stridecheck/catch2.hpp>
#include <stridecheck/safe.hpp>
#include <stridecheck/training.hpp>

namespace {

struct MyEngine {
  // An empty spec asks for float32 and plain SGD only.
  static stridecheck::EngineSpec spec() { return {}; }

  MyEngine(stridecheck::Rank& rank, const stridecheck::TrainingCase& given_plan, stridecheck::Model& given_model)
      : comm(rank.group()), plan(given_plan), model(given_model) {
    for (const at::Tensor& parameter : model.parameters) comm.broadcast(parameter, 0);
    for (const at::Tensor& buffer : model.buffers) comm.broadcast(buffer, 0);
  }

  stridecheck::StepReport step(const std::vector<stridecheck::Batch>& batches) {
    for (const stridecheck::Batch& batch : batches) (model.loss(batch) / plan.accumulation).backward();
    for (std::size_t i = 0; i < model.parameters.size(); ++i) {
      const at::Tensor& parameter = model.parameters[i];
      const at::Tensor gradient = parameter.grad().defined() ? parameter.grad() : at::zeros_like(parameter);
      comm.all_reduce(gradient, stridecheck::ReduceOp::avg);
      parameter.detach().sub_(gradient, plan.learning_rate_of(model.groups[i]));
      parameter.mutable_grad().reset();  // So a tied parameter, which is listed twice, moves once.
    }
    return {};
  }

  [[nodiscard]] std::vector<at::Tensor> weights() const { return model.parameters; }

  stridecheck::SafeCollectives comm;
  const stridecheck::TrainingCase& plan;
  stridecheck::Model& model;
};

}  // namespace

TEST_CASE("my engine trains as one device does") {
  REQUIRE_THAT(stridecheck::check_sharding<MyEngine>({.seed = 1, .cases = 60}), stridecheck::Passes());
}
