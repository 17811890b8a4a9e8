"""Options of every engine that change how a model's layers run, and must not change what they compute."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import torch
import torch.utils.checkpoint

from ..model import Model

TORCH_CHECKPOINTS = {"name": "checkpoint_activations", "values": [True], "suite": "offload"}
OFFLOADED_TORCH_CHECKPOINTS = {**TORCH_CHECKPOINTS, "name": "offload_activations", "needs": ["checkpoint_activations"]}
COMPILE_OPTION = {"name": "compile", "values": ["inductor", "aot_eager"]}


def is_asked_for(settings: dict[str, Any], *options: str) -> bool:
    """Whether a flag or a case file names one of these options, which are too costly to be drawn otherwise."""
    return not set(options).isdisjoint(settings.get("asked_options", []))


def with_layer_options(
    spec: dict[str, Any],
    settings: dict[str, Any],
    checkpoints: Any = TORCH_CHECKPOINTS,
    offloaded: Any = OFFLOADED_TORCH_CHECKPOINTS,
) -> dict[str, Any]:
    """The last two are the engine's options for activation checkpoints, and for keeping those on the host."""
    present = [COMPILE_OPTION] if is_asked_for(settings, "compile") else []
    # The user's own model has its own checkpoints, and a second pass would move its buffers twice.
    if not settings.get("model"):
        present += [checkpoints, offloaded] if settings["device"] == "cuda" else [checkpoints]
    absent = [option["name"] for option in (checkpoints, offloaded, COMPILE_OPTION) if option not in present]
    name = checkpoints["name"]
    is_checkpointed = "|".join(name if value is True else f"{name}={value}" for value in checkpoints["values"])
    return spec | {
        "options": spec["options"] + present,
        "absent_options": spec.get("absent_options", []) + absent,
        # A spike is planted in the first pass through a layer, so the second would compute something else.
        "lacks": [*spec["lacks"], [is_checkpointed, "overflow|huge_gradient"]],
    }


def checkpoint_layers(model: Model, checkpoint: Callable[..., Any]) -> None:
    """`checkpoint(function, x)` computes the function again in the backward pass. A frozen layer is left as it is."""
    for layer in model.layers:
        if any(parameter.requires_grad for parameter in layer.parameters()):
            layer.forward = functools.partial(checkpoint, layer.forward)


def torch_checkpoint(function: Callable[[Any], Any], x: Any, offloads: bool) -> Any:
    with torch.autograd.graph.save_on_cpu(pin_memory=True) if offloads else torch.enable_grad():
        return torch.utils.checkpoint.checkpoint(function, x, use_reentrant=False)


def compile_layers(model: Model, backend: str) -> None:
    torch.compiler.reset()
    # The reference's dropout masks come from PyTorch's own generator, and Inductor has another.
    importlib.import_module("torch._inductor.config").fallback_random = True  # type: ignore[attr-defined]
    for layer in model.layers:
        layer.compile(backend=backend)  # type: ignore[no-untyped-call]


def apply_layer_options(model: Model) -> None:
    """It is for PyTorch's engines, before they wrap the model."""
    plan = model.plan
    if plan.options.get("checkpoint_activations"):
        offloads = bool(plan.options.get("offload_activations"))
        checkpoint_layers(model, functools.partial(torch_checkpoint, offloads=offloads))
    if plan.options.get("compile"):
        compile_layers(model, plan.options["compile"])
