#pragma once

#include <concepts>
#include <cstddef>
#include <memory>
#include <optional>
#include <stridecheck/tensor/observation.hpp>
#include <stridecheck/tensor/rank.hpp>
#include <stridecheck/training/engine_spec.hpp>
#include <stridecheck/training/exchange.hpp>
#include <stridecheck/training/model.hpp>
#include <stridecheck/training/reference.hpp>
#include <string>
#include <vector>

namespace stridecheck {

/// Trains a `Model`. It is made afresh for each case. docs/training.md says what each member must do.
template <class E>
concept Engine = std::constructible_from<E, Rank&, const TrainingCase&, Model&> &&
                 requires(E& engine, const std::vector<Batch>& batches) {
                   { E::spec() } -> std::convertible_to<EngineSpec>;
                   { engine.step(batches) } -> std::convertible_to<StepReport>;
                   { engine.weights() } -> std::convertible_to<std::vector<at::Tensor>>;
                 };

template <class E>
concept ResumableEngine = Engine<E> && requires(E& engine, const std::vector<std::string>& saved) {
  { engine.save() } -> std::convertible_to<std::string>;
  engine.load(saved);
};

namespace detail {

inline std::string observed_name(std::size_t snapshot, std::string_view what, std::size_t index) {
  return std::to_string(snapshot) + "/" + std::string(what) + "/" + std::to_string(index);
}

/// Copies, since the engine goes on to change them.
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
template <Engine E>
std::string run_engine(Rank& everyone, const TrainingCase& plan, int begin, int end,
                       const std::vector<std::string>& saved, Observation& observation) {
  if (everyone.index() >= world_at(plan, begin)) return {};
  Rank& rank = everyone.among_first(world_at(plan, begin));
  // A resumed model starts from other values, so that whatever the checkpoint lacks shows.
  Model model(plan, begin > 0 ? max_world : plan.ranks_start_apart ? rank.index() : 0, rank.device());
  E engine(rank, plan, model);
  const auto record_state = [&](int snapshot) {
    record_tensors(observation, static_cast<std::size_t>(snapshot), "weight", engine.weights());
    record_tensors(observation, static_cast<std::size_t>(snapshot), "buffer", model.buffers);
  };
  if (begin == 0) record_state(0);
  if constexpr (ResumableEngine<E>) {
    if (begin > 0) engine.load(saved);
  }
  for (int step = begin; step < end; ++step) {
    std::vector<Batch> batches = batches_at(plan, step);
    std::erase_if(batches, [&](const Batch& batch) { return batch.rank != rank.index(); });
    record_report(observation, static_cast<std::size_t>(step) + 1, engine.step(batches));
    record_state(step + 1);
  }
  if (const std::string damage = model.damage(); !damage.empty()) observation.notes["damage"] = damage;
  if constexpr (ResumableEngine<E>) {
    if (end < std::ssize(plan.steps)) return engine.save();
  }
  return {};
}

template <Engine E>
Observation run_training(Rank& rank, TrainingCase plan) {
  plan.subject.spec = std::make_shared<const EngineSpec>(E::spec());
  if (plan.resume && !ResumableEngine<E>) throw Error("this case resumes, and the engine has no save() and load()");
  const AutogradScope scope;
  const int steps = static_cast<int>(plan.steps.size());
  const int pause = plan.resume ? plan.resume->after_steps : steps;
  Observation observation;
  const std::string own = run_engine<E>(rank, plan, 0, pause, {}, observation);
  if (plan.resume) run_engine<E>(rank, plan, pause, steps, exchange_saved(rank, world_at(plan, 0), own), observation);
  return observation;
}

}  // namespace detail
}  // namespace stridecheck
