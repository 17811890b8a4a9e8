"""Reads the file that `accelerate config` writes, and pins an engine's spec to it.

A missing key has the default of `accelerate launch`. What the file cannot say, such as the optimizer, is drawn.
"""

from pathlib import Path
from typing import Any

from ..errors import Unusable
from ..importing import import_module

LARGEST_FILE = 1 << 20
YAML_SUFFIXES = (".yaml", ".yml")
SUBJECTS = {"DEEPSPEED": "deepspeed", "FSDP": "fsdp", "MULTI_GPU": "ddp", "MULTI_CPU": "ddp"}
DTYPES = {"no": "float32", "false": "float32", "fp16": "float16", "bf16": "bfloat16"}
STRATEGIES = ["FULL_SHARD", "SHARD_GRAD_OP", "NO_SHARD", "HYBRID_SHARD"]

# These say where and how the processes start, or change only speed and memory.
HARMLESS_KEYS = {
    *("compute_environment", "debug", "gpu_ids", "machine_rank", "main_process_ip", "main_process_port", "use_cpu"),
    *("main_training_function", "num_machines", "rdzv_backend", "same_network", "enable_cpu_affinity", "downcast_bf16"),
    *("deepspeed_hostfile", "deepspeed_multinode_launcher", "deepspeed_exclusion_filter", "deepspeed_inclusion_filter"),
    *("offload_optimizer_nvme_path", "offload_param_nvme_path", "zero3_save_16bit_model", "mpirun_config"),
    *("fsdp_cpu_ram_efficient_loading", "fsdp_forward_prefetch", "fsdp_min_num_params"),
    "fsdp_transformer_layer_cls_to_wrap",
}


def read_bytes(file: str) -> bytes:
    try:
        with Path(file).open("rb") as stream:
            data = stream.read(LARGEST_FILE + 1)
    except OSError as error:
        raise Unusable(f"{file}: {error.strerror}; check the path") from error
    if len(data) > LARGEST_FILE:
        raise Unusable(f"{file}: it is over 1 MiB, so it is no config; check the path")
    return data


def subject_of_file(file: str) -> str:
    """The engine that a config is for. Any file but Accelerate's YAML is DeepSpeed's."""
    return AccelerateFile(file, None, []).subject if file.lower().endswith(YAML_SUFFIXES) else "deepspeed"


class AccelerateFile:
    """Each key that is taken counts as tested. `finish` tells of the rest."""

    def __init__(self, file: str, subject: str | None, notes: list[str]) -> None:
        self.file = file
        self.notes = notes
        if subject != "deepspeed" and not file.lower().endswith(YAML_SUFFIXES):
            raise Unusable(
                f"{subject} takes Accelerate's config as .yaml; for a ds_config.json add --subject deepspeed"
            )
        yaml = import_module("yaml")
        remedy = "correct the file, or for a ds_config.json add --subject deepspeed"
        try:
            keys = yaml.safe_load(read_bytes(file))
        except (yaml.YAMLError, RecursionError) as error:
            raise Unusable(f"{file}: it is not Accelerate's YAML; {remedy}\n{error}") from error
        if not isinstance(keys, dict) or "distributed_type" not in keys:
            raise Unusable(f"{file}: it has no distributed_type, so it is not Accelerate's; {remedy}")
        self.keys: dict[str, Any] = keys
        for section in ("deepspeed_config", "fsdp_config"):
            inner = keys.pop(section, None) or {}
            if not isinstance(inner, dict):
                raise Unusable(f"{file}: {section} must hold keys; correct the file")
            prefix = "fsdp_" if section == "fsdp_config" else ""
            keys |= {prefix + str(key).removeprefix(prefix): value for key, value in inner.items()}
        meant = SUBJECTS[self.take_choice("distributed_type", "", list(SUBJECTS))]
        if meant == "fsdp" and self.take_choice("fsdp_version", 1, ["1", "2"]) == "2":
            meant = "fsdp2"
        self.subject = meant
        if subject not in (meant, None):
            raise Unusable(f"{file} is a config for {meant}, and not for {subject}; pass --subject {meant}")
        if processes := self.take("num_processes", None):
            notes.append(f"{file}: num_processes is {processes}; --world sets the number of ranks")

    def warn(self, text: str) -> None:
        self.notes.append(f"warning: {self.file}: {text}")

    def take(self, key: str, default: Any) -> Any:
        value = self.keys.pop(key, None)
        return default if value is None else value

    def take_choice(self, key: str, default: Any, choices: list[str]) -> str:
        value = self.take(key, default)
        for choice in choices:
            if choice.lower() == str(value).lower():
                return choice
        raise Unusable(f"{self.file}: {key} is {value!r}, and only {', '.join(choices)} can be tested; choose one")

    def take_flag(self, key: str, default: bool) -> bool:
        return self.take_choice(key, default, ["true", "false"]) == "true"

    def take_dtype(self) -> str:
        """YAML reads a bare `no` as false."""
        return DTYPES[self.take_choice("mixed_precision", "no", list(DTYPES))]

    def finish(self) -> None:
        left = [str(key) for key, value in self.keys.items() if value and key not in HARMLESS_KEYS]
        if left:
            self.warn(f"these keys are not tested, and may change the numbers: {', '.join(left)}")

    def pinned_spec(self, spec: dict[str, Any], options: dict[str, Any], free: list[str]) -> dict[str, Any]:
        """For an engine of PyTorch's. An option that is false or None has its plain value."""
        offered = {option["name"] for option in spec["options"]}
        chosen = {name: value for name, value in options.items() if value}
        for name in sorted(chosen.keys() - offered):
            self.warn(f"{name} needs a GPU, so it is not tested here")
            del chosen[name]
        dtype = self.take_dtype()
        pinned = {
            "engine": dict.fromkeys([*free, "compile"], "free") | chosen,
            "dtype": dtype,
            "master_weights": True,
            "communication_dtype": None,
            # Accelerate has a GradScaler for float16 alone.
            "scaling": {"dynamic": True, "hysteresis": 1} if dtype == "float16" else None,
        }
        self.finish()
        return {**spec, "pinned": pinned, "mixed_dtypes": False}


def pin_ddp(spec: dict[str, Any], file: str, notes: list[str]) -> dict[str, Any]:
    """DDP's own options are set in code, and not in the file."""
    free = [option["name"] for option in spec["options"]]
    pinned_spec = AccelerateFile(file, "ddp", notes).pinned_spec(spec, {}, free)
    pinned_spec["pinned"]["autocast"] = True
    return pinned_spec


def wraps_layers(config: AccelerateFile) -> bool:
    policies = ["NO_WRAP", "TRANSFORMER_BASED_WRAP", "SIZE_BASED_WRAP"]
    return config.take_choice("fsdp_auto_wrap_policy", "NO_WRAP", policies) != "NO_WRAP"


def has_sharded_state(config: AccelerateFile, default: str) -> bool:
    kinds = ["FULL_STATE_DICT", "SHARDED_STATE_DICT"]
    return config.take_choice("fsdp_state_dict_type", default, kinds) == "SHARDED_STATE_DICT"


def pin_fsdp(spec: dict[str, Any], file: str, notes: list[str]) -> dict[str, Any]:
    config = AccelerateFile(file, "fsdp", notes)
    # Newer files hold the strategy under the second key, and older ones may give its number.
    newer = config.take("fsdp_reshard_after_forward", "FULL_SHARD")
    numbers = [str(number) for number in range(1, len(STRATEGIES) + 1)]
    strategy = config.take_choice(
        "fsdp_sharding_strategy", "FULL_SHARD" if newer is True else newer, STRATEGIES + numbers
    )
    strategy = STRATEGIES[int(strategy) - 1] if strategy in numbers else strategy
    prefetches = ["BACKWARD_PRE", "BACKWARD_POST", "NO_PREFETCH"]
    older_prefetch = config.take("fsdp_backward_prefetch_policy", "NO_PREFETCH")
    prefetch = config.take_choice("fsdp_backward_prefetch", older_prefetch, prefetches)
    options = {
        "sharding_strategy": None if strategy == "FULL_SHARD" else strategy,
        "use_orig_params": config.take_flag("fsdp_use_orig_params", True),
        "sync_module_states": config.take_flag("fsdp_sync_module_states", True),
        "cpu_offload": config.take_flag("fsdp_offload_params", False),
        "auto_wrap": wraps_layers(config),
        "backward_prefetch": prefetch if prefetch == "BACKWARD_POST" else None,
        "state_dict": "sharded" if has_sharded_state(config, "FULL_STATE_DICT") else None,
    }
    return config.pinned_spec(spec, options, ["sync_each_micro_batch", "summon_gradients"])


def pin_fsdp2(spec: dict[str, Any], file: str, notes: list[str]) -> dict[str, Any]:
    config = AccelerateFile(file, "fsdp2", notes)
    reshards = config.take_flag("fsdp_reshard_after_forward", True)
    if not has_sharded_state(config, "SHARDED_STATE_DICT"):
        config.warn("a full state dict is tested as a sharded one")
    options = {"shard_each_layer": wraps_layers(config), "cpu_offload": config.take_flag("fsdp_offload_params", False)}
    pinned_spec = config.pinned_spec(spec, options, ["sync_each_micro_batch", "pin_memory"])
    pinned_spec["pinned"]["engine"]["reshard_after_forward"] = reshards
    return pinned_spec
