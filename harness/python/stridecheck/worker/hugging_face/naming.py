"""Finds the model that `--model hf:NAME` means, and refuses one that cannot be made small."""

import difflib
import functools
from typing import Any

import torch
import transformers

from ..errors import Unusable, short_text_of
from .config import FIXED_KEYS, Architecture, defaults_of, is_rate
from .model import HuggingFaceModel

MOST_PARAMETERS = 1_000_000
OWN_FILE_REMEDY = "write a function that builds it, and pass --model FILE.py:FUNCTION"


def model_named(name: str, may_read_a_config: bool) -> HuggingFaceModel:
    """The name is a type, or else a folder or a model of the hub, of which only config.json is read."""
    transformers.logging.set_verbosity_error()
    is_type = name in transformers.CONFIG_MAPPING
    if not is_type and not may_read_a_config:
        raise Unusable(no_such_type(name))
    written = {"model_type": name} if is_type else read_config(name)
    model_type = written["model_type"]
    try:
        model = HuggingFaceModel(Architecture(model_type, {} if is_type else given_keys(written)))
        require_small(model)
    except Exception as error:
        raise unsupported(model_type, error) from error
    return model


@functools.cache
def require_type(name: str) -> None:
    """A run may replay cases of other types than its first, which must be as small."""
    model_named(name, may_read_a_config=False)


def unsupported(model_type: str, error: Exception) -> Unusable:
    reason = str(error) if isinstance(error, Unusable) else f"a small one raises {short_text_of(error)}"
    return Unusable(f"the type {model_type} is not supported: {reason}; {OWN_FILE_REMEDY}")


def no_such_type(name: str) -> str:
    near = difflib.get_close_matches(name.lower(), list(transformers.CONFIG_MAPPING.keys()), n=3, cutoff=0.75)
    guess = f"did you mean {' or '.join(near)}?" if near else "name a type such as llama"
    return f"Transformers {transformers.__version__} has no model type {name!r}; {guess}"


def read_config(name: str) -> dict[str, Any]:
    try:
        written: dict[str, Any] = transformers.PretrainedConfig.get_config_dict(name)[0]
    except Exception as error:
        raise Unusable(f"{no_such_type(name)} As a folder or a hub name it gives {short_text_of(error)}") from error
    if "model_type" not in written:
        raise Unusable(f"{name} has no config.json with a model_type; name its type, or {OWN_FILE_REMEDY}")
    if written["model_type"] not in transformers.CONFIG_MAPPING:
        raise Unusable(
            f"{name} has the type {written['model_type']}, which Transformers {transformers.__version__} lacks, "
            f"and a model's own code is never loaded; upgrade Transformers, or {OWN_FILE_REMEDY}"
        )
    return written


def given_keys(written: dict[str, Any]) -> dict[str, Any]:
    """The config's switches and rates. Whole numbers and lists are sizes, or go with them, so they are left out."""
    defaults = defaults_of(written["model_type"])
    # The class turns the keys of older releases into today's.
    members = transformers.CONFIG_MAPPING[written["model_type"]].from_dict(dict(written)).to_dict()
    return {
        key: value
        for key, value in members.items()
        if key in defaults.keys() - FIXED_KEYS and is_switch(value) and value != plain_value(key, defaults[key])
    }


def plain_value(key: str, default: Any) -> Any:
    return 0 if is_rate(key, default) else default


def is_switch(value: Any) -> bool:
    if isinstance(value, dict):
        return not any(isinstance(each, list) for each in value.values())
    return isinstance(value, bool | str | float)


def require_small(model: HuggingFaceModel) -> None:
    """A model on the meta device takes no memory."""
    with torch.device("meta"):
        count = sum(parameter.numel() for parameter in model.plain_module().parameters())
    if count > MOST_PARAMETERS:
        raise Unusable(f"it has sizes whose keys are not known, and so still {count:,} parameters")
