"""Finds out which keys of a type can be drawn, by trying each on one device.

A value is offered only if the model then trains, and trains in another way than without it. So a new type, or a new
switch of an old one, needs no list here.
"""

import dataclasses
from typing import Any

import torch

from ..errors import short_text_of
from ..own_model import built, seed_generators
from .config import FIXED_KEYS, USAGE_KEYS, Architecture, defaults_of, is_rate
from .model import HuggingFaceModel
from .naming import unsupported
from .sizes import LAYER_COUNT, sizes_in

DRAWN_RATE = 0.3
TRIAL_BATCHES = 4
# These change how a result is computed, and should not change the result.
WITHOUT_EFFECT = ("gradient_checkpointing", "eager_attention")


def candidates_for(smallest: Architecture, draws_rates: bool) -> dict[str, list[Any]]:
    defaults = defaults_of(smallest.type)
    candidates: dict[str, list[Any]] = {key: list(size.drawn) for key, size in sizes_in(defaults).items()}
    # A named model keeps its own switches and rates.
    for key, default in {} if smallest.given else defaults.items():
        if isinstance(default, bool) and key not in FIXED_KEYS:
            candidates[key] = [not default]
        if is_rate(key, default) and draws_rates:
            candidates[key] = [DRAWN_RATE]
    return candidates | {key: [True] for key in USAGE_KEYS}


def fingerprint_of(smallest: Architecture, config: dict[str, Any]) -> Any:
    """The parameters, and the losses and gradients of a few batches. Raises if the model does not train."""
    module, batch, loss_of, _ = built(HuggingFaceModel(dataclasses.replace(smallest, config=config)), 0)
    losses = []
    for seed in range(TRIAL_BATCHES):
        seed_generators(seed)
        losses.append(loss_of(module.train(), batch()))
        losses[-1].backward()  # type: ignore[no-untyped-call]
    gradients = [parameter.grad.sum() for parameter in module.parameters() if parameter.grad is not None]
    numbers = torch.stack(losses + gradients)
    if not numbers.isfinite().all():
        raise ArithmeticError("its loss or a gradient is not finite")
    return [(name, parameter.shape) for name, parameter in module.named_parameters()], numbers.tolist()


def architecture_choices(smallest: Architecture, draws_rates: bool) -> tuple[dict[str, Any], list[str]]:
    """What the driver may draw, and notes for the report on what it may not."""
    # Some switches act only from the second layer on.
    deeper = {key: 2 for key, size in sizes_in(defaults_of(smallest.type)).items() if size is LAYER_COUNT}
    try:
        fingerprint_of(smallest, {})
        plain = fingerprint_of(smallest, deeper)
    except Exception as error:
        raise unsupported(smallest.type, error) from error
    values: dict[str, list[Any]] = {}
    failures = {}
    for key, candidates in candidates_for(smallest, draws_rates).items():
        for value in candidates:
            try:
                has_effect = fingerprint_of(smallest, deeper | {key: value}) != plain
            except Exception as error:
                failures[key] = short_text_of(error)
                continue
            if has_effect or key in deeper or key in WITHOUT_EFFECT:
                values.setdefault(key, []).append(value)
    notes = [f"model: {smallest.type} for {HuggingFaceModel(smallest).task.name}, with drawn {', '.join(values)}"]
    notes += [f"not drawn: {key}: {reason}" for key, reason in failures.items() if key not in values]
    return {"smallest": dataclasses.asdict(smallest), "values": values}, notes
