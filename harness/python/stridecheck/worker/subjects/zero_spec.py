"""What the installed release of DeepSpeed can train, under the run's flags and its config."""

from typing import Any

import deepspeed

from ..errors import Unusable
from .layer_options import is_asked_for, with_layer_options
from .zero_file import leaves_of_file, pin_config
from .zero_nvme import NVME_WORKAROUND
from .zero_operators import build_adam, build_file_access
from .zero_options import (
    CALL_OPTIONS,
    CHECKPOINTS,
    METHODS_OF_OPTIONS,
    NVME_OPTIONS,
    NVME_SECTIONS,
    OFFLOADED_CHECKPOINTS,
    OWN_OPTIMIZER,
    TOP_OPTIONS,
    ZERO_OPTIONS,
    Option,
)

ZERO_LACKS = [
    ["loss_scaling", "!float16"],
    ["odd_scale"],
    ["manual_boundary", "managed_gradient_accumulation=false"],
    ["read_gradients", "managed_gradient_accumulation=false"],
    ["own_optimizer", "!adaptive"],
    ["offload_optimizer.ratio", "!own_optimizer"],
    ["offload_optimizer.ratio|optimizer_on_nvme|parameters_on_nvme", "!stage=3"],
    ["offload_optimizer.ratio|optimizer_on_nvme", "!offload_optimizer.device=cpu"],
    ["parameters_on_nvme", "!offload_param.device=cpu"],
    # Under torch_autocast, float16 has PyTorch's GradScaler, which has none of these and grows a step sooner.
    ["autocast", "float16", "!dynamic_scale"],
    ["hysteresis|minimum_scale|growth", "autocast"],
    ["read_gradients", "autocast", "float16"],
    # Autocast gives a layer's input the right dtype.
    ["wrong_input_dtype", "torch_autocast"],
    ["weights_from=zero_to_fp32|offload_states", "stage=0"],
    ["offload_states", "offload_param.device=cpu"],
]


def has_option(name: str) -> bool:
    """Whether the installed release has the config key."""
    fields = deepspeed.runtime.zero.config.DeepSpeedZeroConfig.model_fields
    keys = {*fields, *(field.alias for field in fields.values()), "bf16"}
    keys |= {value for value in vars(deepspeed.runtime.constants).values() if isinstance(value, str)}
    return name.partition(".")[0] in keys


def has_call(name: str) -> bool:
    """Whether the installed release can be called in that way."""
    return name not in METHODS_OF_OPTIONS or hasattr(deepspeed.DeepSpeedEngine, METHODS_OF_OPTIONS[name])


def spec() -> dict[str, Any]:
    config_options = [*ZERO_OPTIONS, *TOP_OPTIONS]
    present = [option for option in config_options if has_option(option.name)]
    present += [option for option in CALL_OPTIONS if has_call(option.name)]
    absent = [option for option in config_options + CALL_OPTIONS if option not in present]
    return {
        "options": [
            {"name": "stage", "values": [0, 1, 2, 3], "is_size": False, "is_path": True},
            *(option._asdict() for option in present),
        ],
        "absent_options": [option.name for option in [*absent, OWN_OPTIMIZER, *NVME_OPTIONS]],
        "compute_dtypes": ["float16", "bfloat16"],
        "accumulation_dtypes": ["float32"],
        "communication_dtypes": ["float32", "float16", "bfloat16"],
        "optimizers": ["sgd", "adam", "adamw"],
        "momentum_and_decay": True,
        "clips": True,
        "scales_loss": True,
        "unused_gradient_is_zero": True,
        "scale_grows_late": True,
        "spreads_buffers": False,
        "dimensions": ["rate_schedule", *(["autocast"] if has_call("torch_autocast") else [])],
        "lacks": list(ZERO_LACKS),
    }


def prepare_run(settings: dict[str, Any]) -> None:
    """A config that names NVMe still runs where that cannot be built, with the host's memory in its place."""
    if is_asked_for(settings, OWN_OPTIMIZER.name):
        build_adam(settings["device"])
    if is_asked_for(settings, *NVME_SECTIONS):
        build_file_access()
    elif settings.get("config") and "nvme" in leaves_of_file(settings["config"], [])[0].values():
        try:
            build_file_access()
            settings["asked_options"] = [*settings.get("asked_options", []), *NVME_SECTIONS]
        except Unusable as problem:
            settings["why_no_nvme"] = str(problem).partition("\n")[0]


def with_asked_options(spec: dict[str, Any], settings: dict[str, Any], notes: list[str]) -> dict[str, Any]:
    """Options are drawn in their order, so each stands after those that it needs."""
    first: list[Option] = [OWN_OPTIMIZER] if is_asked_for(settings, OWN_OPTIMIZER.name) else []
    last: list[Option] = NVME_OPTIONS if is_asked_for(settings, *NVME_SECTIONS) else []
    if last:
        notes.append(NVME_WORKAROUND)
    if "why_no_nvme" in settings:
        notes.append(f"warning: {settings['why_no_nvme']}")
    asked = [option.name for option in first + last]
    return spec | {
        "options": [*(each._asdict() for each in first), *spec["options"], *(each._asdict() for each in last)],
        "absent_options": [name for name in spec["absent_options"] if name not in asked],
    }


def apply_settings(spec: dict[str, Any], settings: dict[str, Any], notes: list[str]) -> dict[str, Any]:
    spec = with_layer_options(spec, settings, CHECKPOINTS._asdict(), OFFLOADED_CHECKPOINTS._asdict())
    spec = with_asked_options(spec, settings, notes)
    return pin_config(spec, settings["config"], notes) if settings.get("config") else spec
