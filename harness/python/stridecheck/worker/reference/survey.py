"""Tries a user's model on a few batches, for what the driver must know before it draws a case."""

import contextlib
import dataclasses
import itertools
import math
import tempfile
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist

from ..errors import Unusable
from ..model_sources import choices_of
from ..own_model import Build, OwnModel, norms_of, seed_generators, tables_of
from ..own_model_checks import is_same_loss, require_repeatable
from ..plan import Plan
from ..record import entered_by_group
from .buffers import buffers_restored
from .facts import facts_of
from .own_reference import JOINING_REMEDY, OwnReference
from .precision import largest_magnitude
from .weighting import weighs_by_targets

BATCHES = range(16)
BATCHES_OF_A_LARGE_MODEL = 4
HALF_DTYPES = ("float16", "bfloat16")

# A case's loss factor is this far below the first that overflows here, since its batches and weights are others.
OVERFLOW_MARGIN = 16

Gradients = list[torch.Tensor | None]


def gradients_of(model: OwnModel, batch: Any, factor: float = 1) -> Gradients:
    model.zero_grad()
    (model(batch) * factor).backward()  # type: ignore[no-untyped-call]
    return [None if parameter.grad is None else parameter.grad.to_dense() for parameter in model.places()]


def largest_of(gradients: Gradients) -> float:
    """It is infinite if any element is not finite."""
    sizes = [largest_magnitude(gradient) for gradient in gradients if gradient is not None]
    return max(sizes, default=0) if all(map(math.isfinite, sizes)) else math.inf


def calls_collectives(plan: Plan, build: Build) -> bool:
    """Every rank of a group runs this together."""
    model = OwnModel(plan, build, 0)
    before = entered_by_group()
    gradients_of(model, 0)
    are_called = entered_by_group() != before
    dist.barrier()
    return are_called


def survey(plan: Plan, build: Build, is_joined: bool, weighting: str, is_large: bool) -> dict[str, Any]:
    # One joined batch would get other random numbers than the ranks do.
    architecture, notes = choices_of(build, draws_rates=not is_joined)
    require_repeatable(plan, build)
    model = OwnReference(plan, build, 0)
    batches = BATCHES[:BATCHES_OF_A_LARGE_MODEL] if is_large else BATCHES
    sizes, uses = [], []
    for batch in batches:
        gradients = gradients_of(model, batch)
        sizes.append(largest_of(gradients))
        uses.append(tuple(gradient is not None for gradient in gradients))
    largest = max((size for size in sizes if 0 < size < math.inf), default=1)
    if is_joined:
        require_joinable(model, batches)
    is_weighted = weighs_by_targets(model, weighting)
    reference = "joined" if is_joined else "per-rank"
    # Most processors have no float16 arithmetic, and PyTorch's stand-in is twenty times as slow as float32.
    tries_float16 = not is_large or plan.device != "cpu"
    return {
        "reference": "each step's batches as one, weighted by their targets" if is_weighted else reference,
        "for_draws": {
            "architecture": architecture,
            "is_large": is_large,
            "tries_float16": tries_float16,
            "largest_gradient": largest,
            "largest_loss_factor": largest_loss_factor(plan, build, largest, batches[:4] if tries_float16 else []),
            **mixed_dtypes_of(model, HALF_DTYPES if tries_float16 else ("bfloat16",)),
        },
        "facts": facts_of(model, uses, weighting),
        "notes": notes,
        "computes_with_moving_buffers": not is_joined and computes_with_moving_buffers(model),
        "distance_to_joined": None if is_joined or is_weighted else distance_to_joined(model, batches),
        "temporary_folder": tempfile.gettempdir(),
    }


def mixed_dtypes_of(model: OwnReference, dtypes: Sequence[str]) -> dict[str, bool]:
    def runs_in_16_bits(**settings: Any) -> bool:
        return all(runs_with(model, dtype=dtype, **settings) for dtype in dtypes)

    return {
        "runs_under_autocast": all(runs_with(model, autocast_dtype=dtype) for dtype in dtypes),
        "runs_with_float32_buffers": bool(tables_of(model.layers[0])) and runs_in_16_bits(float32_buffers=True),
        "runs_with_float32_norms": bool(norms_of(model.layers[0])) and runs_in_16_bits(float32_norms=True),
    }


def runs_with(model: OwnReference, **settings: Any) -> bool:
    """A model may well refuse to mix dtypes, with any kind of error. Its users then do not mix them either."""
    try:
        for model_class in [OwnModel] if model.is_the_engines_module else [OwnModel, OwnReference]:
            gradients_of(model_class(dataclasses.replace(model.plan, **settings), model.build, 0), 0)
    except Exception:
        return False
    return True


def largest_loss_factor(plan: Plan, build: Build, largest_gradient: float, batches: Sequence[int]) -> float:
    """The gradient of an activation may be far larger than any parameter's, so the factor is tried in float16."""
    factor: float = 2.0 ** math.floor(math.log2(2**15 / largest_gradient))
    if not batches:
        return factor / OVERFLOW_MARGIN
    # A model that cannot run in float16 says so in its first such case.
    with contextlib.suppress(Exception):
        model = OwnReference(dataclasses.replace(plan, dtype="float16"), build, 0)
        for batch in batches:
            while factor > OVERFLOW_MARGIN and largest_of(gradients_of(model, batch, factor)) == math.inf:
                factor /= 2
    return factor / OVERFLOW_MARGIN


def draws_random_numbers(model: OwnReference) -> bool:
    """Whether the loss of the same data depends on the generators, as it does under dropout."""
    losses = []
    for seed in range(4):
        data = model.data(0)
        seed_generators(seed)
        with torch.no_grad(), buffers_restored(model):
            losses.append(model.loss_on(data))
    return not all(is_same_loss(*pair, model.plan) for pair in itertools.pairwise(losses))


def computes_with_moving_buffers(model: OwnReference) -> bool:
    """Whether a batch's loss depends on the data before it, as it does with a running mean that is also subtracted."""

    def loss_after(earlier_batch: int) -> torch.Tensor:
        with torch.no_grad(), buffers_restored(model):
            model.forward(earlier_batch)
            return model.forward(0)

    return bool(list(model.buffers())) and not is_same_loss(loss_after(1), loss_after(2), model.plan)


def require_joinable(model: OwnReference, batches: Sequence[int]) -> None:
    if draws_random_numbers(model):
        raise Unusable(
            "the model draws random numbers, and one joined batch would get other ones than the ranks do; "
            f"set every dropout rate to 0, {JOINING_REMEDY}"
        )
    gradients_of(model, tuple(batches))


def distance_to_joined(model: OwnReference, batches: Sequence[int]) -> float | None:
    """How far the mean of two batches' gradients is from the gradient of both as one, as a share of the latter."""

    def flat_gradient(batch: Any) -> torch.Tensor:
        with buffers_restored(model):
            gradients = gradients_of(model, batch)
        pairs = zip(gradients, model.places(), strict=True)
        return torch.cat([(torch.zeros_like(place) if each is None else each).flatten() for each, place in pairs])

    if draws_random_numbers(model):
        model.eval()
        if draws_random_numbers(model):
            return None
    distances = []
    for first in batches[: len(batches) // 2 : 2]:
        second = first + 1
        try:
            of_joined = flat_gradient((first, second))
        except Exception:
            # Nobody has asked for a joined batch, so a model that takes none is no problem.
            return None
        mean = (flat_gradient(first) + flat_gradient(second)) / 2
        distances.append(float((mean - of_joined).norm() / of_joined.norm()))
    return max(filter(math.isfinite, distances), default=None)
