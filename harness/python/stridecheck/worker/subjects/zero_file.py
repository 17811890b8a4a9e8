"""Reads a ds_config.json as people write it, and pins the engine's spec to it."""

import codecs
import difflib
import math
from pathlib import Path
from typing import Any

import deepspeed
import hjson

from ..errors import Unusable
from .zero_config import SHORT_NAMES, put_options

LARGEST_FILE = 1 << 20
RENAMED = {
    "zero_optimization": "stage",
    "cpu_offload": "offload_optimizer.device",
    "cpu_offload_param": "offload_param.device",
    "cpu_offload_params": "offload_param.device",
    "cpu_offload_use_pin_memory": "offload_optimizer.pin_memory",
    "bfloat16.enabled": "bf16.enabled",
}
DTYPES = {
    **{short: name for name, short in SHORT_NAMES.items()},
    **{name: name for name in SHORT_NAMES},
    **{"half": "float16", "float": "float32", "bfp16": "bfloat16"},
}
SCALE_KEYS = {
    "fp16.loss_scale_window": ("growth_window", 1000),
    "fp16.hysteresis": ("hysteresis", 2),
    "fp16.min_loss_scale": ("minimum", 1),
}


def pin_config(spec: dict[str, Any], file: str, notes: list[str]) -> dict[str, Any]:
    """What the file sets is pinned, what it leaves out has DeepSpeed's default, and "auto" is drawn."""
    try:
        return ConfigFile(read_keys(Path(file)), spec).pinned_spec(file, notes)
    except (OSError, ValueError, RecursionError) as error:
        raise Unusable(f"{file}: {error}; correct the file") from error


def read_keys(path: Path) -> dict[str, Any]:
    with path.open("rb") as stream:
        data = stream.read(LARGEST_FILE + 1)
    if len(data) > LARGEST_FILE:
        raise ValueError("it is over 1 MiB")
    text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    try:
        config = hjson.loads(text, object_pairs_hook=deepspeed.runtime.config_utils.dict_raise_error_on_duplicate_keys)
    except (IndexError, TypeError) as error:
        raise ValueError("it is cut short, or not JSON") from error
    if not isinstance(config, dict) or not config:
        raise ValueError("it holds no JSON object with keys")
    return {key.removeprefix("zero_optimization."): value for key, value in flattened(config, "").items()}


def flattened(section: dict[str, Any], prefix: str) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    for key, value in section.items():
        name = prefix + key.strip().lower()
        keys.update(flattened(value, name + ".") if isinstance(value, dict) else {name: plain(value)})
    return keys


def plain(value: Any) -> Any:
    """Takes "1e9" and 1e9 for a whole number, and "True" for true."""
    if isinstance(value, str):
        value = value.strip().lower()
        try:
            value = float(value)
        except ValueError:
            return {"true": True, "false": False}.get(value, value)
    return int(value) if isinstance(value, float) and math.isfinite(value) and value == int(value) else value


def valid_keys() -> set[str]:
    runtime = deepspeed.runtime
    models = {
        "": runtime.zero.config.DeepSpeedZeroConfig,
        "offload_optimizer.": runtime.zero.offload_config.DeepSpeedZeroOffloadOptimizerConfig,
        "offload_param.": runtime.zero.offload_config.DeepSpeedZeroOffloadParamConfig,
        "fp16.": runtime.precision_config.DeepSpeedFP16Config,
        "bf16.": runtime.precision_config.DeepSpeedBF16Config,
    }
    keys = {value for value in vars(runtime.constants).values() if isinstance(value, str)}
    keys |= {"zero_optimization", "activation_checkpointing", "flops_profiler", "tensorboard", "wandb", "aio"}
    for prefix, model in models.items():
        keys |= {prefix + name for key, field in model.model_fields.items() for name in (key, field.alias or key)}
    return keys


class ConfigFile:
    def __init__(self, keys: dict[str, Any], spec: dict[str, Any]) -> None:
        self.spec = spec
        self.names = {option["name"] for option in spec["options"]} - {"zero_init", "manual_boundary"}
        renamed = {**RENAMED, **{name.removeprefix("stage3_"): name for name in self.names}}
        self.keys = {renamed.get(key, key): value for key, value in keys.items() if value is not None}
        self.remarks: list[str] = []

    def pinned_spec(self, file: str, notes: list[str]) -> dict[str, Any]:
        pinned = {"engine": self.engine_options(), **self.precision(), **self.recipe()}
        valid = valid_keys()
        checked_sections = {key.partition(".")[0] for key in valid if "." in key}
        unused = []
        for key in self.keys:
            name = key if key.partition(".")[0] in checked_sections else key.partition(".")[0]
            nearest = difflib.get_close_matches(name, sorted(valid), 1, 0.8)
            if name in valid or not nearest:
                unused.append(key if name in checked_sections or "." not in key else name)
            else:
                self.remarks.append(f'unknown key "{name}" is left out; did you mean "{nearest[0]}"?')
        notes += [f"warning: {file}: {remark}" for remark in self.remarks]
        if unused:
            notes.append(f"{file}: drawn afresh or not tested: {', '.join(dict.fromkeys(unused))}")
        return {**self.spec, "pinned": pinned}

    def take(self, key: str, default: Any, kinds: tuple[type, ...], wanted: str) -> Any:
        value = self.keys.pop(key, default)
        if value != "auto" and (type(value) not in kinds or (kinds != (str,) and not 0 <= value < math.inf)):
            raise ValueError(f'{key} is {value!r}, and must be {wanted} or "auto"')
        return value

    def engine_options(self) -> dict[str, Any]:
        options = {"stage": 0, **{name: self.keys.pop(name) for name in sorted(self.names & set(self.keys))}}
        options["stage"] = int(options["stage"]) if isinstance(options["stage"], bool) else options["stage"]
        for name in ("offload_optimizer.device", "offload_param.device"):
            device = options.pop(name, "none")
            if device == "nvme":
                self.remarks.append(f'{name} is tested as "cpu", not "nvme"')
            if device not in ("none", False):
                options[name] = "cpu" if device in (True, "nvme") else device
        config: dict[str, Any] = {}
        fixed = {name: value for name, value in options.items() if value != "auto"}
        for name, value in fixed.items():
            if not isinstance(value, int | float) and not name.endswith(".device"):
                raise ValueError(f'{name} is {value!r}, and must be a number, true, false or "auto"')
        put_options(config, fixed, 0)
        deepspeed.runtime.zero.config.get_zero_config(config)  # DeepSpeed's own checks.
        return options

    def precision(self) -> dict[str, Any]:
        enabled = {
            dtype: self.take(f"{SHORT_NAMES[dtype]}.enabled", False, (bool,), "true, false")
            for dtype in ("float16", "bfloat16")
        }
        certain = [dtype for dtype, value in enabled.items() if value is True]
        if len(certain) > 1:
            raise ValueError("fp16 and bf16 are both enabled")
        self.spec["compute_dtypes"] = [dtype for dtype, value in enabled.items() if value]
        pinned: dict[str, Any] = {"dtype": certain[0]} if certain else {}
        if self.keys.pop("fp32_allreduce", False) is True:
            self.keys.setdefault("communication_data_type", "fp32")
        for key, member in (
            ("communication_data_type", "communication_dtype"),
            ("data_types.grad_accum_dtype", "accumulation_dtype"),
        ):
            name = self.take(key, "", (str,), "a dtype").removeprefix("torch.")
            if name and name != "auto" and name not in DTYPES:
                raise ValueError(f'{key} is "{name}", and must be fp32, fp16 or bf16')
            if name != "auto":
                pinned[member] = DTYPES.get(name)
        return {**pinned, "scaling": self.scaling()}

    def scaling(self) -> dict[str, Any]:
        fixed = self.take("fp16.loss_scale", 0, (int, float), "a number")
        values = {
            member: self.take(key, default, (int,), "a whole number") for key, (member, default) in SCALE_KEYS.items()
        }
        if fixed not in (0, "auto"):
            return {"dynamic": False, "initial": max(fixed, 1)}
        return {"dynamic": True, **{member: max(value, 1) for member, value in values.items() if value != "auto"}}

    def recipe(self) -> dict[str, Any]:
        default_clip = deepspeed.runtime.constants.GRADIENT_CLIPPING_DEFAULT
        pinned = {
            "clip": self.take("gradient_clipping", default_clip, (int, float), "a number"),
            "accumulation": self.take("gradient_accumulation_steps", "auto", (int,), "a whole number"),
            "optimizer": self.take("optimizer.type", "auto", (str,), "a name"),
        }
        if pinned["accumulation"] != "auto" and not 1 <= pinned["accumulation"] <= 8:
            self.remarks.append(f"gradient_accumulation_steps is tested as 1 to 4, not {pinned['accumulation']}")
            pinned["accumulation"] = "auto"
        if pinned["optimizer"] == "adam" and self.keys.pop("optimizer.params.adam_w_mode", True):
            pinned["optimizer"] = "adamw"  # As DeepSpeed reads it.
        if pinned["optimizer"] not in ("auto", "sgd", "adam", "adamw"):
            self.remarks.append(f"the optimizer {pinned['optimizer']} is not tested; SGD, Adam and AdamW are")
            pinned["optimizer"] = "auto"
        return {member: value for member, value in pinned.items() if value != "auto"}
