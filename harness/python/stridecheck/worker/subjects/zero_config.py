"""DeepSpeed's config for a training case."""

import math
from typing import Any

from ..plan import Plan
from .zero_options import OFFLOADED_CHECKPOINTS, TOP_OPTIONS, ZERO_OPTIONS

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
    if plan.autocast_dtype or (plan.options.get("torch_autocast") and plan.dtype != "float32"):
        config["torch_autocast"] = {"enabled": True, "dtype": plan.autocast_dtype or plan.dtype}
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
    put(config, "zero_optimization.stage", stage)
    if stage > 0:
        for name, value in zero_settings(options, elements).items():
            put(config, f"zero_optimization.{name}", value)
    for option in [*TOP_OPTIONS, OFFLOADED_CHECKPOINTS]:
        if option.name in options:
            put(config, option.name, options[option.name])


def zero_settings(options: dict[str, Any], elements: int) -> dict[str, Any]:
    """The options that belong in the section `zero_optimization`, for a stage above 0."""
    settings = {option.name: options[option.name] for option in ZERO_OPTIONS if option.name in options}
    if options["stage"] != 3:
        # Only stage 3 offloads parameters.
        settings = {name: value for name, value in settings.items() if not name.startswith("offload_param.")}
    # The bucket is capped, because DeepSpeed allocates all of it however small the model is. Its default takes 2 GB.
    ample = max(4096, 2 * elements)
    settings["reduce_bucket_size"] = min(settings.get("reduce_bucket_size", ample), ample)
    if "allgather_bucket_size" in settings:
        # It is rounded up to an even number, because DeepSpeed refuses an odd one.
        settings["allgather_bucket_size"] += settings["allgather_bucket_size"] % 2
    return settings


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
