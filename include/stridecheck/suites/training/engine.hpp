#pragma once

#include <concepts>
#include <memory>
#include <stridecheck/layout/placement.hpp>
#include <stridecheck/run/oracle.hpp>
#include <stridecheck/suites/training/engine_spec.hpp>
#include <stridecheck/suites/training/model.hpp>
#include <stridecheck/support/entry_point.hpp>
#include <stridecheck/tensor/near_misses.hpp>
#include <stridecheck/tensor/observation.hpp>
#include <stridecheck/tensor/rank.hpp>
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

template <class E>
concept HasPlacements = requires(E& engine) {
  { engine.placements() } -> std::convertible_to<std::vector<Placements>>;
};

/// The members that a training suite looks for in an engine.
template <class E>
std::vector<OptionalMember> engine_members() {
  constexpr const char* resume_form = "std::string save(), beside load(const std::vector<std::string>& saved)";
  return {{"save", ResumableEngine<E>, resume_form},
          {"load", ResumableEngine<E>, resume_form},
          {"placements", HasPlacements<E>, "std::vector<stridecheck::Placements> placements()"}};
}

/// An engine of any type. It is asked to save and load only if it can.
class AnyEngine {
 public:
  AnyEngine() = default;
  AnyEngine(const AnyEngine&) = delete;
  AnyEngine& operator=(const AnyEngine&) = delete;
  virtual ~AnyEngine() = default;

  virtual StepReport step(const std::vector<Batch>& batches) = 0;
  virtual std::vector<at::Tensor> weights() = 0;
  /// It is empty for an engine that reports its parameters whole.
  virtual std::vector<Placements> placements() = 0;
  virtual std::string save() = 0;
  virtual void load(const std::vector<std::string>& saved) = 0;
};

template <Engine E>
class TypedEngine final : public AnyEngine {
 public:
  TypedEngine(Rank& rank, const TrainingCase& drawn, Model& model) : engine_(rank, drawn, model) {}

  static std::unique_ptr<AnyEngine> make(Rank& rank, const TrainingCase& drawn, Model& model) {
    return std::make_unique<TypedEngine>(rank, drawn, model);
  }

  StepReport step(const std::vector<Batch>& batches) override { return engine_.step(batches); }
  std::vector<at::Tensor> weights() override { return engine_.weights(); }

  std::vector<Placements> placements() override {
    if constexpr (HasPlacements<E>) {
      return engine_.placements();
    } else {
      return {};
    }
  }

  std::string save() override {
    if constexpr (ResumableEngine<E>) {
      return engine_.save();
    } else {
      throw Error("this case resumes, and the engine has no save() and load()");
    }
  }

  void load([[maybe_unused]] const std::vector<std::string>& saved) override {
    if constexpr (ResumableEngine<E>) engine_.load(saved);
  }

 private:
  E engine_;
};

using EngineFactory = std::unique_ptr<AnyEngine> (*)(Rank&, const TrainingCase&, Model&);

/// One rank's side of a training case.
STRIDECHECK_ENTRY_POINT Observation run_training(Rank& everyone, const Json& json, EngineSpec spec, EngineFactory make);

/// Judges training cases by the reference in LibTorch.
STRIDECHECK_ENTRY_POINT std::shared_ptr<const Oracle> make_training_oracle();

}  // namespace detail
}  // namespace stridecheck
