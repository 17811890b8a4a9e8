#pragma once

// Runs a user's function in LibTorch, forward and backward, on one rank's pieces or on the whole tensors.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <stridecheck/layout/placed_tensor.hpp>
#include <stridecheck/tensor/autograd_scope.hpp>
#include <stridecheck/tensor/guarded_tensor.hpp>
#include <stridecheck/tensor/observation.hpp>
#include <stridecheck/tensor/probe_trace.hpp>
#include <string>
#include <utility>
#include <vector>

// This comes after libtorch.hpp, which keeps it from redefining CHECK.
#include <ATen/CPUGeneratorImpl.h>
#include <torch/csrc/autograd/autograd.h>

namespace stridecheck::detail {

using Tensors = std::vector<at::Tensor>;

class FunctionRun {
 public:
  static constexpr int on_one_device = -1;

  FunctionRun(const Json& request, int rank, at::Device device)
      : plan_(request.at("plan")),
        noise_(request.value("noise", Json())),
        trace_settings_(request.value("trace", Json())),
        rank_(rank),
        device_(device) {}

  Observation run(const std::function<Tensors(const Tensors&)>& function) {
    const AutogradScope scope;
    const ProbeTrace trace(trace_settings_);
    Tensors inputs;
    for (const Json& placed : plan_["inputs"])
      inputs.push_back(tensor_of(placed).requires_grad_(placed["needs_gradient"]));
    const Tensors outputs = function(inputs);
    if (outputs.size() != plan_["outputs"].size())
      throw Error(cat("it returned ", counted(outputs.size(), "tensor"), ", and its signature has ",
                      counted(plan_["outputs"].size(), "output"), "; correct either"));
    Observation seen;
    for (std::size_t number = 0; number < outputs.size(); ++number)
      seen.tensors[plan_["outputs"][number]] = outputs[number].detach().clone();
    const bool goes_backward = !plan_["output_gradients"].empty();
    if (goes_backward) go_backward(outputs);
    for (std::size_t number = 0; const at::Tensor& input : inputs) {
      const std::string name = plan_["inputs"][number++]["name"];
      seen.tensors[name + " afterwards"] = input.detach();
      if (goes_backward && input.requires_grad())
        seen.tensors["the gradient of " + name] = input.grad().defined() ? input.grad() : at::zeros_like(input);
    }
    return ProbeTrace::or_else(std::move(seen));
  }

 private:
  at::Tensor tensor_of(const Json& placed) {
    const Json& piece = rank_ == on_one_device ? placed["whole"] : placed["pieces"][static_cast<std::size_t>(rank_)];
    const Layout layout{piece["shape"], piece["strides"], piece["offset"]};
    const auto dtype = placed["dtype"].get<Dtype>();
    at::Tensor values =
        torch_tensor(HostTensor::of_numbers(layout.shape, TensorValues::read({piece["values"], "values"})));
    if (!noise_.is_null() && is_floating(dtype)) values += noise_for(values);
    if (is_complex(dtype)) values = at::complex(values, -values / 2);
    return GuardedTensor::poisoned(layout, dtype, {}, device_).tensor().copy_(values);
  }

  /// The terms of a pending sum are larger than the whole by a few units, so the noise is too.
  at::Tensor noise_for(const at::Tensor& values) {
    if (!generator_.defined()) generator_ = at::detail::createCPUGenerator(noise_["seed"].get<std::uint64_t>());
    return at::empty_like(values).uniform_(-1, 1, generator_) * (values.abs() + 4) * 2 *
           noise_["roundoff"].get<double>();
  }

  /// An output of the wrong shape or dtype gets no gradient, since the judge says better what is wrong with it.
  void go_backward(const Tensors& outputs) {
    Tensors ends;
    Tensors gradients;
    for (std::size_t number = 0; number < outputs.size(); ++number) {
      const Json& placed = plan_["output_gradients"][number];
      if (placed.is_null() || !outputs[number].requires_grad()) continue;
      const at::Tensor gradient = tensor_of(placed);
      if (gradient.sizes() != outputs[number].sizes() || gradient.dtype() != outputs[number].dtype()) continue;
      ends.push_back(outputs[number]);
      gradients.push_back(gradient);
    }
    if (!ends.empty()) torch::autograd::backward(ends, gradients);
  }

  const Json& plan_;
  Json noise_;
  Json trace_settings_;
  int rank_;
  at::Device device_;
  at::Generator generator_;
};

}  // namespace stridecheck::detail
