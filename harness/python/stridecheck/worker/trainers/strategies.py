"""The spec of each strategy, which is the engine that a trainer runs on.

An option has the name that it has for the engine as a subject of its own. So one reader of config files serves both,
and a catalogued fault of the engine explains what it does under a trainer.
"""

import importlib.util
from collections.abc import Callable
from typing import Any

from ..errors import Unusable
from ..importing import import_module
from ..subjects.accelerate_file import pin_ddp, pin_fsdp, pin_fsdp2, subject_of_file
from ..subjects.layer_options import COMPILE_OPTION, is_asked_for
from ..subjects.torch_loop import SPEC, flag, in_every_case

Spec = dict[str, Any]

# These say what the script does, whatever the engine is.
SCRIPT_OPTIONS = [flag("from_pretrained", suite="checkpoint"), flag("evaluates")]


def torch_spec(device: str, options: list[dict[str, Any]], **members: Any) -> Spec:
    """The trainers scale the loss only on a GPU. They have PyTorch's GradScaler, in float16 and nowhere else."""
    scaler_lacks = [["loss_scaling", "!float16"], ["minimum_scale"], ["float16", "!dynamic_scale"]]
    return {
        **SPEC,
        "options": options,
        "compute_dtypes": ["bfloat16"] if device == "cpu" else ["float16", "bfloat16"],
        "without_master_weights": False,
        "resumes_at_another_world": False,
        "lacks": [["hysteresis"], ["no_master_weights", "loss_scaling"], *scaler_lacks],
        **members,
    }


def ddp_spec(settings: dict[str, Any], notes: list[str]) -> Spec:
    spec = torch_spec(settings["device"], [], without_master_weights=True, dimensions=["rate_schedule", "autocast"])
    # Over DDP, mixed precision is autocast. Without it a 16-bit model has no master weights.
    spec["lacks"].insert(0, ["half_precision", "!autocast", "!no_master_weights"])
    return spec


def fsdp_spec(settings: dict[str, Any], notes: list[str]) -> Spec:
    options = [
        {"name": "sharding_strategy", "values": ["SHARD_GRAD_OP", "NO_SHARD"], "suite": "sharding"},
        # It is every trainer's default, and LoRA needs it. A config may turn it off.
        flag("use_orig_params") if settings.get("config") else in_every_case("use_orig_params"),
        flag("auto_wrap", suite="sharding"),
        {"name": "backward_prefetch", "values": ["BACKWARD_POST"], "needs": ["auto_wrap"]},
        {"name": "state_dict", "values": ["sharded"], "suite": "checkpoint", "needs": ["resume"]},
    ]
    if settings["device"] == "cuda":
        options += [flag("sync_module_states"), flag("cpu_offload", suite="offload")]
    spec = torch_spec(settings["device"], options, unused_gradient_is_zero=True)
    if settings.get("config"):
        spec["lacks"].append(["groups", "!use_orig_params"])
    return spec


def fsdp2_spec(settings: dict[str, Any], notes: list[str]) -> Spec:
    options = [
        flag("shard_each_layer", suite="sharding"),
        {"name": "reshard_after_forward", "values": [False], "suite": "sharding"},
        flag("full_state_dict", suite="checkpoint", needs=["resume"]),
        flag("cpu_ram_efficient_loading", needs=["from_pretrained"]),
    ]
    # Accelerate always pins the offloaded shards, which takes a GPU.
    options += [flag("cpu_offload", suite="offload")] if settings["device"] == "cuda" else []
    return torch_spec(settings["device"], options)


def deepspeed_spec(settings: dict[str, Any], notes: list[str]) -> Spec:
    spec: Spec = import_module(f"{__package__}.zero_strategy").strategy_spec(settings, notes)
    return spec


def pin_deepspeed(spec: Spec, file: str, notes: list[str]) -> Spec:
    pinned: Spec = import_module(f"{__package__}.zero_strategy").pin_strategy(spec, file, notes)
    return pinned


SPECS = {"ddp": ddp_spec, "fsdp": fsdp_spec, "fsdp2": fsdp2_spec, "deepspeed": deepspeed_spec}
PINS = {"ddp": pin_ddp, "fsdp": pin_fsdp, "fsdp2": pin_fsdp2, "deepspeed": pin_deepspeed}


def has_deepspeed() -> bool:
    return importlib.util.find_spec("deepspeed") is not None


def chosen_strategies(offered: list[str], settings: dict[str, Any], notes: list[str]) -> list[str]:
    """A config chooses one."""
    if file := settings.get("config"):
        meant = subject_of_file(file)
        if meant not in offered:
            raise Unusable(f"{file} is a config for {meant}, and this subject has {', '.join(offered)}; choose another")
        return [meant]
    if has_deepspeed():
        return offered
    notes.append("warning: DeepSpeed is not installed, so no case trains over it; `pip install deepspeed` adds them")
    return [strategy for strategy in offered if strategy != "deepspeed"]


def prepare_run(settings: dict[str, Any]) -> None:
    """What is imported before the ranks fork costs its time only once."""
    import_module("numpy")
    file = settings.get("config")
    if subject_of_file(file) == "deepspeed" if file else has_deepspeed():
        import_module("deepspeed")
        import_module(f"{__package__}.zero_strategy").prepare_run(settings)


def strategy_specs(
    offered: list[str], settings: dict[str, Any], notes: list[str], amend: Callable[[str, Spec], None]
) -> dict[str, Spec]:
    """`amend(strategy, spec)` adds what is particular to the trainer."""
    specs = {}
    for strategy in chosen_strategies(offered, settings, notes):
        spec = SPECS[strategy](settings, notes)
        spec["options"] = [*SCRIPT_OPTIONS, *spec["options"]]
        spec["options"] += [COMPILE_OPTION] if is_asked_for(settings, "compile") else []
        spec["lacks"].append(["irregular_windows"])
        amend(strategy, spec)
        specs[strategy] = {
            "engine": pinned(spec, strategy, settings["config"], notes) if settings.get("config") else spec,
            "contract": import_module(f"{__package__}.zero_strategy").CONTRACT if strategy == "deepspeed" else [],
        }
    return specs


def pinned(spec: Spec, strategy: str, file: str, notes: list[str]) -> Spec:
    spec = PINS[strategy](spec, file, notes)
    if spec["pinned"].get("dtype") == "float16" and "float16" not in spec["compute_dtypes"]:
        raise Unusable(f"{file} asks for float16, which a trainer has over {strategy} only on a GPU; run it on one")
    for name in ("from_pretrained", "evaluates", "read_norm", "reads_state_dict"):
        spec["pinned"]["engine"][name] = "free"
    return spec
