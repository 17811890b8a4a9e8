#pragma once

// An engine and the five components, with the signatures of release 0.1. Each computes the right result.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <stridecheck/safe.hpp>
#include <stridecheck/training.hpp>
#include <string>
#include <vector>

#include "scratch.hpp"

namespace consumer {

/// A contract that excludes nothing, and notes that the library asked for it.
template <class Case>
stridecheck::Contract<Case> noted_contract(const std::string& subject) {
  note_call(subject + " contract");
  return {{"nothing", "nowhere", "never", [](const Case& /*drawn*/) { return false; }}};
}

/// Tensors as text, for a checkpoint.
inline std::string saved_bytes(const std::vector<at::Tensor>& tensors) {
  std::vector<std::vector<std::uint8_t>> saved;
  for (const at::Tensor& tensor : tensors) {
    const at::Tensor packed = at::empty(tensor.sizes(), tensor.dtype()).copy_(tensor.detach());
    const auto* first = static_cast<const std::uint8_t*>(packed.const_data_ptr());
    saved.emplace_back(first, first + packed.nbytes());
  }
  return stridecheck::Json(saved).dump();
}

/// The elements of the tensor at `index` in each of the files, one file after another.
inline at::Tensor saved_elements(const std::vector<std::string>& files, std::size_t index, at::ScalarType dtype) {
  std::vector<std::uint8_t> bytes;
  for (const std::string& file : files)
    std::ranges::copy(stridecheck::Json::parse(file)[index].get<std::vector<std::uint8_t>>(),
                      std::back_inserter(bytes));
  return at::tensor(bytes).view(dtype);
}

/// Data-parallel SGD in float32.
struct Engine {
  static stridecheck::EngineSpec spec() {
    return {.options = {{.name = "stage", .values = {0, 1}, .suite = "checkpoint", .is_path = true}},
            .lacks = {{"loss_scaling", "!float16"}}};
  }

  static stridecheck::Contract<stridecheck::TrainingCase> contract(stridecheck::Device /*device*/) {
    return noted_contract<stridecheck::TrainingCase>("engine");
  }

  Engine(stridecheck::Rank& rank, const stridecheck::TrainingCase& given_plan, stridecheck::Model& given_model)
      : comm(rank.group()), plan(given_plan), model(given_model) {
    if (plan.option("stage", 0) == 1) note_call("engine option");
    for (const at::Tensor& parameter : model.parameters) comm.broadcast(parameter, 0);
    for (const at::Tensor& buffer : model.buffers) comm.broadcast(buffer, 0);
  }

  stridecheck::StepReport step(const std::vector<stridecheck::Batch>& batches) {
    stridecheck::StepReport report;
    for (const stridecheck::Batch& batch : batches) {
      const at::Tensor loss = model.loss(batch);
      report.losses.push_back(loss.item<double>());
      (loss / plan.accumulation).backward();
    }
    for (std::size_t i = 0; i < model.parameters.size(); ++i) {
      const at::Tensor& parameter = model.parameters[i];
      const at::Tensor gradient = parameter.grad().defined() ? parameter.grad() : at::zeros_like(parameter);
      comm.all_reduce(gradient, stridecheck::ReduceOp::avg);
      parameter.detach().sub_(gradient, plan.learning_rate_of(model.groups[i]));
      parameter.mutable_grad().reset();  // A tied parameter is listed twice, and must move only once.
    }
    return report;
  }

  [[nodiscard]] std::vector<at::Tensor> weights() const { return model.parameters; }

  [[nodiscard]] std::string save() const { return saved_bytes(state()); }

  void load(const std::vector<std::string>& saved) const {
    note_call("engine load");
    const std::vector<at::Tensor> tensors = state();
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      if (tensors[i].numel() == 0) continue;
      tensors[i].detach().copy_(saved_elements({saved.front()}, i, tensors[i].scalar_type()).view(tensors[i].sizes()));
    }
  }

  [[nodiscard]] std::vector<at::Tensor> state() const {
    std::vector<at::Tensor> tensors = model.parameters;
    tensors.insert(tensors.end(), model.buffers.begin(), model.buffers.end());
    return tensors;
  }

  stridecheck::SafeCollectives comm;
  const stridecheck::TrainingCase& plan;
  stridecheck::Model& model;
};

/// Gives each rank a padded part of each parameter.
struct Sharder {
  explicit Sharder(stridecheck::Rank& place) : rank(place) {}

  static stridecheck::Contract<stridecheck::ShardingCase> contract(stridecheck::Device /*device*/) {
    return noted_contract<stridecheck::ShardingCase>("sharder");
  }

  [[nodiscard]] at::Tensor shard(const std::vector<at::Tensor>& parameters, std::int64_t /*alignment*/) const {
    std::vector<at::Tensor> parts;
    for (const at::Tensor& parameter : parameters) {
      const at::Tensor padded = at::zeros({rank.world(), part_size(parameter.numel())}, parameter.options());
      padded.flatten().narrow(0, 0, parameter.numel()).copy_(parameter.flatten());
      parts.push_back(padded[rank.index()]);
    }
    return at::cat(parts);
  }

  [[nodiscard]] std::vector<at::Tensor> gather(const at::Tensor& shard, const std::vector<stridecheck::Shape>& shapes,
                                               std::int64_t /*alignment*/) const {
    std::vector<at::Tensor> parameters;
    std::int64_t offset = 0;
    for (const stridecheck::Shape& shape : shapes) {
      const std::int64_t count = stridecheck::element_count(shape);
      const at::Tensor padded = at::empty({rank.world() * part_size(count)}, shard.options());
      stridecheck::SafeCollectives(rank.group())
          .all_gather_into_tensor(padded, shard.narrow(0, offset, part_size(count)));
      parameters.push_back(padded.narrow(0, 0, count).view(shape));
      offset += part_size(count);
    }
    return parameters;
  }

  [[nodiscard]] std::int64_t part_size(std::int64_t count) const { return (count + rank.world() - 1) / rank.world(); }

  stridecheck::Rank& rank;
};

/// Keeps everything in pageable memory.
struct Offloader {
  explicit Offloader(stridecheck::Rank& /*rank*/) {}

  static stridecheck::Contract<stridecheck::OffloadCase> contract(stridecheck::Device /*device*/) {
    return noted_contract<stridecheck::OffloadCase>("offloader");
  }

  void store(int key, const at::Tensor& tensor, stridecheck::Tier /*tier*/) {
    held[key] = at::empty(tensor.sizes(), tensor.dtype()).copy_(tensor);
  }
  void accumulate(int key, const at::Tensor& tensor) { held.at(key) += tensor; }
  void load(int key, at::Tensor& tensor) const { tensor.copy_(held.at(key)); }

  std::map<int, at::Tensor> held;
};

/// A loss scaler with hysteresis, which clips by the norm over all ranks.
struct Scaler {
  Scaler(stridecheck::Rank& place, const stridecheck::LossScaling& given)
      : rank(place), config(given), state{given.initial, 0, given.hysteresis} {}

  static stridecheck::Contract<stridecheck::ScalerCase> contract(stridecheck::Device /*device*/) {
    return noted_contract<stridecheck::ScalerCase>("scaler");
  }

  bool step(std::vector<at::Tensor>& gradients, double clip) {
    at::Tensor squares = at::zeros({}, at::device(rank.device()).dtype(at::kDouble));
    for (const at::Tensor& gradient : gradients) squares += gradient.to(at::kDouble).square().sum();
    stridecheck::SafeCollectives(rank.group()).all_reduce(squares);
    const double norm = std::sqrt(squares.item<double>()) / state.scale;
    const double factor = (clip > 0 ? std::min(1.0, clip / (norm + 1e-6)) : 1) / state.scale;
    for (const at::Tensor& gradient : gradients) gradient.copy_(gradient.to(at::kDouble) * factor);
    if (config.dynamic) update(std::isfinite(norm));
    return std::isfinite(norm);
  }

  void update(bool is_good) {
    state.good_steps = is_good ? state.good_steps + 1 : 0;
    if (!is_good) --state.hysteresis;
    if (state.hysteresis < 1) state = {std::max(state.scale / 2, config.minimum), 0, 1};
    if (state.good_steps == config.growth_window) state = {state.scale * 2, 0, config.hysteresis};
  }

  [[nodiscard]] double scale() const { return state.scale; }
  [[nodiscard]] std::string save() const { return stridecheck::Json(state).dump(); }
  void load(const std::string& saved) { state = stridecheck::Json::parse(saved); }

  struct State {
    double scale;
    int good_steps;
    int hysteresis;
    NLOHMANN_DEFINE_TYPE_INTRUSIVE(State, scale, good_steps, hysteresis)
  };

  stridecheck::Rank& rank;
  stridecheck::LossScaling config;
  State state;
};

/// Keeps the whole table on every rank, which is allowed because the split is the subject's affair.
struct Embedding {
  Embedding(stridecheck::Rank& /*rank*/, const at::Tensor& given, const stridecheck::EmbeddingOptions& options)
      : table(given.clone()), padding_idx(options.padding_idx.value_or(-1)) {}

  static stridecheck::Contract<stridecheck::EmbeddingCase> contract(stridecheck::Device /*device*/) {
    return noted_contract<stridecheck::EmbeddingCase>("embedding");
  }

  [[nodiscard]] at::Tensor lookup(const at::Tensor& ids) const { return at::embedding(table, ids); }

  [[nodiscard]] at::Tensor gradient(const at::Tensor& ids, const at::Tensor& output_gradient) const {
    return at::embedding_backward(output_gradient, ids, table.size(0), padding_idx, false, false);
  }

  void resize(std::int64_t rows) {
    note_call("resize");
    table = at::constant_pad_nd(table, {0, 0, 0, rows - table.size(0)});
  }

  [[nodiscard]] stridecheck::CrossEntropy cross_entropy(const at::Tensor& hidden, const at::Tensor& labels,
                                                        double smoothing) const {
    note_call("cross_entropy");
    const at::Tensor input = hidden.detach().requires_grad_();
    const at::Tensor weight = table.detach().requires_grad_();
    const at::Tensor loss = at::cross_entropy_loss(input.matmul(weight.t()), labels, {}, at::Reduction::Mean,
                                                   stridecheck::ignored_label, smoothing);
    loss.backward();
    return {.loss = loss.detach(), .hidden_gradient = input.grad(), .table_gradient = weight.grad()};
  }

  at::Tensor table;
  std::int64_t padding_idx;
};

/// Loads at any world size.
struct Checkpointer {
  explicit Checkpointer(stridecheck::Rank& place) : rank(place) {}

  static stridecheck::Contract<stridecheck::CheckpointCase> contract(stridecheck::Device /*device*/) {
    return noted_contract<stridecheck::CheckpointCase>("checkpointer");
  }

  static std::string save(const std::vector<at::Tensor>& shards) { return saved_bytes(shards); }

  void load(const std::vector<std::string>& saved, std::vector<at::Tensor>& shards) const {
    for (std::size_t i = 0; i < shards.size(); ++i) {
      if (shards[i].numel() == 0) continue;
      const at::Tensor rows = saved_elements(saved, i, shards[i].scalar_type()).view({-1, shards[i][0].numel()});
      shards[i].copy_(rows.chunk(rank.world()).at(static_cast<std::size_t>(rank.index())).view(shards[i].sizes()));
    }
  }

  stridecheck::Rank& rank;
};

static_assert(stridecheck::Engine<Engine> && stridecheck::ResumableEngine<Engine>);
static_assert(stridecheck::Sharder<Sharder> && stridecheck::Offloader<Offloader> && stridecheck::Scaler<Scaler>);
static_assert(stridecheck::ShardedEmbedding<Embedding> && stridecheck::Checkpointer<Checkpointer>);

}  // namespace consumer
