#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <stridecheck/training.hpp>
#include <string>
#include <vector>

#include "checkpointer.hpp"
#include "offloader.hpp"
#include "partition.hpp"
#include "scaler.hpp"
#include "shard_optimizer.hpp"
#include "sharder.hpp"

namespace stridecheck::libtorch {

/// A small sharded data-parallel trainer. Stage 1 shards the optimizer, stage 2 also the reduced gradients, and
/// stage 3 also the parameters between steps. With offload, gradients accumulate and the optimizer runs on the host.
class Trainer {
 public:
  static EngineSpec spec() {
    const std::vector sixteen_bits{Dtype::float16, Dtype::bfloat16};
    const std::vector any{Dtype::float32, Dtype::float16, Dtype::bfloat16};
    return {.options = {{"stage", {1, 2, 3}, "sharding"},
                        {"bucket_size", {}, "sharding"},
                        {"overlap", {true}, "sharding"},
                        {"offload", {"pageable", "pinned", "file"}, "offload"}},
            .compute_dtypes = sixteen_bits,
            .accumulation_dtypes = any,
            .communication_dtypes = any,
            .optimizers = {Optimizer::sgd, Optimizer::adam, Optimizer::adamw},
            .momentum_and_decay = true,
            .mixed_dtypes = true,
            .without_master_weights = true,
            .clips = true,
            .scales_loss = true,
            .resumes_at_another_world = true,
            .dimensions = optional_dimensions()};
  }

  Trainer(Rank& rank, const TrainingCase& plan, Model& model)
      : rank_(rank),
        plan_(plan),
        model_(model),
        partition_(rank, plan),
        offloader_(rank),
        scaler_(rank, plan.scaling.value_or(LossScaling{}), rank.world() / partition_.parts()) {
    const SafeCollectives collectives(rank.group());
    for (const at::Tensor& buffer : model.buffers) collectives.broadcast(buffer, 0);
    for (std::size_t i = 0; i < model.parameters.size(); ++i) {
      const at::Tensor& parameter = model.parameters[i];
      const auto same =
          std::ranges::find_if(parameters_, [&](const at::Tensor& other) { return other.is_same(parameter); });
      slot_of_place_.push_back(static_cast<std::size_t>(same - parameters_.begin()));
      if (same != parameters_.end()) continue;
      collectives.broadcast(parameter, 0);
      add_slot(parameter, model.groups[i]);
    }
    release_parameters();
  }

  StepReport step(const std::vector<Batch>& batches) {
    fetch_parameters();
    StepReport report;
    const double scale = scaler_.scale();
    Tensors sums(parameters_.size());
    for (const Batch& batch : batches) {
      const at::Tensor loss = model_.loss(batch);
      report.losses.push_back(loss.item<double>());
      (loss * (scale / plan_.accumulation)).backward();
      for (std::size_t slot = 0; slot < parameters_.size(); ++slot) accumulate(slot, sums[slot]);
    }
    const std::vector<int> has_gradient = used_anywhere(sums);
    Tensors gradients = average(sums);
    const Tensors wholes = partition_.gather(gradients, counts_);
    for (const std::size_t slot : slot_of_place_)
      report.gradients.push_back(wholes[slot].view(as_real(parameters_[slot]).sizes()) / scale);

    report.skipped = !scaler_.step(gradients, plan_.clip);
    for (std::size_t slot = 0; slot < parameters_.size() && !report.skipped; ++slot) {
      if (has_gradient[slot] > 0) optimizers_[slot].step(gradients[slot], steps_.item<std::int64_t>());
    }
    if (!report.skipped) steps_.add_(1);
    publish_masters();
    report.loss_scale = scaler_.scale();
    report.gradient_norm = scaler_.norm();
    report.optimizer_steps = steps_.item<std::int64_t>();
    return report;
  }

  Tensors weights() {
    fetch_parameters();
    Tensors copies;
    for (const at::Tensor& parameter : model_.parameters) copies.push_back(parameter.detach());
    release_parameters();
    return copies;
  }

  /// What every rank holds whole, rank 0 alone saves.
  std::string save() {
    const auto once = [&](const at::Tensor& whole) {
      return rank_.index() == 0 ? whole : at::empty({0}, whole.options());
    };
    const std::string scaler = scaler_.save();
    Tensors shards{once(at::tensor(std::vector<std::uint8_t>(scaler.begin(), scaler.end())))};
    for (const at::Tensor& tensor : replicated_state()) shards.push_back(once(tensor));
    for (const at::Tensor& tensor : sharded_state()) shards.push_back(partition_.parts() == 1 ? once(tensor) : tensor);
    return ShardCheckpointer::save(shards);
  }

  void load(const std::vector<std::string>& saved) {
    const Tensors wholes = ShardCheckpointer::wholes(saved);
    auto next = wholes.begin();
    scaler_.load({static_cast<const char*>(next->const_data_ptr()), next->nbytes()});
    for (const at::Tensor& tensor : replicated_state())
      tensor.copy_((++next)->view(tensor.scalar_type()).view(tensor.sizes()));
    for (const at::Tensor& tensor : sharded_state())
      tensor.copy_(partition_.own_part((++next)->view(tensor.scalar_type())));
    fetch_parameters();
    publish_masters();
  }

 private:
  static constexpr std::int64_t alignment = 16;

  [[nodiscard]] bool offloads() const { return plan_.engine.contains("offload"); }

  void add_slot(const at::Tensor& parameter, int group) {
    const at::Tensor flat = flat_copy(as_real(parameter));
    const bool widens = plan_.master_weights && flat.element_size() == 2;
    const at::Tensor master = partition_.own_part(flat).to(offloads() ? at::Device(at::kCPU) : rank_.device(),
                                                           widens ? at::kFloat : flat.scalar_type());
    parameters_.push_back(parameter);
    counts_.push_back(flat.numel());
    optimizers_.emplace_back(plan_, group, master.clone());
  }

  /// With offload, `sum` is only the room that the sum will come back to.
  void accumulate(std::size_t slot, at::Tensor& sum) {
    at::Tensor& gradient = parameters_[slot].mutable_grad();
    if (!gradient.defined()) return;
    at::Tensor term = flat_copy(as_real(gradient.resolve_conj()));
    gradient.reset();
    if (plan_.accumulation_dtype) term = term.to(scalar_type(*plan_.accumulation_dtype));
    if (!offloads()) {
      sum = sum.defined() ? sum + term : term;
    } else if (sum.defined()) {
      offloader_.accumulate(static_cast<int>(slot), term);
    } else {
      const auto tier = plan_.option<std::string>("offload", "");
      offloader_.store(static_cast<int>(slot), term,
                       tier == "file"     ? Tier::file
                       : tier == "pinned" ? Tier::pinned
                                          : Tier::pageable);
      sum = at::empty_like(term);
    }
  }

  [[nodiscard]] std::vector<int> used_anywhere(const Tensors& sums) const {
    std::vector<int> used;
    for (const at::Tensor& sum : sums) used.push_back(sum.defined() ? 1 : 0);
    at::Tensor flags = at::tensor(used).to(rank_.device());
    SafeCollectives(rank_.group()).all_reduce(flags);
    flags = flags.cpu();
    std::copy_n(flags.const_data_ptr<int>(), used.size(), used.begin());
    return used;
  }

  /// Every rank sends every gradient, as zeros if it has none, so that the buckets line up.
  Tensors average(Tensors sums) {
    for (std::size_t slot = 0; slot < sums.size(); ++slot) {
      const at::ScalarType own = at::toRealValueType(parameters_[slot].scalar_type());
      const auto wire = plan_.communication_dtype ? scalar_type(*plan_.communication_dtype) : own;
      if (offloads() && sums[slot].defined()) offloader_.load(static_cast<int>(slot), sums[slot]);
      sums[slot] = sums[slot].defined() ? sums[slot].to(wire)
                                        : at::zeros({counts_[slot]}, at::device(rank_.device()).dtype(wire));
    }
    Tensors averages = partition_.reduce(sums);
    for (at::Tensor& part : averages) part = part.to(at::promote_types(part.scalar_type(), at::kFloat)) / rank_.world();
    return averages;
  }

  void publish_masters() {
    Tensors parts;
    for (std::size_t slot = 0; slot < parameters_.size(); ++slot)
      parts.push_back(optimizers_[slot].master.to(at::toRealValueType(parameters_[slot].scalar_type())));
    const Tensors wholes = partition_.gather(parts, counts_);
    for (std::size_t slot = 0; slot < parameters_.size(); ++slot) {
      const at::Tensor target = as_real(parameters_[slot].detach());
      target.copy_(wholes[slot].view(target.sizes()));
    }
    release_parameters();
  }

  void release_parameters() {
    if (plan_.option("stage", 0) < 3) return;
    for (const at::Tensor& parameter : parameters_) {
      Released& released = released_[parameter.scalar_type()];
      released.parameters.push_back(parameter);
      released.shapes.push_back(parameter.sizes().vec());
    }
    for (auto& [dtype, released] : released_) {
      released.shard = FlatSharder(rank_).shard(released.parameters, alignment);
      for (const at::Tensor& parameter : released.parameters) parameter.set_data(at::empty({0}, parameter.options()));
    }
  }

  void fetch_parameters() {
    for (const auto& [dtype, released] : std::exchange(released_, {})) {
      const Tensors views = FlatSharder(rank_).gather(released.shard, released.shapes, alignment);
      for (std::size_t i = 0; i < views.size(); ++i) released.parameters[i].set_data(views[i]);
    }
  }

  [[nodiscard]] Tensors replicated_state() const {
    Tensors state = model_.buffers;
    state.push_back(steps_);
    for (const ShardOptimizer& optimizer : optimizers_) state.push_back(optimizer.steps);
    return state;
  }

  [[nodiscard]] Tensors sharded_state() const {
    Tensors state;
    for (const ShardOptimizer& optimizer : optimizers_)
      state.insert(state.end(), {optimizer.master, optimizer.first_moment, optimizer.second_moment});
    return state;
  }

  /// The parameters of one dtype, while only a shard of them is held.
  struct Released {
    Tensors parameters;
    std::vector<Shape> shapes;
    at::Tensor shard;
  };

  Rank& rank_;
  const TrainingCase& plan_;
  Model& model_;
  Partition partition_;
  HostOffloader offloader_;
  AmpScaler scaler_;
  Tensors parameters_;  // Each once, however often it is tied. An index here is a slot.
  std::vector<std::size_t> slot_of_place_;
  std::vector<std::int64_t> counts_;
  std::vector<ShardOptimizer> optimizers_;
  std::map<at::ScalarType, Released> released_;
  at::Tensor steps_ = at::zeros({1}, at::kLong);
};

}  // namespace stridecheck::libtorch
