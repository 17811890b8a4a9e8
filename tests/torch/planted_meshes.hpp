#pragma once

#include <cstdint>
#include <stridecheck/safe.hpp>
#include <stridecheck/training.hpp>
#include <vector>

namespace planted {

enum class MeshFault : std::uint8_t { none, divides_by_the_world, swaps_shards };

/// Plain SGD on a mesh. The ranks along `tp` train on the same data, and each reports its own rows of a parameter.
template <MeshFault fault>
class MeshEngine {
 public:
  static stridecheck::EngineSpec spec() { return {.axes = {stridecheck::Axis::tp}}; }

  MeshEngine(stridecheck::Rank& rank, const stridecheck::TrainingCase& drawn, stridecheck::Model& model)
      : drawn_(drawn),
        model_(model),
        mesh_(drawn.mesh_at(0)),
        position_(mesh_.coordinate(rank.index(), stridecheck::Axis::tp)),
        data_parallel_(rank.among(mesh_.ranks_along(stridecheck::Axis::dp, rank.index())).group()) {
    const stridecheck::SafeCollectives everyone(rank.group());
    for (const at::Tensor& parameter : model.parameters) everyone.broadcast(parameter, 0);
    for (const at::Tensor& buffer : model.buffers) everyone.broadcast(buffer, 0);
  }

  stridecheck::StepReport step(const std::vector<stridecheck::Batch>& batches) {
    const int shares = fault == MeshFault::divides_by_the_world ? mesh_.world() : mesh_.data_size();
    for (const stridecheck::Batch& batch : batches) (model_.loss(batch) / drawn_.accumulation).backward();
    for (std::size_t i = 0; i < model_.parameters.size(); ++i) {
      const at::Tensor& parameter = model_.parameters[i];
      const at::Tensor gradient = parameter.grad().defined() ? parameter.grad() : at::zeros_like(parameter);
      data_parallel_.all_reduce(gradient, stridecheck::ReduceOp::sum);
      parameter.detach().sub_(gradient / shares, drawn_.learning_rate_of(model_.groups[i]));
      // A tied parameter is listed twice, and must move once.
      parameter.mutable_grad().reset();
    }
    return {};
  }

  [[nodiscard]] std::vector<at::Tensor> weights() const {
    const int position = fault == MeshFault::swaps_shards ? mesh_.tp - 1 - position_ : position_;
    std::vector<at::Tensor> pieces;
    for (const at::Tensor& parameter : model_.parameters) {
      if (parameter.dim() == 0) {
        pieces.push_back(parameter);
        continue;
      }
      const std::int64_t rows = (parameter.size(0) + mesh_.tp - 1) / mesh_.tp;
      pieces.push_back(parameter.slice(0, position * rows, (position + 1) * rows));
    }
    return pieces;
  }

  [[nodiscard]] std::vector<stridecheck::Placements> placements() const {
    using stridecheck::Placement;
    std::vector<stridecheck::Placements> all;
    for (const at::Tensor& parameter : model_.parameters)
      all.push_back({{stridecheck::Axis::tp, {parameter.dim() == 0 ? Placement::replicated : Placement::sharded}}});
    return all;
  }

 private:
  const stridecheck::TrainingCase& drawn_;
  stridecheck::Model& model_;
  stridecheck::Mesh mesh_;
  int position_;
  stridecheck::SafeCollectives data_parallel_;
};

}  // namespace planted
