"""Tries a user's model on a few batches, for what the driver must know before it draws a case."""

import contextlib
import dataclasses
import itertools
import math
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
from .weighting import facts_of_count, weighs_by_targets

BATCHES = range(16)
PAIRS_OF_BATCHES = [(0, 1), (2, 3), (4, 5), (6, 7)]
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


def survey(plan: Plan, build: Build, is_joined: bool, weighting: str) -> dict[str, Any]:
    # One joined batch would get other random numbers than the ranks do.
    architecture, notes = choices_of(build, draws_rates=not is_joined)
    require_repeatable(plan, build)
    model = OwnReference(plan, build, 0)
    sizes, uses = [], []
    for batch in BATCHES:
        gradients = gradients_of(model, batch)
        sizes.append(largest_of(gradients))
        uses.append(tuple(gradient is not None for gradient in gradients))
    largest = max((size for size in sizes if 0 < size < math.inf), default=1)
    module = model.layers[0]
    if is_joined:
        require_joinable(model)
    is_weighted = weighs_by_targets(model, weighting)
    reference = "joined" if is_joined else "per-rank"
    return {
        "reference": "each step's batches as one, weighted by their targets" if is_weighted else reference,
        "for_draws": {
            "architecture": architecture,
            "largest_gradient": largest,
            "largest_loss_factor": largest_loss_factor(plan, build, largest),
            "runs_under_autocast": all(runs_with(plan, build, autocast_dtype=dtype) for dtype in HALF_DTYPES),
            "runs_with_float32_buffers": bool(tables_of(module)) and runs_in_16_bits(plan, build, float32_buffers=True),
            "runs_with_float32_norms": bool(norms_of(module)) and runs_in_16_bits(plan, build, float32_norms=True),
        },
        "facts": facts_of(module, model.places(), uses) + (facts_of_count(model) if weighting == "promised" else []),
        "notes": notes,
        "distance_to_joined": None if is_joined or is_weighted else distance_to_joined(model),
    }


def runs_with(plan: Plan, build: Build, **settings: Any) -> bool:
    """A model may well refuse to mix dtypes, with any kind of error. Its users then do not mix them either."""
    try:
        for model_class in (OwnModel, OwnReference):
            gradients_of(model_class(dataclasses.replace(plan, **settings), build, 0), 0)
    except Exception:
        return False
    return True


def runs_in_16_bits(plan: Plan, build: Build, **settings: Any) -> bool:
    return all(runs_with(plan, build, dtype=dtype, **settings) for dtype in HALF_DTYPES)


def largest_loss_factor(plan: Plan, build: Build, largest_gradient: float) -> float:
    """The gradient of an activation may be far larger than any parameter's, so the factor is tried in float16."""
    factor: float = 2.0 ** math.floor(math.log2(2**15 / largest_gradient))
    # A model that cannot run in float16 says so in its first such case.
    with contextlib.suppress(Exception):
        model = OwnReference(dataclasses.replace(plan, dtype="float16"), build, 0)
        for batch in BATCHES[:4]:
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


def require_joinable(model: OwnReference) -> None:
    if draws_random_numbers(model):
        raise Unusable(
            "the model draws random numbers, and one joined batch would get other ones than the ranks do; "
            f"set every dropout rate to 0, {JOINING_REMEDY}"
        )
    gradients_of(model, tuple(BATCHES))


def distance_to_joined(model: OwnReference) -> float | None:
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
    for first, second in PAIRS_OF_BATCHES:
        try:
            of_joined = flat_gradient((first, second))
        except Exception:
            # Nobody has asked for a joined batch, so a model that takes none is no problem.
            return None
        mean = (flat_gradient(first) + flat_gradient(second)) / 2
        distances.append(float((mean - of_joined).norm() / of_joined.norm()))
    return max(filter(math.isfinite, distances), default=None)
