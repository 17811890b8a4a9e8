"""Saves a Hugging Face model and loads it again, since a real job starts from `from_pretrained`."""

import tempfile
from typing import Any
from unittest import mock

import torch.distributed as dist

from ..hugging_face.model import enable_checkpoints, has_checkpoints
from ..importing import import_module


def loaded_again(module: Any) -> Any:
    """Transformers looks at the job's settings while it loads. Under ZeRO 3 it then partitions each weight at once."""
    is_trained = {name: parameter.requires_grad for name, parameter in module.named_parameters()}
    ties = ties_of(module)
    with tempfile.TemporaryDirectory() as folder:
        if hasattr(module, "peft_config"):
            module.save_pretrained(f"{folder}/adapter", save_embedding_layers=False)
            base = base_loaded_again(module.unload(), folder)
            loaded = import_module("peft").PeftModel.from_pretrained(base, f"{folder}/adapter", is_trainable=True)
        else:
            loaded = base_loaded_again(module, folder)
    # Resizing may have tied what the config does not, and a script that resizes after loading has those ties too.
    for name, first_name in ties.items():
        holder, _, key = name.rpartition(".")
        setattr(loaded.get_submodule(holder), key, loaded.get_parameter(first_name))
    for name, parameter in loaded.named_parameters():
        parameter.requires_grad_(is_trained.get(name, True))
    return loaded.train()


def ties_of(module: Any) -> dict[str, str]:
    """For each further name of a parameter, its first one. There are none if the config ties, as loading then does."""
    if getattr(module.config, "tie_word_embeddings", False):
        return {}
    first_names = {parameter: name for name, parameter in module.named_parameters()}
    every_name = module.named_parameters(remove_duplicate=False)
    return {name: first_names[parameter] for name, parameter in every_name if name != first_names[parameter]}


def base_loaded_again(module: Any, folder: str) -> Any:
    save_on_this_rank(module, folder)
    attention = module.config._attn_implementation
    loaded = type(module).from_pretrained(folder, dtype=module.dtype, attn_implementation=attention)
    if has_checkpoints(module):
        enable_checkpoints(loaded)
    return loaded


def save_on_this_rank(module: Any, folder: str) -> None:
    """Transformers leaves the writing to rank 0 if it sees a process group. Hosts may share no folder."""
    with mock.patch.object(dist, "is_initialized", return_value=False):
        module.save_pretrained(folder)
