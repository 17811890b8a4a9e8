"""The model of `--model FILE.py:FUNCTION`."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_map_only

from .errors import Unusable
from .model import Model
from .plan import Plan

Build = Callable[[], Any]


class OwnModel(Model):
    """A batch is a seed. It fixes the data and the dropout masks, which then are the same on one device."""

    def __init__(self, plan: Plan, build: Build, start: int) -> None:
        # A model that is about to load a checkpoint gets other weights, so that a load that does nothing shows.
        seed = plan.seed + 1 if start < 0 else plan.seed
        module, self.batch, self.loss = built(build, seed)
        super().__init__(plan, module.to(plan.device, getattr(torch, plan.dtype)).train())
        self.build = build
        plan.groups = [index % len(plan.learning_rates) for index in range(len(self.places()))]
        plan.elements = sum(parameter.numel() for parameter in self.places())

    def forward(self, batch: Any) -> torch.Tensor:
        torch.manual_seed(batch)
        data = self.batch() if callable(self.batch) else built(self.build, batch)[1]
        if hasattr(data, "keys"):
            data = dict(data)
        loss: torch.Tensor = self.loss(self.layers[0], tree_map_only(torch.Tensor, self.moved, copy.copy(data)))
        return loss.float()

    def moved(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(self.plan.device, getattr(torch, self.plan.dtype) if tensor.is_floating_point() else None)


def built(build: Build, seed: int) -> tuple[nn.Module, Any, Callable[[nn.Module, Any], torch.Tensor]]:
    torch.manual_seed(seed)
    parts = build()
    if not (isinstance(parts, tuple) and len(parts) == 3 and isinstance(parts[0], nn.Module) and callable(parts[2])):
        raise Unusable(f"{build.__name__}() must return (module, batch, loss), where loss(module, batch) is a scalar")
    return parts


def describe_model(build: Build) -> list[list[Any]]:
    """Each parameter's name and size."""
    module, again = built(build, 0)[0], built(build, 0)[0]
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise Unusable(f"the module of {build.__name__}() has no trainable parameter; unfreeze one")
    if not all(map(torch.equal, module.parameters(), again.parameters())):
        raise Unusable(f"{build.__name__}() gives other weights each time; draw them with torch's default generator")
    return [[name, parameter.numel()] for name, parameter in module.named_parameters()]
