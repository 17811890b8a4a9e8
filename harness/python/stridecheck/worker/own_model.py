"""The model of `--model FILE.py:FUNCTION`."""

import copy
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import nn
from torch.utils._pytree import tree_map_only

from .digests import PassRecorder
from .errors import Unusable
from .meshes import whole
from .model import Model
from .observation import DTYPES
from .plan import Plan
from .training import on_ranks

Build = Callable[[], Any]


class Parts(NamedTuple):
    """What the user's function returns."""

    module: nn.Module
    batch: Any
    loss: Callable[[nn.Module, Any], torch.Tensor]
    # One device trains this in place of the module.
    reference: nn.Module | None = None


class OwnModel(Model):
    """A batch is a seed. It fixes the data and the dropout masks, which then are the same on one device."""

    def __init__(self, plan: Plan, build: Build, start: int) -> None:
        # A model that is about to load a checkpoint gets other weights, so that a load that does nothing shows.
        parts = built(build, plan.seed + 1 if start < 0 else plan.seed)
        super().__init__(plan, cast(self.module_of(parts), plan).train())
        self.build = build
        self.batch = parts.batch
        self.loss = parts.loss
        self.loss_factors = {
            seed: factor
            for step, factor in zip(plan.steps, plan.loss_factors, strict=False)
            for seeds in step
            for seed in seeds
        }
        self.passes = PassRecorder()
        plan.groups = [index % len(plan.learning_rates) for index in range(len(list(self.parameters())))]
        plan.elements = sum(parameter.numel() for parameter in self.parameters())

    def module_of(self, parts: Parts) -> nn.Module:
        return parts.module

    def forward(self, batch: Any) -> torch.Tensor:
        return self.loss_on(self.data(batch)) * self.loss_factors.get(batch, 1)

    def loss_on(self, data: Any) -> torch.Tensor:
        with torch.nn.modules.module.register_module_forward_hook(self.passes.note_output):
            if self.plan.autocast_dtype is None:
                loss = self.loss(self.layers[0], data)
            else:
                with torch.autocast(self.plan.device, getattr(torch, self.plan.autocast_dtype)):
                    loss = self.loss(self.layers[0], data)
        self.passes.note_output(self, data, loss)
        return loss.float()

    def data(self, batch: int) -> Any:
        seed_generators(batch)
        data = self.batch() if callable(self.batch) else built(self.build, batch).batch
        if hasattr(data, "keys"):
            data = dict(data)
        return tree_map_only(torch.Tensor, self.moved, copy.copy(data))

    def computes_its_own_loss(self) -> bool:
        """Whether the loss is `module(**batch).loss` of a Hugging Face model, which a trainer then calls by itself."""
        data, module = self.data(0), mock.Mock()
        if not (isinstance(data, dict) and "labels" in data and hasattr(self.layers[0], "save_pretrained")):
            return False
        try:
            loss = self.loss(module, data)
        except Exception:
            # Any other loss is likely to fail on a stand-in for the module.
            return False
        return loss is module.return_value.loss and module.call_args.kwargs.keys() == data.keys()

    def moved(self, tensor: torch.Tensor) -> torch.Tensor:
        dtype = getattr(torch, self.plan.dtype) if tensor.is_floating_point() else None
        # A GPU reads pinned memory later, when the user's function may have put the next batch there.
        needs_no_wait = self.plan.device == "cuda" and not tensor.is_pinned()
        return tensor.to(self.plan.device, dtype, non_blocking=needs_no_wait)


def seed_generators(seed: int) -> None:
    # torch.manual_seed would take a millisecond to note the seed for each kind of device that has not started.
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(seed)
    random.seed(seed)
    # PyTorch has imported NumPy if it is installed.
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed % 2**32)


def built(build: Build, seed: int) -> Parts:
    seed_generators(seed)
    parts = build()
    has_form = isinstance(parts, tuple) and len(parts) in (3, 4) and callable(parts[2])
    if not (has_form and all(isinstance(module, nn.Module) for module in (parts[0], *parts[3:]))):
        raise Unusable(
            f"{build.__name__}() must return (module, batch, loss), where loss(module, batch) is a scalar; "
            "a fourth item may be a module for the reference"
        )
    return Parts(*parts)


def notes_of_parameters(module: nn.Module) -> list[dict[str, Any]]:
    return [
        {"name": name, "size": parameter.numel(), "frozen": not parameter.requires_grad}
        for name, parameter in module.named_parameters()
    ]


def tables_of(module: nn.Module) -> list[nn.Module]:
    """The modules that have float32 buffers and no parameters, as a rotary embedding has."""
    holders = [each for each in module.modules() if next(each.parameters(recurse=False), None) is None]
    return [each for each in holders if any(buffer.dtype == torch.float32 for buffer in each.buffers(recurse=False))]


def norms_of(module: nn.Module) -> list[nn.Module]:
    holders = [each for each in module.modules() if next(each.parameters(recurse=False), None) is not None]
    return [each for each in holders if "Norm" in type(each).__name__]


def cast(module: nn.Module, plan: Plan) -> nn.Module:
    """Gives the module the case's device and dtype, but for the parts that the case keeps as they are."""
    # The copies do not wait, because each wait for a shared GPU takes milliseconds.
    module.to(plan.device, non_blocking=plan.device == "cuda")
    kept = (tables_of(module) if plan.float32_buffers else []) + (norms_of(module) if plan.float32_norms else [])
    buffers = [(holder, dict(holder._buffers)) for holder in kept]
    parameters = [(parameter, parameter.data) for holder in kept for parameter in holder.parameters(recurse=False)]
    module.to(getattr(torch, plan.dtype))
    for holder, values in buffers:
        holder._buffers.update(values)
    for parameter, value in parameters:
        parameter.data = value
    return module


def comparable_buffers(module: nn.Module) -> dict[str, torch.Tensor]:
    return {name: stored_values(buffer) for name, buffer in module.named_buffers() if buffer.dtype in DTYPES}


def stored_values(buffer: torch.Tensor) -> torch.Tensor:
    """A sparse buffer is not made dense, because a graph's adjacency matrix would not fit in memory."""
    if buffer.layout == torch.strided:
        return buffer
    return buffer.to_sparse().coalesce().values()


def own_state(model: OwnModel, is_start: bool) -> dict[str, Any]:
    """What the model has to add to an engine's report."""
    state: dict[str, Any] = {"digests": model.passes.take_digests()}
    # An engine that has not called the model trains a copy, so the buffers of this one say nothing.
    if is_start or state["digests"]:
        state["buffers"] = [whole(buffer).clone() for buffer in comparable_buffers(model).values()]
    return state


def train_own_model(
    plan: Plan, build: Build, engine_class: Any, folder: str, release_memory: Callable[[], None] | None = None
) -> Iterator[dict[str, Any]]:
    """Yields this rank's reports. A case that resumes builds a second model, and first lets go of the other."""
    in_training: list[OwnModel] = []

    def make_own_model(plan: Plan, start: int) -> OwnModel:
        in_training.clear()
        if release_memory:
            release_memory()
        in_training.append(OwnModel(plan, build, start))
        return in_training[0]

    for snapshot, report in enumerate(on_ranks(plan, make_own_model, engine_class, folder)):
        report.update(own_state(in_training[0], is_start=snapshot == 0))
        yield report
