#pragma once

#include <cstddef>
#include <memory>
#include <stridecheck/judge/assemble.hpp>
#include <stridecheck/suites/training/engine.hpp>
#include <stridecheck/tensor/autograd_scope.hpp>
#include <stridecheck/tensor/exchange.hpp>
#include <string>
#include <vector>

namespace stridecheck::detail {

/// The tensors are copied, since the engine goes on to change them.
inline void record_tensors(Observation& observation, std::size_t snapshot, std::string_view what,
                           const std::vector<at::Tensor>& tensors) {
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].defined())
      observation.tensors[observed_name(snapshot, what, i)] = packed_on_host(tensors[i].detach()).clone();
  }
}

inline void record_report(Observation& observation, std::size_t snapshot, const StepReport& report) {
  Json& notes = observation.notes["steps"][std::to_string(snapshot)];
  notes = {{"losses", report.losses}, {"skipped", report.skipped}, {"has_gradients", !report.gradients.empty()}};
  if (report.loss_scale) notes["loss_scale"] = *report.loss_scale;
  if (report.optimizer_steps) notes["optimizer_steps"] = *report.optimizer_steps;
  if (report.gradient_norm) notes["gradient_norm"] = *report.gradient_norm;
  record_tensors(observation, snapshot, "gradient", report.gradients);
}

/// Runs the steps from `begin` up to `end` in one engine, and returns what it saves if more are to come.
inline std::string run_engine(Rank& everyone, const TrainingCase& drawn, EngineFactory make, int begin, int end,
                              const std::vector<std::string>& saved, Observation& observation) {
  const Mesh mesh = drawn.mesh_at(begin);
  if (everyone.index() >= mesh.world()) return {};
  Rank& rank = everyone.among_first(mesh.world());
  const bool resumes = begin > 0;
  Model model(drawn, resumes ? before_loading : start_of_rank(drawn, rank.index()), rank.device());
  const std::unique_ptr<AnyEngine> engine = make(rank, drawn, model);
  const auto record_state = [&](int snapshot) {
    record_tensors(observation, static_cast<std::size_t>(snapshot), "weight", engine->weights());
    record_tensors(observation, static_cast<std::size_t>(snapshot), "buffer", model.buffers);
    for (const Placements& placements : engine->placements())
      observation.notes["placements"][std::to_string(snapshot)].push_back(placements_json(placements));
  };
  if (resumes) {
    engine->load(saved);
  } else {
    record_state(0);
  }
  for (int step = begin; step < end; ++step) {
    std::vector<Batch> batches = batches_at(drawn, step);
    std::erase_if(batches, [&](const Batch& batch) { return batch.rank != mesh.data_index(rank.index()); });
    record_report(observation, static_cast<std::size_t>(step) + 1, engine->step(batches));
    record_state(step + 1);
  }
  if (const std::string damage = model.damage(); !damage.empty()) observation.notes["damage"] = damage;
  return end < std::ssize(drawn.steps) ? engine->save() : "";
}

/// Runs the case in one engine, or in two if it resumes.
inline Observation run_engines(Rank& everyone, const TrainingCase& drawn, EngineFactory make) {
  const AutogradScope scope;
  const int steps = static_cast<int>(drawn.steps.size());
  const int pause = drawn.resume ? drawn.resume->after_steps : steps;
  Observation observation{.notes = Json::object()};
  const std::string own = run_engine(everyone, drawn, make, 0, pause, {}, observation);
  if (drawn.resume)
    run_engine(everyone, drawn, make, pause, steps, exchange_saved(everyone, world_at(drawn, 0), own), observation);
  return observation;
}

}  // namespace stridecheck::detail
