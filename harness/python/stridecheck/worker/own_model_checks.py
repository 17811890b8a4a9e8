"""Refuses a user's model that cannot be compared, and says why."""

from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from .errors import Unusable
from .large.tensor_files import content_digest
from .own_model import Build, OwnModel, built, notes_of_parameters
from .plan import Plan

SEEDING_REMEDY = "draw only from the default generators of torch, random and numpy.random, which are seeded for you"


def describe_model(build: Build) -> list[dict[str, Any]]:
    """It builds the model only once, since the driver has yet to see whether more than one fits the memory."""
    parts = built(build, 0)
    if not any(parameter.requires_grad for parameter in parts.module.parameters()):
        raise Unusable(f"the module of {build.__name__}() has no trainable parameter; unfreeze one")
    if parts.reference is not None:
        require_same_parameters(parts.module, parts.reference)
    return notes_of_parameters(parts.module)


def require_same_parameters(module: nn.Module, reference: nn.Module) -> None:
    of_module, of_reference = (
        {f"{name} {list(parameter.shape)}" for name, parameter in each.named_parameters()}
        for each in (module, reference)
    )
    if of_module != of_reference:
        raise Unusable(
            f"the module alone has {sorted(of_module - of_reference)}, and its reference alone has "
            f"{sorted(of_reference - of_module)}; give the parameters of both the same names and shapes"
        )


def require_repeatable(plan: Plan, build: Build) -> None:
    """The ranks and the reference each compute a batch, so a model that differs from itself cannot be compared."""
    batch = plan.steps[0][0][0]
    first_weights, first_data, first_loss = first_pass(OwnModel(plan, build, 0), batch)
    second_weights, second_data, second_loss = first_pass(OwnModel(plan, build, 0), batch)
    if first_weights != second_weights:
        raise Unusable(f"{build.__name__}() gives other weights each time; {SEEDING_REMEDY}")
    if not (same_tensors(*first_data) and same_tensors(first_data[0], second_data[0])):
        raise Unusable(f"{build.__name__}() gives another batch for the same seed; keep no state, and {SEEDING_REMEDY}")
    if not is_same_loss(first_loss, second_loss, plan):
        losses = f"{first_loss.tolist()} and then {second_loss.tolist()}"
        raise Unusable(f"{build.__name__}() gives the loss {losses} for the same weights and batch; {SEEDING_REMEDY}")


def is_same_loss(first: torch.Tensor, second: torch.Tensor, plan: Plan) -> bool:
    # A GPU may add in another order each time.
    tolerance = 8 * torch.finfo(getattr(torch, plan.dtype)).eps if plan.device == "cuda" else 0
    return torch.allclose(first, second, rtol=tolerance, atol=tolerance, equal_nan=True)


def first_pass(model: OwnModel, batch: int) -> tuple[list[str], tuple[Any, Any], torch.Tensor]:
    """The weights' digests, the data and the loss. The data is drawn twice, which shows an iterator."""
    digests = [content_digest(parameter) for parameter in model.parameters()]
    return digests, (model.data(batch), model.data(batch)), model(batch).detach()


def same_tensors(first: Any, second: Any) -> bool:
    ones, others = ([leaf for leaf in tree_leaves(data) if isinstance(leaf, torch.Tensor)] for data in (first, second))
    try:
        torch.testing.assert_close(ones, others, rtol=0, atol=0, equal_nan=True)
    except AssertionError:
        return False
    return True
