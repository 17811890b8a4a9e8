"""The model of `--model FILE.py:FUNCTION`."""

import copy
import random
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map_only

from .errors import Unusable
from .model import Model
from .plan import Plan

Build = Callable[[], Any]

SEEDING_REMEDY = "draw only from the default generators of torch, random and numpy.random, which are seeded for you"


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
        loss: torch.Tensor = self.loss(self.layers[0], self.data(batch))
        return loss.float()

    def data(self, batch: int) -> Any:
        seed_generators(batch)
        data = self.batch() if callable(self.batch) else built(self.build, batch)[1]
        if hasattr(data, "keys"):
            data = dict(data)
        return tree_map_only(torch.Tensor, self.moved, copy.copy(data))

    def moved(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(self.plan.device, getattr(torch, self.plan.dtype) if tensor.is_floating_point() else None)


def seed_generators(seed: int) -> None:
    torch.manual_seed(seed)
    random.seed(seed)
    # PyTorch has imported NumPy if it is installed.
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed % 2**32)


def built(build: Build, seed: int) -> tuple[nn.Module, Any, Callable[[nn.Module, Any], torch.Tensor]]:
    seed_generators(seed)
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
        raise Unusable(f"{build.__name__}() gives other weights each time; {SEEDING_REMEDY}")
    return [[name, parameter.numel()] for name, parameter in module.named_parameters()]


def require_repeatable(plan: Plan, build: Build) -> None:
    """The ranks and the reference each compute a batch, so a model that differs from itself cannot be compared."""
    batch = plan.steps[0][0][0]
    first_data, first_loss = data_and_loss(OwnModel(plan, build, 0), batch)
    second_data, second_loss = data_and_loss(OwnModel(plan, build, 0), batch)
    if not (same_tensors(*first_data) and same_tensors(first_data[0], second_data[0])):
        raise Unusable(f"{build.__name__}() gives another batch for the same seed; keep no state, and {SEEDING_REMEDY}")
    # A GPU may add in another order each time.
    tolerance = 8 * torch.finfo(getattr(torch, plan.dtype)).eps if plan.device == "cuda" else 0
    if not torch.allclose(first_loss, second_loss, rtol=tolerance, atol=tolerance, equal_nan=True):
        losses = f"{first_loss.tolist()} and then {second_loss.tolist()}"
        raise Unusable(f"{build.__name__}() gives the loss {losses} for the same weights and batch; {SEEDING_REMEDY}")


def data_and_loss(model: OwnModel, batch: int) -> tuple[tuple[Any, Any], torch.Tensor]:
    """The data is drawn twice, which shows a batch that comes from an iterator."""
    return (model.data(batch), model.data(batch)), model(batch).detach()


def same_tensors(first: Any, second: Any) -> bool:
    ones, others = ([leaf for leaf in tree_leaves(data) if isinstance(leaf, torch.Tensor)] for data in (first, second))
    try:
        torch.testing.assert_close(ones, others, rtol=0, atol=0, equal_nan=True)
    except AssertionError:
        return False
    return True
