#pragma once

#include <cstddef>
#include <stridecheck/judge/bounds.hpp>
#include <stridecheck/suites/training/one_device.hpp>
#include <stridecheck/suites/training/outline.hpp>
#include <stridecheck/tensor/autograd_scope.hpp>
#include <vector>

namespace stridecheck::detail {

/// A run in the form that every reference gives the judge. docs/protocol.md lists the names.
inline HostObservation observation_of(const Snapshots& snapshots) {
  HostObservation observation;
  for (std::size_t snapshot = 0; snapshot < snapshots.size(); ++snapshot) {
    const Snapshot& state = snapshots[snapshot];
    const auto add = [&](const std::string& what, const std::vector<at::Tensor>& tensors) {
      for (std::size_t i = 0; i < tensors.size(); ++i) {
        if (tensors[i].defined())
          observation.tensors[observed_name(snapshot, what, i)] = host_view(tensors[i].detach());
      }
    };
    add("weight", state.weights);
    add("gradient", state.gradients);
    add("losses", state.losses);
    for (std::size_t batch = 0; batch < state.terms.size(); ++batch) add(cat("term/", batch), state.terms[batch]);
    if (state.norm.defined()) observation.tensors[cat(snapshot, "/norm")] = host_view(state.norm);
    observation.notes["steps"].push_back(
        {{"skipped", state.skipped}, {"loss_scale", state.scale}, {"optimizer_steps", state.optimizer_steps}});
  }
  return observation;
}

/// The reference of a generated model in LibTorch. The case must outlive the result.
inline ReferenceRuns libtorch_reference(const TrainingCase& drawn, at::Device device) {
  reject_bad_input(drawn);
  const AutogradScope scope;
  // A perturbed run is made on the CPU, because it computes in float64 and does its own rounding.
  const auto perturb = [&drawn](const HostObservation& plain, int number) {
    const AutogradScope scope_of_run;
    return observation_of(OneDeviceRun(drawn, at::kCPU, OneDeviceRun::Perturbation{skips_in(plain), number}).run());
  };
  return {observation_of(OneDeviceRun(drawn, device).run()), perturb};
}

}  // namespace stridecheck::detail
