"""DeepSpeed's options. An option's name is its config key, with dots and without `zero_optimization.`"""

from typing import Any, NamedTuple


class Option(NamedTuple):
    name: str
    # The values other than DeepSpeed's default. One that is listed twice is drawn twice as often.
    values: list[Any]
    # The condition under which it has any effect.
    needs: list[str]
    # The suite that draws it most.
    suite: str = ""
    # Whether it is drawn at and around the parameters' element counts.
    is_size: bool = False


NEEDS_ZERO = ["stage=1|stage=2|stage=3"]
FLAT = ["stage=1|stage=2"]
THREE = ["stage=3"]
BOTH = [True, False]
CHECKPOINTED = ["checkpoint_activations=reentrant|checkpoint_activations=non_reentrant"]

# These are keys of the section `zero_optimization`.
ZERO_OPTIONS = [
    Option("offload_optimizer.device", ["cpu"], NEEDS_ZERO, "offload"),
    Option("offload_optimizer.pin_memory", BOTH, ["offload_optimizer.device=cpu"], "offload"),
    Option("offload_optimizer.ratio", [0.5], ["offload_optimizer.device=cpu", *THREE, "own_optimizer"], "offload"),
    Option("offload_param.device", ["cpu"], THREE, "offload"),
    Option("offload_param.pin_memory", BOTH, ["offload_param.device=cpu"], "offload"),
    Option("overlap_comm", BOTH, NEEDS_ZERO),
    Option("contiguous_gradients", [False], NEEDS_ZERO),
    Option("reduce_scatter", [False], NEEDS_ZERO),
    Option("reduce_bucket_size", [], NEEDS_ZERO, "sharding", is_size=True),
    Option("use_multi_rank_bucket_allreduce", [False], FLAT),
    Option("allgather_partitions", [False], FLAT),
    Option("allgather_bucket_size", [], FLAT, "sharding", is_size=True),
    Option("round_robin_gradients", [True], FLAT),
    Option("parameter_alignment", [True], FLAT),
    Option("elastic_checkpoint", [True], [*FLAT, "resume"]),
    Option("sub_group_size", [], THREE, "sharding", is_size=True),
    Option("stage3_prefetch_bucket_size", [], THREE, is_size=True),
    Option("stage3_param_persistence_threshold", [0, 0, 0, 4], THREE, "sharding"),
    Option("stage3_model_persistence_threshold", [0, 4], THREE),
    Option("stage3_max_live_parameters", [0, 4], THREE),
    Option("stage3_max_reuse_distance", [0, 4], THREE),
    Option("stage3_module_granularity_threshold", [8, 1000], THREE),
    Option("stage3_use_all_reduce_for_fetch_params", [True], THREE),
    Option("stage3_allgather_sequential", [True], THREE),
    Option("memory_efficient_linear", [False], THREE),
    # These two are never drawn, since they have no values and are no sizes. A config file or a case may set them.
    Option("zero_hpz_partition_size", [], []),
    Option("ignore_unused_parameters", [], []),
]
# These are keys outside that section.
TOP_OPTIONS = [
    Option("prescale_gradients", [True], ["stage=0"]),
    Option("gradient_predivide_factor", [2], []),
    Option("managed_gradient_accumulation", [False], []),
    Option("bf16.immediate_grad_update", [True], ["bfloat16", "stage=1", "accumulation_dtype"]),
]
# It puts DeepSpeed's checkpoints around a generated model's layers.
CHECKPOINTS = Option("checkpoint_activations", ["reentrant", "non_reentrant"], [], "offload")
# It is a key. DeepSpeed empties the tensor that it has copied to the host, so that one must be on a GPU.
OFFLOADED_CHECKPOINTS = Option("activation_checkpointing.cpu_checkpointing", [True], CHECKPOINTED, "offload")
# These choose how the engine is called, and are no config keys.
CALL_OPTIONS = [
    Option("zero_init", [True], THREE),
    Option("manual_boundary", [True], ["accumulation", "!managed_gradient_accumulation=false"]),
    # Accelerate and the trainers on it divide the loss themselves, and pass scale_wrt_gas=False.
    Option("caller_divides_loss", [True], ["accumulation"]),
    Option("no_sync", [True], ["manual_boundary", "stage=0|stage=1"]),
    Option("tensor_backward", [True], ["!caller_divides_loss"]),
    # These two use what DeepSpeed offers for logging. An unmanaged engine has its gradients only within step().
    Option("read_gradients", [True], ["!managed_gradient_accumulation=false"]),
    Option("read_norm", [True], []),
    # The states move to the host after each step, and back again.
    Option("offload_states", [True], [*NEEDS_ZERO, "!offload_param.device=cpu"], "offload"),
    Option("non_blocking", [True], ["offload_states"], "offload"),
    # The last step's weights are read from the files that a job would publish.
    Option("weights_from", ["save_16bit_model", "zero_to_fp32"], [*NEEDS_ZERO, "resume"], "checkpoint"),
    # This adds the section of that name to a 16-bit model's config. In float16 it brings a second loss scaler.
    Option("torch_autocast", [True], ["half_precision", "!autocast"], "loss-scaling"),
]
# The engine's method that a way of calling it needs, where older releases lack that.
METHODS_OF_OPTIONS = {
    "no_sync": "no_sync",
    "tensor_backward": "scale",
    "offload_states": "offload_states",
    "torch_autocast": "torch_autocast_enabled",
}
# These need operators that DeepSpeed builds first, so they are drawn only if they are asked for.
OWN_OPTIMIZER = Option("own_optimizer", [True], ["adaptive"])
NVME_OPTIONS = [
    Option("optimizer_on_nvme", [True], ["offload_optimizer.device=cpu", *THREE], "offload"),
    Option("parameters_on_nvme", [True], ["offload_param.device=cpu", *THREE], "offload"),
]
# The section of the config that each of those moves from the host's memory to files.
NVME_SECTIONS = {"optimizer_on_nvme": "offload_optimizer", "parameters_on_nvme": "offload_param"}
