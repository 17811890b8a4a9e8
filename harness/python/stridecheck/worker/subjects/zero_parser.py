"""Has DeepSpeed's own parser say what a config means.

A config that DeepSpeed would refuse still runs where its meaning is plain, with a warning. A key is known here by its
path, as in "zero_optimization.stage".
"""

import difflib
import json
import math
from typing import Any

import deepspeed
import hjson
import pydantic

from ..errors import Unusable
from .accelerate_file import read_bytes
from .zero_config import put

Leaves = dict[str, Any]

# They must agree with the number of ranks, and each case has batches of its own.
BATCH_SIZES = ("train_batch_size", "train_micro_batch_size_per_gpu")


def read_leaves(file: str) -> Leaves:
    data = read_bytes(file)
    refuse_duplicates = deepspeed.runtime.config_utils.dict_raise_error_on_duplicate_keys
    try:
        config = hjson.loads(data.decode(json.detect_encoding(data)), object_pairs_hook=refuse_duplicates)
        if not isinstance(config, dict) or not config:
            raise ValueError("it holds no JSON object with keys")
        return leaves_of(config, "")
    except (IndexError, TypeError) as error:
        raise Unusable(f"{file}: it is cut short, or not JSON; correct the file") from error
    except (ValueError, RecursionError) as error:
        raise Unusable(f"{file}: {error}; correct the file") from error


def leaves_of(section: dict[str, Any], prefix: str) -> Leaves:
    leaves: Leaves = {}
    for key, value in section.items():
        # A dot within a key does not make it a path to DeepSpeed.
        path = prefix + key.replace(".", "\N{ONE DOT LEADER}")
        leaves |= leaves_of(value, path + ".") if isinstance(value, dict) else {path: value}
    return leaves


def plain(value: Any) -> Any:
    """Takes "1e9" and 1e9 for a whole number, "True" for true, and "CPU" for "cpu"."""
    if isinstance(value, str):
        value = value.strip().lower()
        try:
            value = float(value)
        except ValueError:
            return {"true": True, "false": False}.get(value, value)
    return int(value) if isinstance(value, float) and math.isfinite(value) and value == int(value) else value


class WatchedConfig(dict[str, Any]):
    """Notes which of its keys are read. DeepSpeed copies it, and the copy shares the notes."""

    def __init__(self) -> None:
        super().__init__()
        self.read: set[str] = set()

    def __getitem__(self, key: str) -> Any:
        self.read.add(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self.read.add(key)
        return super().get(key, default)

    def __reduce__(self) -> tuple[Any, ...]:
        return WatchedConfig, (), vars(self), None, iter(dict.items(self))


def known_paths() -> list[str]:
    """For the nearest match to a misspelt key."""
    runtime = deepspeed.runtime
    models = {
        "zero_optimization.": runtime.zero.config.DeepSpeedZeroConfig,
        "zero_optimization.offload_optimizer.": runtime.zero.offload_config.DeepSpeedZeroOffloadOptimizerConfig,
        "zero_optimization.offload_param.": runtime.zero.offload_config.DeepSpeedZeroOffloadParamConfig,
        "fp16.": runtime.precision_config.DeepSpeedFP16Config,
        "bf16.": runtime.precision_config.DeepSpeedBF16Config,
    }
    paths = {"zero_optimization", "gradient_clipping", "gradient_accumulation_steps", "optimizer", "fp16", "bf16"}
    paths |= {"communication_data_type", "data_types", "prescale_gradients", "gradient_predivide_factor", "scheduler"}
    for prefix, model in models.items():
        paths |= {prefix + name for key, field in model.model_fields.items() for name in (key, field.alias or key)}
    return sorted(paths)


def suggestion_for(path: str) -> str:
    """The key may be misspelt, or be in the wrong section."""
    section, _, key = path.rpartition(".")
    paths = known_paths()
    beside_it = [known.rpartition(".")[2] for known in paths if known.rpartition(".")[0] == section]
    elsewhere = [known for known in paths if known.rpartition(".")[2] == key and known != path]
    nearest = elsewhere or difflib.get_close_matches(key.lower(), beside_it, 1, 0.8)
    if not nearest:
        return ""
    is_whole_path = bool(elsewhere) or section in ("", "zero_optimization")
    return f'; did you mean "{nearest[0] if is_whole_path else f"{section}.{nearest[0]}"}"?'


class ParsedConfig:
    """Afterwards `config` is DeepSpeed's object, `leaves` has the keys that it was made of, and `autos` the others."""

    def __init__(self, leaves: Leaves) -> None:
        self.warnings: list[str] = []
        self.autos = {path for path, value in leaves.items() if plain(value) == "auto"}
        self.leaves = {path: value for path, value in leaves.items() if path not in self.autos and value is not None}
        self.config = self.parse_what_can_be()
        self.leave_out_ignored()

    def parse(self, leaves: Leaves) -> Any:
        self.watched = WatchedConfig()
        for path, value in leaves.items():
            if path not in BATCH_SIZES:
                put(self.watched, path, value)
        self.watched["train_micro_batch_size_per_gpu"] = 1
        self.watched.read.clear()
        return deepspeed.runtime.config.DeepSpeedConfig(self.watched)

    def parse_what_can_be(self) -> Any:
        while True:
            try:
                return self.parse(self.leaves)
            except pydantic.ValidationError as error:
                if not self.mend(error.errors()[0]):
                    problem = error.errors()[0]
                    raise ValueError(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}") from error
            except Exception as error:
                # DeepSpeed refuses a config with many kinds of error, and with assertions.
                if not self.mend_quoted_number():
                    raise ValueError(f"DeepSpeed refuses it: {error}") from error

    def mend(self, problem: Any) -> bool:
        """Corrects or leaves out the key that DeepSpeed has complained of. Returns whether that could be done."""
        place = ".".join(map(str, problem["loc"]))
        for path, value in self.leaves.items():
            before, found, after = f"{path}.".partition(f".{place}.")
            if not found or (not after and value != problem["input"]):
                continue
            if problem["type"] == "extra_forbidden":
                unknown = f"{before}.{place}"
                self.warnings.append(
                    f'DeepSpeed would refuse the key "{unknown}", which is left out{suggestion_for(unknown)}'
                )
                self.leaves = {
                    key: each for key, each in self.leaves.items() if not f"{key}.".startswith(f"{unknown}.")
                }
                return True
            if plain(value) != value:
                self.read_plainly(path)
                return True
        return False

    def mend_quoted_number(self) -> bool:
        """DeepSpeed does not check the types of top-level values, so its error does not name a number in quotes."""
        for path, value in self.leaves.items():
            if "." not in path and isinstance(value, str) and not isinstance(plain(value), str):
                self.read_plainly(path)
                return True
        return False

    def read_plainly(self, path: str) -> None:
        value = self.leaves[path]
        self.warnings.append(f"DeepSpeed would refuse {value!r} for {path}, which is read as {plain(value)!r}")
        self.leaves[path] = plain(value)

    def leave_out_ignored(self) -> None:
        """A key that is "auto" is given no value here, so only those that DeepSpeed looks for anyway count as read."""
        used = self.watched.read | {*BATCH_SIZES, "zero_optimization", "fp16", "bf16", "bfloat16"}
        paths = [*self.leaves, *sorted(self.autos)]
        sections_with_values = {path.partition(".")[0] for path in self.leaves}
        for key in dict.fromkeys(path.partition(".")[0] for path in paths):
            if key in used or (key not in sections_with_values and key in known_paths()):
                continue
            self.warnings.append(f'DeepSpeed ignores the key "{key}", and so does this run{suggestion_for(key)}')
            self.leaves = {path: value for path, value in self.leaves.items() if path.partition(".")[0] != key}
            self.autos = {path for path in self.autos if path.partition(".")[0] != key}
