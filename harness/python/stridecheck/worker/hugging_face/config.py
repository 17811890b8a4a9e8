"""Makes the Hugging Face config of a case. A case is data, so it can set only the plain keys of a known type."""

import functools
import re
from dataclasses import dataclass, field
from typing import Any

import transformers

from ..errors import Unusable
from .sizes import small_sizes

# These say how the model is used, and are no keys of its config.
USAGE_KEYS = ("padding", "ignored_labels", "gradient_checkpointing", "resized_embeddings", "lora", "eager_attention")

# The smallest config draws no random numbers, so each of these is zero in it.
RATE = re.compile(r"dropout|pdrop|drop_path|layerdrop|jitter|^mask_.*_prob$")

# These say what kind of model it is and what it returns, and so they are the task's affair.
FIXED_KEYS = {"use_cache", "is_decoder", "add_cross_attention"}
# These can name code or another model.
LOADING_KEY = re.compile(r"^_|implementation|backbone|auto_map|kernel_path")

LARGEST_NUMBER = 1024


@dataclass
class Architecture:
    type: str
    # What a named model's own config says.
    given: dict[str, Any] = field(default_factory=dict)
    # What differs from the smallest config.
    config: dict[str, Any] = field(default_factory=dict)

    def uses(self, usage_key: str) -> bool:
        return bool(self.config.get(usage_key))


@functools.cache
def defaults_of(model_type: str) -> dict[str, Any]:
    """The keys that a case may set, with the type's own defaults."""
    config_class = transformers.CONFIG_MAPPING[model_type]
    if config_class.sub_configs:
        raise Unusable(f"its config is made of several, which are {', '.join(config_class.sub_configs)}")
    common = transformers.PretrainedConfig().to_dict().keys() - {"tie_word_embeddings"}
    own = {key: value for key, value in config_class().to_dict().items() if key not in common}
    return {key: value for key, value in own.items() if not LOADING_KEY.search(key)}


def is_rate(key: str, default: Any) -> bool:
    return type(default) in (int, float) and RATE.search(key) is not None


def config_of(architecture: Architecture) -> Any:
    config_class = transformers.CONFIG_MAPPING[architecture.type]
    defaults = defaults_of(architecture.type)
    drawn = {key: value for key, value in architecture.config.items() if key not in USAGE_KEYS}
    for key, value in (architecture.given | drawn).items():
        if key not in defaults or key in FIXED_KEYS:
            raise Unusable(f"a case cannot set {key} in the config of {architecture.type}; correct it or remove it")
        if type(value) is int and value > LARGEST_NUMBER:
            raise Unusable(f"{key} is {value}, and a case's model must be small; make it at most {LARGEST_NUMBER}")
    members: dict[str, Any] = {key: 0.0 for key, default in defaults.items() if is_rate(key, default)}
    members |= architecture.given | small_sizes(defaults, drawn) | drawn
    # T5's config has no default for this, and its model needs one.
    if getattr(config_class, "is_encoder_decoder", False):
        members.setdefault("decoder_start_token_id", 0)
    if "use_cache" in defaults:
        members["use_cache"] = False
    if architecture.uses("eager_attention"):
        members["attn_implementation"] = "eager"
    return config_class(**members)
