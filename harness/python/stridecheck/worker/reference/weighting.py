"""How much each micro-batch counts in its step.

| weighting | a micro-batch's loss is |
|---|---|
| fixed | divided by the accumulation and the number of ranks, however short the window is |
| equal | divided by the number of micro-batches that the step has |
| targets | multiplied by its share of the step's targets, so that the step's loss is that of its batches as one |
| promised | as under `targets` if the model takes a count of targets, and else as under `equal` |

Weighting the batches gives what joining them would. But it also serves a model that draws random numbers, and
batches of unequal length.
"""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from ..own_model import OwnModel
from .buffers import buffers_restored

MOST_KEPT_COUNTS = 10_000
# Each case needs its counts again for every perturbed run.
KEPT_COUNTS: dict[tuple[str, int], int] = {}


class TargetCounter(TorchFunctionMode):
    """Sees how many targets the first loss over classes takes. Only the model knows whether it shifts its labels."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.counts: list[int] = []

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in (functional.cross_entropy, functional.nll_loss):
            call = inspect.signature(function).bind(*args, **(kwargs or {}))
            call.apply_defaults()
            target = call.arguments["target"]
            if not target.is_floating_point():
                self.counts.append(int((target != call.arguments["ignore_index"]).sum()))
        return function(*args, **(kwargs or {}))


def count_targets(model: OwnModel, batch: int) -> int:
    """A loss that has no classes is taken to be a mean over equal batches, so its count is 1."""
    key = (repr(model.plan.architecture), batch)
    if key not in KEPT_COUNTS:
        if len(KEPT_COUNTS) >= MOST_KEPT_COUNTS:
            KEPT_COUNTS.clear()
        with torch.no_grad(), buffers_restored(model), TargetCounter() as counter:
            model(batch)
        KEPT_COUNTS[key] = counter.counts[0] if counter.counts else 1
    return KEPT_COUNTS[key]


def takes_count_of_targets(model: OwnModel) -> bool:
    """This is the rule of Trainer's manual: the model says so, or else its forward pass takes any keyword."""
    if not model.computes_its_own_loss():
        return False
    module: Any = model.layers[0]
    module = module.get_base_model() if hasattr(module, "get_base_model") else module
    return bool(getattr(module, "accepts_loss_kwargs", inspect.getfullargspec(inspect.unwrap(module.forward)).varkw))


def facts_of_count(model: OwnModel) -> list[str]:
    """Trainer leaves all dividing to a model that takes a count. So twice the count must give half of the loss."""
    if not takes_count_of_targets(model):
        return []
    losses = []
    for count in (1, 2):
        with torch.no_grad(), buffers_restored(model):
            losses.append(model.layers[0](**model.data(0), num_items_in_batch=count).loss.item())
    is_there = {
        "ignores_count": losses[0] == losses[1],
        "partly_ignores_count": losses[0] not in (losses[1], 2 * losses[1]),
        "hides_its_shift": hides_its_shift(model),
    }
    return [name for name, holds in is_there.items() if holds]


def hides_its_shift(model: OwnModel) -> bool:
    """Whether the model leaves out some labels, though its `loss_type` does not say that it is causal."""
    labels = int((model.data(0)["labels"] != -100).sum())
    return 1 < count_targets(model, 0) < labels and getattr(model.layers[0], "loss_type", None) != "ForCausalLM"


def weighs_by_targets(model: OwnModel, weighting: str) -> bool:
    return weighting == "targets" or (weighting == "promised" and takes_count_of_targets(model))


def weigh_batches(model: OwnModel, weighting: str) -> None:
    """The run goes on to divide each loss as under `fixed`, so the factors here make up the difference."""
    if weighting == "fixed":
        return
    by_targets = weighs_by_targets(model, weighting)
    for step in model.plan.steps:
        counts = {batch: count_targets(model, batch) if by_targets else 1 for batches in step for batch in batches}
        for batch, count in counts.items():
            share = count / max(sum(counts.values()), 1)
            model.loss_factors[batch] = model.loss_factors.get(batch, 1) * share * model.plan.accumulation * len(step)
