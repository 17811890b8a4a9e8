"""A tiny GPT-2, built from its config, so nothing is downloaded.

stridecheck run --subject deepspeed --model examples/python/gpt2.py:build --config examples/python/ds_config.json
"""

from typing import Any

import torch
from transformers import GPT2Config, GPT2LMHeadModel

VOCABULARY = 33


def batch() -> torch.Tensor:
    return torch.randint(VOCABULARY, (2, 6))


def loss(model: torch.nn.Module, ids: torch.Tensor) -> Any:
    return model(input_ids=ids, labels=ids).loss


def build() -> tuple[torch.nn.Module, Any, Any]:
    sizes: dict[str, Any] = {"vocab_size": VOCABULARY, "n_positions": 8, "n_embd": 8, "n_layer": 1, "n_head": 2}
    config = GPT2Config(**sizes, bos_token_id=0, eos_token_id=0, use_cache=False)
    return GPT2LMHeadModel(config), batch, loss
