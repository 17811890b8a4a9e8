#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <map>
#include <memory>
#include <numbers>
#include <optional>
#include <span>
#include <stridecheck/layout/layout_json.hpp>
#include <stridecheck/layout/mesh.hpp>
#include <stridecheck/suites/training/architecture.hpp>
#include <stridecheck/suites/training/layer_kinds.hpp>
#include <stridecheck/suites/training/scaling.hpp>
#include <stridecheck/support/device.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace stridecheck {

enum class Optimizer : std::uint8_t { sgd, adam, adamw };

inline std::span<const std::string_view> names_of(Optimizer /*optimizer*/) {
  static constexpr std::array<std::string_view, 3> names{"sgd", "adam", "adamw"};
  return names;
}

/// How the learning rate changes from update to update. `TrainingCase::rate_factor` gives the numbers.
enum class RateSchedule : std::uint8_t { constant, warm_up, halving, cosine };

inline std::span<const std::string_view> names_of(RateSchedule /*schedule*/) {
  static constexpr std::array<std::string_view, 4> names{"constant", "warm_up", "halving", "cosine"};
  return names;
}

struct ParameterSpec {
  Layout layout{};  ///< A probe's shape is free. Every other follows from the layer's kind.
  bool frozen = false;
  int group = 0;

  bool operator==(const ParameterSpec&) const = default;

  static void members(auto& self, auto& visit) {
    visit("layout", self.layout);
    visit("frozen", self.frozen);
    visit("group", self.group, {0, 7});
  }
};

struct Layer {
  LayerKind kind = LayerKind::probe;
  std::vector<ParameterSpec> parameters{};
  std::optional<Dtype> dtype{};  ///< Default: the model's.
  std::optional<int> tied_to{};  ///< An earlier layer, whose first parameter is this one's too.
  bool twice = false;            ///< Called twice in each forward pass.
  bool chained = false;          ///< Its input is the previous layer's output, rather than data.
  std::optional<std::int64_t> padding_idx{};
  bool sparse = false;  ///< A token embedding whose gradient is a sparse tensor.

  bool operator==(const Layer&) const = default;

  static void members(auto& self, auto& visit) {
    visit("kind", self.kind);
    visit("parameters", self.parameters);
    visit("dtype", self.dtype);
    visit("tied_to", self.tied_to);
    visit("twice", self.twice);
    visit("chained", self.chained);
    visit("padding_idx", self.padding_idx);
    visit("sparse", self.sparse);
  }
};

/// A layer that the forward pass leaves out. No rank or micro-batch means all of them. Here and in a `Spike`, a rank
/// is a data index of the mesh.
struct Unused {
  int layer = 0;
  std::optional<int> rank{};
  std::optional<int> micro_batch{};

  bool operator==(const Unused&) const = default;

  static void members(auto& self, auto& visit) {
    visit("layer", self.layer);
    visit("rank", self.rank);
    visit("micro_batch", self.micro_batch);
  }
};

struct Step {
  std::optional<int> micro_batches{};  ///< A window set by hand. Default: the case's `accumulation`.
  std::vector<Unused> unused{};
  std::optional<Spike> spike{};
  double loss_factor =
      1;  ///< The user's own loss is multiplied by it, so that the update dwarfs the weights' rounding.

  bool operator==(const Step&) const = default;

  static void members(auto& self, auto& visit) {
    visit("micro_batches", self.micro_batches, {1, 8});
    visit("unused", self.unused);
    visit("spike", self.spike);
    visit("loss_factor", self.loss_factor, {0x1p-64, 0x1p64});
  }
};

/// Save, and go on in a fresh engine. One side may have fewer ranks than the case.
struct Resume {
  int after_steps = 1;
  std::optional<int> world_before{};
  std::optional<int> world_after{};

  bool operator==(const Resume&) const = default;

  static void members(auto& self, auto& visit) {
    visit("after_steps", self.after_steps);
    visit("world_before", self.world_before, {1, max_world});
    visit("world_after", self.world_after, {1, max_world});
  }
};

struct EngineSpec;

namespace detail {

/// What a few trial batches have shown of the user's own model.
struct ModelSurvey {
  double largest_gradient = 1;     ///< Of any element, in float32.
  double largest_loss_factor = 1;  ///< With a larger one, the backward pass may overflow in float16.
  bool runs_under_autocast = false;
  bool runs_with_float32_buffers = false;  ///< It has such buffers, and 16-bit layers take what they give.
  bool runs_with_float32_norms = false;
  std::optional<ArchitectureChoices> architecture{};  ///< For a Hugging Face type. The rest is of its smallest config.
  bool is_large = false;      ///< Its cases are kept short, since each pass takes a noticeable time.
  bool tries_float16 = true;  ///< If not, float16 would be too slow, and is drawn only where a config pins it.

  static void members(auto& self, auto& visit) {
    visit("is_large", self.is_large);
    visit("tries_float16", self.tries_float16);
    visit("largest_gradient", self.largest_gradient, {0, 0x1p128});
    visit("largest_loss_factor", self.largest_loss_factor, {0, 0x1p128});
    visit("runs_under_autocast", self.runs_under_autocast);
    visit("runs_with_float32_buffers", self.runs_with_float32_buffers);
    visit("runs_with_float32_norms", self.runs_with_float32_norms);
    visit("architecture", self.architecture);
  }
};

/// The engine and the model that a case is meant for. Only the strategy is in the case's file.
struct SubjectOfCase {
  std::shared_ptr<const EngineSpec> spec{};
  std::vector<std::int64_t> own_parameter_sizes{};  ///< Of the user's own model, if the case trains one.
  std::optional<ModelSurvey> own_model{};
  std::string strategy{};  ///< The engine under a trainer. A file names it as the case's operation.

  bool operator==(const SubjectOfCase& /*other*/) const { return true; }
};

}  // namespace detail

/// A model, how to train it, and what happens at each step.
struct TrainingCase {
  int world = 2;
  std::uint32_t seed = 0;

  std::vector<Layer> layers{};   ///< There are none in a case that trains the user's own model.
  Dtype dtype = Dtype::float32;  ///< Of parameters and computation.
  std::int64_t width = 1;
  std::int64_t tokens = 1;
  std::int64_t vocabulary = 2;
  std::int64_t positions = 4;
  bool ranks_start_apart = false;  ///< The engine must spread rank 0's parameters and buffers.

  Optimizer optimizer = Optimizer::sgd;
  int groups = 1;
  double learning_rate = 1;  ///< Of group 0. Each later group has half of the one before.
  double momentum = 0;
  double weight_decay = 0;
  double epsilon = 1e-8;
  double clip = 0;             ///< The largest gradient norm, or 0 for none.
  bool master_weights = true;  ///< The optimizer updates float32 copies of 16-bit parameters.
  int accumulation = 1;        ///< Each micro-batch's loss is divided by this.
  std::optional<Dtype> accumulation_dtype{};
  std::optional<Dtype> communication_dtype{};
  std::optional<LossScaling> scaling{};
  std::map<std::string, Json> engine{};  ///< The subject's own options, where they differ from its plain ones.

  std::vector<Step> steps{Step{}};
  std::optional<Resume> resume{};
  bool wrong_input_dtype = false;
  std::optional<std::int64_t> stray_id{};  ///< Replaces the last rank's first token id.

  detail::SubjectOfCase subject{};
  std::optional<Mesh> mesh{};  ///< Default: `dp` is the world.
  RateSchedule rate_schedule = RateSchedule::constant;
  bool float32_buffers = false;  ///< A 16-bit model has buffers that stay in float32, as rotary frequencies do.
  bool float32_norms = false;    ///< The norms of the user's own 16-bit model keep their parameters in float32.
  bool autocast = false;  ///< The user's own model has float32 parameters, and computes in `dtype` under autocast.
  std::optional<detail::Architecture> model{};  ///< A Hugging Face model, which takes the place of the user's own.

  bool operator==(const TrainingCase&) const = default;

  static void members(auto& self, auto& visit) {
    visit("world", self.world, {1, max_world});
    visit("mesh", self.mesh);
    visit("seed", self.seed);
    visit("layers", self.layers);
    visit("model", self.model);
    visit("dtype", self.dtype);
    visit("float32_buffers", self.float32_buffers);
    visit("float32_norms", self.float32_norms);
    visit("autocast", self.autocast);
    visit("width", self.width, {1, 256});
    visit("tokens", self.tokens, {1, 2048});
    visit("vocabulary", self.vocabulary, {1, 4096});
    visit("positions", self.positions, {1, 2048});
    visit("ranks_start_apart", self.ranks_start_apart);
    visit("optimizer", self.optimizer);
    visit("groups", self.groups, {1, 8});
    visit("learning_rate", self.learning_rate, {0x1p-20, 16});
    visit("rate_schedule", self.rate_schedule);
    visit("momentum", self.momentum, {0, 1});
    visit("weight_decay", self.weight_decay, {0, 1});
    visit("epsilon", self.epsilon, {1e-12, 16});
    visit("clip", self.clip);
    visit("master_weights", self.master_weights);
    visit("accumulation", self.accumulation, {1, 8});
    visit("accumulation_dtype", self.accumulation_dtype);
    visit("communication_dtype", self.communication_dtype);
    visit("scaling", self.scaling);
    visit("engine", self.engine);
    visit("steps", self.steps);
    visit("resume", self.resume);
    visit("wrong_input_dtype", self.wrong_input_dtype);
    visit("stray_id", self.stray_id, {-1e9, 1e9});
  }

  /// The group's learning rate, before the schedule's factor.
  [[nodiscard]] double learning_rate_of(int group) const { return learning_rate / (1 << group); }

  /// What every group's rate is multiplied by, once the optimizer has made so many updates.
  [[nodiscard]] double rate_factor(std::int64_t updates) const {
    constexpr double warm_up_updates = 4;
    constexpr double cosine_updates = 8;
    const auto made = static_cast<double>(updates);
    switch (rate_schedule) {
      case RateSchedule::warm_up: return std::min(1.0, (made + 1) / warm_up_updates);
      case RateSchedule::halving: return std::exp2(-made);
      case RateSchedule::cosine: return (1 + std::cos(std::numbers::pi * made / cosine_updates)) / 2;
      case RateSchedule::constant: break;
    }
    return 1;
  }

  /// The ranks that take the step, which may be fewer than the world on one side of a resume.
  [[nodiscard]] Mesh mesh_at(int step) const {
    if (mesh) return *mesh;
    if (!resume) return {.dp = world};
    return {.dp = (step < resume->after_steps ? resume->world_before : resume->world_after).value_or(world)};
  }

  /// The value of one of the subject's own options, given its plain one.
  template <class Value>
  [[nodiscard]] Value option(const std::string& name, Value plain) const {
    return engine.contains(name) ? engine.at(name).get<Value>() : std::move(plain);
  }
};

inline std::vector<Layout*> layouts_of(TrainingCase& drawn) {
  std::vector<Layout*> layouts;
  for (Layer& layer : drawn.layers) {
    for (ParameterSpec& spec : layer.parameters) layouts.push_back(&spec.layout);
  }
  return layouts;
}

inline LossScaling& scaling_of(TrainingCase& drawn) { return drawn.scaling ? *drawn.scaling : drawn.scaling.emplace(); }

}  // namespace stridecheck
