"""Builds the model of an architecture, in the form that a user's function returns."""

import warnings
from typing import Any

import transformers
from torch import nn

from ..importing import import_module
from .config import Architecture, config_of
from .tasks import Batch, task_of, with_ignored_labels

ADDED_WORDS = 3


class HuggingFaceModel:
    """It stands where the function of `--model FILE.py:FUNCTION` does."""

    def __init__(self, architecture: Architecture) -> None:
        self.architecture = architecture
        self.task = task_of(architecture.type)
        self.__name__ = f"hf:{architecture.type}"

    def __call__(self) -> tuple[nn.Module, Any, Any]:
        module = self.plain_module()
        config = module.config
        if self.architecture.uses("resized_embeddings"):
            module.resize_token_embeddings(config.vocab_size + ADDED_WORDS, mean_resizing=False)
        if self.architecture.uses("gradient_checkpointing"):
            enable_checkpoints(module)
        if self.architecture.uses("lora"):
            module = with_lora(module)
        return module, lambda: self.batch(config), own_loss_of

    def plain_module(self) -> Any:
        auto_class = getattr(transformers, self.task.auto_class)
        return auto_class.from_config(config_of(self.architecture), trust_remote_code=False).float()

    def batch(self, config: Any) -> Batch:
        batch = self.task.batch(config, self.architecture.uses("padding"))
        return with_ignored_labels(batch) if self.architecture.uses("ignored_labels") else batch


def enable_checkpoints(module: Any) -> None:
    """Later releases say "activation" where earlier ones said "gradient"."""
    getattr(module, "activation_checkpointing_enable", module.gradient_checkpointing_enable)()


def has_checkpoints(module: Any) -> bool:
    has_later_name = hasattr(module, "is_activation_checkpointing")
    return bool(module.is_activation_checkpointing if has_later_name else module.is_gradient_checkpointing)


def own_loss_of(module: nn.Module, batch: Batch) -> Any:
    return module(**batch).loss


def with_lora(module: nn.Module) -> Any:
    """Both factors start at random. With the usual zeros in one, the other would have no gradient to compare."""
    peft = import_module("peft")
    with warnings.catch_warnings():
        # It warns that GPT-2's matrices are transposed, and then allows for that.
        warnings.filterwarnings("ignore", "fan_in_fan_out")
        return peft.get_peft_model(module, peft.LoraConfig(r=2, target_modules="all-linear", init_lora_weights=False))
