#pragma once

// Subjects of the collectives suite, with the signatures of release 0.1.

#include <cstdint>
#include <functional>
#include <stdexcept>
#include <stridecheck/collectives.hpp>
#include <stridecheck/safe.hpp>
#include <string_view>
#include <utility>
#include <vector>

#include "scratch.hpp"

namespace consumer {

using Tensors = std::vector<at::Tensor>;

/// A right subject that has every operation, every form of call and every optional member but `make_group`.
struct EveryCollective {
  using Op = stridecheck::ReduceOp;
  using Splits = std::vector<std::int64_t>;

  static constexpr std::string_view name = "every-collective";
  static constexpr std::string_view backend = "own-backend";
  static constexpr stridecheck::Device device = stridecheck::Device::cpu;

  explicit EveryCollective(stridecheck::Rank& rank) : safe(rank.group()) {
    if (rank.store() && rank.device().is_cpu() && rank.index() < rank.world()) note_call("constructor from a Rank");
  }

  static stridecheck::CollectiveSpec spec() {
    return {.lacks = {"float8", "large"}, .settings = {{"route", {"scenic"}}}, .sub_groups = true};
  }

  static stridecheck::Contract<stridecheck::CollectiveCase> contract(stridecheck::Device /*device*/) {
    return {{.reason = "no float64",
             .source = "our manual, under Limits",
             .message = "unsupported dtype",
             .applies = [](const auto& call) { return call.dtype == stridecheck::Dtype::float64; }}};
  }

  static void use_settings(const stridecheck::CallSettings& settings) {
    if (settings.contains("route") && settings.at("route") == "scenic") note_call("use_settings");
  }

  static std::function<void()> start(const std::function<void()>& call) {
    call();
    return [] { note_call("start"); };
  }

  void broadcast(at::Tensor& tensor, int root) const {
    if (tensor.scalar_type() == at::kDouble) throw std::runtime_error("unsupported dtype");
    safe.broadcast(tensor, root);
  }
  void all_reduce(at::Tensor& tensor, Op op) const { safe.all_reduce(tensor, op); }
  void reduce(at::Tensor& tensor, int root, Op op) const { safe.reduce(tensor, root, op); }
  void all_gather(Tensors& outputs, at::Tensor& input) const { safe.all_gather(outputs, input); }
  void all_gather_into_tensor(at::Tensor& output, at::Tensor& input) const {
    safe.all_gather_into_tensor(output, input);
  }
  void reduce_scatter(at::Tensor& output, Tensors& inputs, Op op) const { safe.reduce_scatter(output, inputs, op); }
  void reduce_scatter_tensor(at::Tensor& output, at::Tensor& input, Op op) const {
    safe.reduce_scatter_tensor(output, input, op);
  }
  void all_to_all(Tensors& outputs, Tensors& inputs) const { safe.all_to_all(outputs, inputs); }
  void all_to_all_single(at::Tensor& output, at::Tensor& input, Splits& output_splits, Splits& input_splits) const {
    safe.all_to_all_single(output, input, output_splits, input_splits);
  }
  void gather(at::Tensor& input, Tensors& outputs, int root) const { safe.gather(input, outputs, root); }
  void scatter(at::Tensor& output, Tensors& inputs, int root) const { safe.scatter(output, inputs, root); }
  void send(at::Tensor& tensor, int to) const { safe.send(tensor, to); }
  void recv(at::Tensor& tensor, int from) const { safe.recv(tensor, from); }

  void all_reduce_coalesced(Tensors& tensors, Op op) const {
    note_call("all_reduce_coalesced");
    safe.all_reduce_coalesced(tensors, op);
  }
  void all_gather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs) const {
    note_call("all_gather_into_tensor_coalesced");
    safe.all_gather_into_tensor_coalesced(outputs, inputs);
  }
  void reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs, Op op) const {
    note_call("reduce_scatter_tensor_coalesced");
    safe.reduce_scatter_tensor_coalesced(outputs, inputs, op);
  }

  stridecheck::SafeCollectives safe;
};

/// The README's subject. It broadcasts into a copy, which it never copies back.
struct ForgetfulBroadcast {
  explicit ForgetfulBroadcast(stridecheck::Group given) : group(std::move(given)) {}

  void broadcast(at::Tensor& tensor, int root) const {
    Tensors packed{tensor.contiguous()};
    group->broadcast(packed, {.rootRank = root})->wait();
  }

  stridecheck::Group group;
};

/// A type that only makes a backend is tested in every operation of that backend.
struct BackendOnly {
  static stridecheck::Group make_group(const stridecheck::GroupSetup& setup) {
    if (setup.store && setup.device.is_cpu() && setup.rank < setup.world) note_call("make_group");
    return stridecheck::make_gloo_group(setup);
  }
};

}  // namespace consumer
