"""DeepSpeed's config for a training case. An option is a config key, with dots and without `zero_optimization.`"""

import math
from typing import Any

from ..plan import Plan

ZERO = ["stage=1|stage=2|stage=3"]
FLAT = ["stage=1|stage=2"]
THREE = ["stage=3"]
BOTH = [True, False]

# Name, values, the features that it needs to have any effect, and the suite that draws it most.
ZERO_OPTIONS: list[tuple[str, list[Any], list[str], str]] = [
    ("offload_optimizer.device", ["cpu"], ZERO, "offload"),
    ("offload_optimizer.pin_memory", BOTH, ["offload_optimizer.device=cpu"], "offload"),
    ("offload_param.device", ["cpu"], THREE, "offload"),
    ("offload_param.pin_memory", BOTH, ["offload_param.device=cpu"], "offload"),
    ("overlap_comm", BOTH, ZERO, ""),
    ("contiguous_gradients", [False], ZERO, ""),
    ("reduce_scatter", [False], ZERO, ""),
    ("reduce_bucket_size", [], ZERO, "sharding"),
    ("use_multi_rank_bucket_allreduce", [False], FLAT, ""),
    ("allgather_partitions", [False], FLAT, ""),
    ("allgather_bucket_size", [], FLAT, "sharding"),
    ("round_robin_gradients", [True], FLAT, ""),
    ("parameter_alignment", [True], FLAT, ""),
    ("elastic_checkpoint", [True], [*FLAT, "resume"], ""),
    ("sub_group_size", [], THREE, "sharding"),
    ("stage3_prefetch_bucket_size", [], THREE, ""),
    ("stage3_param_persistence_threshold", [0, 0, 0, 4], THREE, "sharding"),
    ("stage3_model_persistence_threshold", [0, 4], THREE, ""),
    ("stage3_max_live_parameters", [0, 4], THREE, ""),
    ("stage3_max_reuse_distance", [0, 4], THREE, ""),
    ("stage3_module_granularity_threshold", [8, 1000], THREE, ""),
    ("stage3_use_all_reduce_for_fetch_params", [True], THREE, ""),
    ("stage3_allgather_sequential", [True], THREE, ""),
    ("memory_efficient_linear", [False], THREE, ""),
    ("zero_hpz_partition_size", [], ["never"], ""),
    ("ignore_unused_parameters", [], [], ""),
]
TOP_OPTIONS: list[tuple[str, list[Any], list[str], str]] = [
    ("prescale_gradients", [True], ["stage=0"], ""),
    ("gradient_predivide_factor", [2], [], ""),
    ("managed_gradient_accumulation", [False], [], ""),
    ("bf16.immediate_grad_update", [True], ["bfloat16", "stage=1", "accumulation_dtype"], ""),
]
# These choose how the engine is called, and are no config keys.
CALL_OPTIONS: list[tuple[str, list[Any], list[str], str]] = [
    ("zero_init", [True], THREE, ""),
    ("manual_boundary", [True], ["accumulation", "!managed_gradient_accumulation=false"], ""),
]
SHORT_NAMES = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16"}


def deepspeed_config(plan: Plan) -> dict[str, Any]:
    config: dict[str, Any] = {
        "train_micro_batch_size_per_gpu": 1,
        "gradient_accumulation_steps": plan.accumulation,
        "gradient_clipping": plan.clip,
    }
    put_options(config, plan.options, plan.elements)
    if plan.dtype == "bfloat16":
        put(config, "bf16.enabled", True)
    if plan.dtype == "float16":
        config["fp16"] = {"enabled": True, **scale_settings(plan.scaling)}
    if plan.accumulation_dtype:
        put(config, "data_types.grad_accum_dtype", SHORT_NAMES[plan.accumulation_dtype])
    if plan.communication_dtype:
        config["communication_data_type"] = SHORT_NAMES[plan.communication_dtype]
    if plan.options.get("own_optimizer"):
        settings = {**plan.optimizer_settings, "adam_w_mode": plan.optimizer == "adamw"}
        config["optimizer"] = {"type": "Adam", "params": settings}
    elif plan.options.get("stage"):
        config["zero_allow_untested_optimizer"] = True
        if "offload_optimizer.device" in plan.options:
            config["zero_force_ds_cpu_optimizer"] = False
    return config


def put_options(config: dict[str, Any], options: dict[str, Any], elements: int) -> None:
    stage = options.get("stage", 0)
    idle = {0: tuple(name for name, *_ in ZERO_OPTIONS), 3: ()}.get(stage, ("offload_param.",))
    options = {name: value for name, value in options.items() if not name.startswith(idle)}
    # DeepSpeed allocates a whole bucket however small the model is, and its default takes 2 GB.
    ample = max(4096, 2 * elements)
    if stage > 0:
        options = {**options, "reduce_bucket_size": min(options.get("reduce_bucket_size", ample), ample)}
    if "allgather_bucket_size" in options:
        options = {**options, "allgather_bucket_size": (options["allgather_bucket_size"] + 1) // 2 * 2}
    put(config, "zero_optimization.stage", stage)
    for table, prefix in ((ZERO_OPTIONS, "zero_optimization."), (TOP_OPTIONS, "")):
        for name in (name for name, *_ in table if name in options):
            put(config, prefix + name, options[name])


def scale_settings(scaling: dict[str, Any] | None) -> dict[str, Any]:
    if scaling is None or not scaling["dynamic"]:
        return {"loss_scale": scaling["initial"] if scaling else 1}
    return {
        "initial_scale_power": round(math.log2(scaling["initial"])),
        "loss_scale_window": scaling["growth_window"],
        "hysteresis": scaling["hysteresis"],
        "min_loss_scale": int(scaling["minimum"]),
    }


def put(config: dict[str, Any], path: str, value: Any) -> None:
    *sections, key = path.split(".")
    for section in sections:
        config = config.setdefault(section, {})
    config[key] = value
