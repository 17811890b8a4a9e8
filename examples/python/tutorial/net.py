"""A small classifier, in the form that `--model` takes."""

from typing import Any

import torch
from torch import nn


def batch() -> Any:
    return torch.randn(4, 8), torch.randint(3, (4,))


def loss(module: nn.Module, data: Any) -> torch.Tensor:
    inputs, labels = data
    return nn.functional.cross_entropy(module(inputs), labels)


def build() -> Any:
    return nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 3)), batch, loss
