#pragma once

// The public structs of release 0.1, with every member named in its order. This file is checked by compiling it,
// because a designated initialiser is an error once a member is renamed, removed or moved.

#include <array>
#include <stridecheck/collectives.hpp>
#include <stridecheck/training.hpp>
#include <stridecheck/training/case.hpp>
#include <tuple>

namespace consumer::data_members {

using namespace stridecheck;

inline Layout layout() { return {.shape = {2}, .strides = {1}, .offset = 0, .conjugate = false, .negative = false}; }

inline Timing timing() {
  return {.late_inputs = true,
          .late_streams = true,
          .side_stream = true,
          .recycled_memory = true,
          .late_rank = 0,
          .microseconds = 1};
}

inline LossScaling scaling() {
  return {.initial = 256, .dynamic = true, .growth_window = 2, .hysteresis = 2, .minimum = 1};
}

inline Spike spike() { return {.kind = SpikeKind::nan, .rank = 0, .tensor = 0, .element = 0, .micro_batch = 0}; }

inline CollectiveCase collective_case() {
  return {.operation = Operation::all_reduce,
          .world = 2,
          .dtype = Dtype::float32,
          .shape = {2},
          .reduce_op = ReduceOp::sum,
          .root = 0,
          .peer = 1,
          .splits = {},
          .stacked = false,
          .in_place = false,
          .extra_piece = false,
          .full_range = false,
          .exponent = 0,
          .seed = 0,
          .layouts = {{Slot{.rank = 0, .argument = Argument::tensor, .index = 0}, layout()}},
          .timing = timing(),
          .settings = {},
          .sequence = {},
          .outsiders = {}};
}

inline Layer layer() {
  return {.kind = LayerKind::probe,
          .parameters = {ParameterSpec{.layout = layout(), .frozen = false, .group = 0}},
          .dtype = Dtype::float32,
          .tied_to = {},
          .twice = false,
          .chained = false,
          .padding_idx = {},
          .sparse = false};
}

inline TrainingCase training_case() {
  return {.world = 2,
          .seed = 0,
          .layers = {layer()},
          .dtype = Dtype::float32,
          .width = 1,
          .tokens = 1,
          .vocabulary = 2,
          .positions = 4,
          .ranks_start_apart = false,
          .optimizer = Optimizer::sgd,
          .groups = 1,
          .learning_rate = 1,
          .momentum = 0,
          .weight_decay = 0,
          .epsilon = 1,
          .clip = 0,
          .master_weights = true,
          .accumulation = 1,
          .accumulation_dtype = Dtype::float32,
          .communication_dtype = Dtype::float32,
          .scaling = scaling(),
          .engine = {{"stage", 2}},
          .steps = {Step{
              .micro_batches = 1, .unused = {Unused{.layer = 0, .rank = 0, .micro_batch = 0}}, .spike = spike()}},
          .resume = Resume{.after_steps = 1, .world_before = 1, .world_after = 2},
          .wrong_input_dtype = false,
          .stray_id = 0};
}

inline EngineSpec engine_spec() {
  return {.options = {EngineOption{
              .name = "stage", .values = {0, 1}, .suite = "sharding", .needs = {"float16|bfloat16"}, .is_path = true}},
          .compute_dtypes = {Dtype::float16},
          .accumulation_dtypes = {Dtype::bfloat16},
          .communication_dtypes = {Dtype::float32},
          .optimizers = {Optimizer::sgd, Optimizer::adam, Optimizer::adamw},
          .momentum_and_decay = true,
          .mixed_dtypes = false,
          .without_master_weights = true,
          .clips = false,
          .scales_loss = true,
          .resumes_at_another_world = false,
          .unused_gradient_is_zero = true,
          .scale_grows_late = false,
          .spreads_buffers = true,
          .sparse_gradients = false,
          .lacks = {Condition{"loss_scaling", "!float16"}}};
}

inline StepReport step_report() {
  return {.losses = {1.0},
          .skipped = false,
          .loss_scale = 1.0,
          .optimizer_steps = 1,
          .gradient_norm = 1.0,
          .gradients = {at::Tensor()}};
}

inline Batch batch() { return {.step = 0, .rank = 0, .micro_batch = 0}; }

inline ShardingCase sharding_case() {
  return {.world = 2, .seed = 0, .dtype = Dtype::float32, .parameters = {layout()}, .aligned_elements = 1};
}

inline OffloadCase offload_case() {
  return {.world = 2,
          .seed = 0,
          .dtype = Dtype::float32,
          .actions = {OffloadAction{.kind = OffloadAction::store, .key = 0, .tier = Tier::pinned, .layout = layout()}},
          .timing = timing()};
}

inline ScalerCase scaler_case() {
  return {.world = 2,
          .seed = 0,
          .dtype = Dtype::float32,
          .scaling = scaling(),
          .clip = 0,
          .gradients = {layout()},
          .steps = {ScalerStep{.restore = true, .spike = spike()}}};
}

inline EmbeddingCase embedding_case() {
  return {.cross_entropy = false,
          .world = 2,
          .seed = 0,
          .dtype = Dtype::float32,
          .rows = 2,
          .width = 1,
          .options = {.by_columns = true, .padding_idx = 0, .sparse = false},
          .resized_rows = 3,
          .ids = {0, 1},
          .id_layout = layout(),
          .int32_ids = true,
          .smoothing = 0};
}

inline CheckpointCase checkpoint_case() {
  return {.world = 2, .seed = 0, .dtype = Dtype::float32, .tensors = {layout()}, .world_before = 1, .world_after = 2};
}

inline Outcome outcome() {
  return {.verdict = Verdict::mismatch,
          .rank = 0,
          .summary = "",
          .details = {},
          .output = "",
          .exact = false,
          .updates = false,
          .ran = true,
          .curves = {Curve{.name = "loss", .got = {1.0}, .expected = {2.0}}}};
}

inline Finding finding() {
  return {.operation = "",
          .outcome = outcome(),
          .trigger = {},
          .known = false,
          .shrunk = true,
          .reruns = 0,
          .recurrences = 0,
          .occurrences = 0,
          .elements = 0,
          .world = 2,
          .witness = {},
          .description = {},
          .case_file = "",
          .replay_command = ""};
}

inline Result result() {
  return {.target = {.suite = "", .subject = "", .backend = "", .device = Device::cpu},
          .placement = "",
          .versions = {},
          .notes = {},
          .workarounds = {},
          .world = 2,
          .seed = 0,
          .seconds = 0,
          .replayed = false,
          .interrupted = false,
          .problem = "",
          .verdicts = {},
          .exact_matches = 0,
          .updating_matches = 0,
          .exact_updating_matches = 0,
          .steered = 0,
          .unconfirmed = 0,
          .repeats = 0,
          .replays = {Replay{.case_file = "", .verdict = Verdict::match, .summary = "", .seconds = 0}},
          .saved = {},
          .findings = {finding()},
          .fixed = {},
          .coverage = {},
          .refusals = {},
          .not_run = {},
          .rejections = {},
          .grid = {}};
}

inline auto enumerators() {
  const std::array verdicts{Verdict::match, Verdict::invalid,  Verdict::inconclusive, Verdict::refused,
                            Verdict::error, Verdict::mismatch, Verdict::corruption,   Verdict::accepted,
                            Verdict::crash, Verdict::hang};
  const std::array dtypes{Dtype::boolean, Dtype::uint8,         Dtype::int8,        Dtype::int16,     Dtype::int32,
                          Dtype::int64,   Dtype::float8_e4m3fn, Dtype::float8_e5m2, Dtype::float16,   Dtype::bfloat16,
                          Dtype::float32, Dtype::float64,       Dtype::complex64,   Dtype::complex128};
  const std::array operations{Operation::broadcast,
                              Operation::all_reduce,
                              Operation::reduce,
                              Operation::all_gather,
                              Operation::all_gather_into_tensor,
                              Operation::reduce_scatter,
                              Operation::reduce_scatter_tensor,
                              Operation::all_to_all,
                              Operation::all_to_all_single,
                              Operation::gather,
                              Operation::scatter,
                              Operation::send};
  const std::array layers{LayerKind::probe,
                          LayerKind::buffered_probe,
                          LayerKind::complex_view,
                          LayerKind::linear,
                          LayerKind::convolution,
                          LayerKind::token_embedding,
                          LayerKind::position_embedding,
                          LayerKind::norm,
                          LayerKind::attention,
                          LayerKind::encoder,
                          LayerKind::head};
  const std::array patterns{Pattern::integers,   Pattern::nonzero,    Pattern::sparse_bits,
                            Pattern::dense_bits, Pattern::full_range, Pattern::guard};
  const std::array spikes{SpikeKind::inf, SpikeKind::negative_inf, SpikeKind::nan, SpikeKind::huge};
  const std::array arguments{Argument::tensor, Argument::input, Argument::output};
  const std::array tiers{Tier::pageable, Tier::pinned, Tier::file};
  const std::array actions{OffloadAction::store, OffloadAction::accumulate, OffloadAction::load};
  return std::tuple(verdicts, dtypes, operations, layers, patterns, spikes, arguments, tiers, actions);
}

}  // namespace consumer::data_members
