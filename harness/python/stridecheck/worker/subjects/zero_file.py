"""Pins the engine's spec to a ds_config.json, or to Accelerate's config for DeepSpeed."""

import functools
import math
from typing import Any

import deepspeed

from ..errors import Unusable
from .accelerate_file import YAML_SUFFIXES, AccelerateFile
from .zero_options import NVME_SECTIONS, OFFLOADED_CHECKPOINTS, OWN_OPTIMIZER, TOP_OPTIONS, ZERO_OPTIONS
from .zero_parser import Leaves, ParsedConfig, plain, read_leaves

ZERO = "zero_optimization."
SCALE_KEYS = {"loss_scale_window": "growth_window", "hysteresis": "hysteresis", "min_loss_scale": "minimum"}

# A case has values of its own for these, or they change no number. A section stands for all of its keys.
HARMLESS_PATHS = (
    *("train_batch_size", "train_micro_batch_size_per_gpu", "scheduler", "optimizer.params", "fp16.auto_cast"),
    *("fp16.initial_scale_power", "zero_allow_untested_optimizer", "zero_force_ds_cpu_optimizer", "steps_per_print"),
    *("wall_clock_breakdown", "memory_breakdown", "dump_state", "tensorboard", "wandb", "comet", "csv_monitor"),
    *("flops_profiler", "comms_logger", "timers", "log_level", "aio", "dataloader_drop_last"),
    *(ZERO + "stage3_gather_16bit_weights_on_model_save", ZERO + "stage3_gather_fp16_weights_on_model_save"),
    *(ZERO + "offload_optimizer.nvme_path", ZERO + "offload_param.nvme_path"),
)

# Each of Accelerate's keys, with the key of DeepSpeed's that it sets and its default.
ACCELERATE_KEYS = {
    "zero_stage": (ZERO + "stage", 2),
    "offload_optimizer_device": (ZERO + "offload_optimizer.device", "none"),
    "offload_param_device": (ZERO + "offload_param.device", "none"),
    "gradient_accumulation_steps": ("gradient_accumulation_steps", "auto"),
    "gradient_clipping": ("gradient_clipping", "auto"),
}


def leaves_of_file(file: str, notes: list[str]) -> tuple[Leaves, bool]:
    """DeepSpeed's keys, and whether the job may build its model under zero.Init."""
    leaves = {} if file.lower().endswith(YAML_SUFFIXES) else read_leaves(file)
    if leaves and "distributed_type" not in leaves:
        return leaves, True
    accelerate = AccelerateFile(file, "deepspeed", notes)
    leaves = leaves_from_accelerate(accelerate)
    allows_zero_init = accelerate.take_flag("zero3_init_flag", True)
    accelerate.finish()
    return leaves, allows_zero_init


def pin_config(spec: dict[str, Any], file: str, notes: list[str]) -> dict[str, Any]:
    """What the file sets is pinned, what it leaves out has DeepSpeed's default, and "auto" is drawn."""
    leaves, allows_zero_init = leaves_of_file(file, notes)
    offered = {option["name"] for option in spec["options"]}
    set_by_file = {option.name for option in (*ZERO_OPTIONS, *TOP_OPTIONS, OFFLOADED_CHECKPOINTS)}
    set_by_file |= {"torch_autocast", *NVME_SECTIONS, *([] if allows_zero_init else ["zero_init"])}
    options: dict[str, Any] = dict.fromkeys(sorted(offered - set_by_file), "free")
    if OWN_OPTIMIZER.name in offered:
        options[OWN_OPTIMIZER.name] = True
    try:
        pins = Pins(ParsedConfig(leaves), offered)
        pinned = {"engine": options | pins.engine_options(), **pins.precision(), **pins.recipe()}
    except ValueError as error:
        raise Unusable(f"{file}: {error}; correct the file") from error
    harmless, untested = pins.keys_left()
    if untested:
        pins.warnings.append(f"these keys may change the numbers, and are not tested: {', '.join(untested)}")
    notes += [f"warning: {file}: {warning}" for warning in pins.warnings]
    if harmless:
        notes.append(f"{file}: drawn afresh or not tested: {', '.join(harmless)}")
    return {**spec, "compute_dtypes": pins.compute_dtypes(), "pinned": pinned}


def leaves_from_accelerate(accelerate: AccelerateFile) -> Leaves:
    """Accelerate either makes a config, or fills in what is "auto" in the file that it names."""
    own_file = accelerate.take("deepspeed_config_file", "none")
    has_own_file = own_file != "none"
    leaves = read_leaves(str(own_file)) if has_own_file else {}
    for key, (path, default) in ACCELERATE_KEYS.items():
        value = accelerate.take(key, "auto" if has_own_file else default)
        if not has_own_file or leaves.get(path) == "auto":
            leaves[path] = value
    if not has_own_file or "mixed_precision" in accelerate.keys:
        dtype = accelerate.take_dtype()
        for path, of_dtype in (("fp16.enabled", "float16"), ("bf16.enabled", "bfloat16")):
            if leaves.get(path, "auto") == "auto":
                leaves[path] = dtype == of_dtype
    return leaves


def is_within(path: str, section: str) -> bool:
    return f"{path}.".startswith(f"{section}.")


class Pins:
    """The values come from DeepSpeed's parsed config. The file only says which of them are set, and which are drawn."""

    def __init__(self, parsed: ParsedConfig, offered: set[str]) -> None:
        self.parsed = parsed
        self.config = parsed.config
        self.offered = offered
        self.warnings = parsed.warnings
        self.taken: set[str] = set()

    def is_auto(self, *paths: str) -> bool:
        """The paths count as tested from now on."""
        self.taken.update(paths)
        return not self.parsed.autos.isdisjoint(paths)

    def is_set(self, *paths: str) -> bool:
        return not self.parsed.leaves.keys().isdisjoint(paths)

    def engine_options(self) -> dict[str, Any]:
        is_drawn = self.is_auto(ZERO + "stage", "zero_optimization")
        options: dict[str, Any] = {"stage": "auto" if is_drawn else int(self.config.zero_optimization_stage)}
        fields = deepspeed.runtime.zero.config.DeepSpeedZeroConfig.model_fields
        field_of = {field.alias: name for name, field in fields.items()}
        for name in (option.name for option in ZERO_OPTIONS if option.name in self.offered):
            field = field_of.get(name, name)
            self.pin_option(options, name, [ZERO + name, ZERO + field], f"zero_config.{field}")
        for name in (option.name for option in TOP_OPTIONS if option.name in self.offered):
            paths = [name, name.replace("bf16", "bfloat16")]
            self.pin_option(options, name, paths, name.replace("bf16", "bfloat16_config"))
        if (name := OFFLOADED_CHECKPOINTS.name) in self.offered:
            self.pin_option(options, name, [name], name.replace(".", "_config."))
        for on_nvme, part in NVME_SECTIONS.items():
            self.pin_offload(options, part, on_nvme)
        if options.get("offload_optimizer.ratio", 1) != 1 and OWN_OPTIMIZER.name not in self.offered:
            self.warnings.append("offload_optimizer.ratio is tested only with --own-optimizers, which it needs")
        if self.autocast_dtype() and self.certain_dtype() and "torch_autocast" in self.offered:
            options["torch_autocast"] = True
        if self.is_set(ZERO + "cpu_offload_use_pin_memory"):
            self.taken.add(ZERO + "cpu_offload_use_pin_memory")
            self.warnings.append('DeepSpeed ignores the key "cpu_offload_use_pin_memory", and so does this run')
        return options

    def pin_option(self, options: dict[str, Any], name: str, paths: list[str], attribute: str) -> None:
        if self.is_auto(*paths):
            options[name] = "auto"
        elif self.is_set(*paths):
            value = functools.reduce(getattr, attribute.split("."), self.config)
            if not isinstance(value, int | float) and not name.endswith(".device"):
                raise ValueError(f'{name} is {value!r}, and must be a number, true, false or "auto"')
            options[name] = plain(value)

    def pin_offload(self, options: dict[str, Any], part: str, on_nvme: str) -> None:
        """The deprecated keys set these sections too."""
        self.taken.update((ZERO + "cpu_offload", ZERO + "cpu_offload_param"))
        name = f"{part}.device"
        if options.pop(name, None) == "auto":
            options[name] = "auto"
            return
        section = getattr(self.config.zero_config, part)
        device = "none" if section is None else getattr(section.device, "value", section.device)
        if device == "nvme" and on_nvme in self.offered:
            options[on_nvme] = True
        elif device == "nvme":
            self.warnings.append(f'{name} is tested as "cpu", not "nvme"')
        if device != "none":
            options[name] = "cpu"

    def compute_dtypes(self) -> list[str]:
        if dtype := self.certain_dtype() or self.autocast_dtype():
            return [dtype]
        paths = {"float16": ["fp16.enabled"], "bfloat16": ["bf16.enabled", "bfloat16.enabled"]}
        return [dtype for dtype in paths if self.is_auto(*paths[dtype])]

    def certain_dtype(self) -> str | None:
        self.taken.update(("fp16.enabled", "bf16.enabled", "bfloat16.enabled"))
        if self.config.float16_config.enabled:
            return "float16"
        return "bfloat16" if self.config.bfloat16_config.enabled else None

    def autocast_dtype(self) -> str | None:
        if "torch_autocast" not in self.offered or not self.config.torch_autocast_enabled:
            return None
        self.taken.update(("torch_autocast.enabled", "torch_autocast.dtype"))
        return name_of_dtype(self.config.torch_autocast_dtype)

    def precision(self) -> dict[str, Any]:
        pinned: dict[str, Any] = {"scaling": self.scaling(), "autocast": False}
        if dtype := self.certain_dtype():
            pinned["dtype"] = dtype
        elif dtype := self.autocast_dtype():
            pinned |= {"dtype": dtype, "autocast": True}
        if not self.is_auto("communication_data_type"):
            pinned["communication_dtype"] = name_of_dtype(self.config.communication_data_type)
        if not self.is_auto("data_types.grad_accum_dtype"):
            written = self.config.grad_accum_dtype
            pinned["accumulation_dtype"] = written and name_of_dtype(deepspeed.runtime.config.DtypeEnum(written).value)
        return pinned

    def scaling(self) -> dict[str, Any]:
        settings = self.config.float16_config
        dynamic = {
            member: max(getattr(settings, key), 1)
            for key, member in SCALE_KEYS.items()
            if not self.is_auto(f"fp16.{key}")
        }
        if self.is_auto("fp16.loss_scale") or settings.loss_scale == 0:
            return {"dynamic": True, **dynamic}
        scale = 2 ** math.floor(math.log2(min(max(settings.loss_scale, 1), 2**32)))
        if scale != settings.loss_scale:
            self.warnings.append(f"fp16.loss_scale is tested as {scale}, not {settings.loss_scale:g}")
        return {"dynamic": False, "initial": scale}

    def recipe(self) -> dict[str, Any]:
        pinned: dict[str, Any] = {}
        if not self.is_auto("gradient_clipping"):
            pinned["clip"] = clip = plain(self.config.gradient_clipping)
            if isinstance(clip, bool | str | list) or not 0 <= clip < 2**32:
                raise ValueError(f'gradient_clipping is {clip!r}, and must be a number from 0 on or "auto"')
        if not self.is_auto("gradient_accumulation_steps") and self.is_set("gradient_accumulation_steps"):
            steps = plain(self.config.gradient_accumulation_steps)
            if steps in range(1, 9):
                pinned["accumulation"] = steps
            else:
                self.warnings.append(f"gradient_accumulation_steps is tested as 1 to 4, not {steps}")
        if not self.is_auto("optimizer.type") and (optimizer := self.optimizer()):
            pinned["optimizer"] = optimizer
        return pinned

    def optimizer(self) -> str | None:
        name = str(self.config.optimizer_name).lower()
        if name == "adam" and (self.config.optimizer_params or {}).get("adam_w_mode", True):
            return "adamw"
        if name in ("sgd", "adam", "adamw"):
            return name
        if self.config.optimizer_name is not None:
            self.warnings.append(f"the optimizer {name} is not tested; SGD, Adam and AdamW are")
        return None

    def keys_left(self) -> tuple[list[str], list[str]]:
        """The keys that DeepSpeed reads and this run does not: those that change no number, and those that may."""
        leaves = self.parsed.leaves
        switched_off = [
            path.removesuffix(".enabled") for path in leaves if path.endswith(".enabled") and not leaves[path]
        ]
        harmless, untested = [], []
        for path in (path for path in [*leaves, *sorted(self.parsed.autos)] if path not in self.taken):
            sections = [section for section in (*HARMLESS_PATHS, *switched_off) if is_within(path, section)]
            if sections:
                harmless.append(sections[0])
            elif leaves.get(path) is False and not path.endswith("check_grad_overflow"):
                harmless.append(path)
            else:
                untested.append(path.removesuffix(".enabled"))
        return list(dict.fromkeys(harmless)), untested


def name_of_dtype(dtype: Any) -> str | None:
    return None if dtype is None else str(dtype).removeprefix("torch.")
