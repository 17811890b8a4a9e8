"""The model of `--model FILE.py:FUNCTION`, and reference runs of it."""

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


class Rounding:
    """Nudges a run at random by as much as the case's dtypes may round, to show how far another right run can lie."""

    def __init__(self, plan: Plan, seed: int) -> None:
        self.generator = torch.Generator().manual_seed(seed)
        self.nudges = seed > 0
        self.compute = torch.finfo(getattr(torch, plan.dtype))
        dtypes = (plan.dtype, plan.accumulation_dtype, plan.communication_dtype)
        self.formats = [torch.finfo(getattr(torch, dtype)) for dtype in dtypes if dtype]
        self.terms = max(len(ranks) + len(ranks[0]) for ranks in plan.steps)
        self.batches = max(len(ranks) * len(ranks[0]) for ranks in plan.steps)
        self.step = 0
        self.before: list[torch.Tensor] = []
        self.may_overflow_in: set[int] = set()

    def __call__(self, moment: str, model: Model, masters: Model) -> None:
        if moment == "forward":
            self.before = [master.detach().clone() for master in masters.parameters()]
            for parameter, master in zip(model.parameters(), self.before, strict=True):
                parameter.data.copy_(self.nudged(master, master.abs() * self.compute.eps))
        elif moment == "backward":
            self.nudge_gradients([parameter for parameter in model.parameters() if parameter.grad is not None])
        else:
            self.step += 1
            for master, before in zip(masters.parameters(), self.before, strict=True):
                reach = (before.abs() + 4 * (master.data - before).abs()) * torch.finfo(master.dtype).eps
                master.data.copy_(self.nudged(master.data, reach * master.requires_grad))

    def nudge_gradients(self, parameters: list[Any]) -> None:
        largest = max((p.grad.to_dense().abs().max().item() for p in parameters if p.numel()), default=0.0)
        if largest * self.batches > min(format.max for format in self.formats) / 2 and largest != float("inf"):
            self.may_overflow_in.add(self.step + 1)
        relative = max(format.eps for format in self.formats) * self.terms
        absolute = max(largest * self.compute.eps, *(format.tiny * format.eps * self.terms for format in self.formats))
        for parameter in parameters:
            gradient = parameter.grad.to_dense()
            parameter.grad = self.nudged(gradient, gradient.abs() * relative + absolute).to(gradient.dtype)

    def nudged(self, value: torch.Tensor, reach: torch.Tensor) -> torch.Tensor:
        if not self.nudges:
            return value
        signs = torch.randint(2, value.shape, generator=self.generator).to(value.device) * 2 - 1
        return value + reach * signs
