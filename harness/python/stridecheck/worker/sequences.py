"""Issues the calls of a collectives case: in a sub-group, coalesced, or all started before the first wait."""

import functools
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist

from .collectives import CALLS, Arguments, reduce_op
from .plan import CollectivePlan


@functools.cache
def sub_group(*members: int) -> Any:
    """Every rank must call this, whether it is a member or not."""
    return dist.new_group(list(members))


def rank_in_group(plan: CollectivePlan) -> int:
    """It is -1 for a rank outside the case's sub-group."""
    return dist.get_rank(sub_group(*plan.members) if plan.members else None)


def keywords_of(plan: CollectivePlan) -> dict[str, Any]:
    keywords = {"group": sub_group(*plan.members)} if plan.members else {}
    return {**keywords, "async_op": True} if plan.mode == "asynchronous" else keywords


def with_keywords(comm: Any, plan: CollectivePlan) -> Any:
    """A stand-in for the module, whose functions also pass the case's keywords."""
    names = ["send", "recv"] if plan.operation == "send" else [plan.operation]
    functions = {name: functools.partial(getattr(comm, name), **keywords_of(plan)) for name in names}
    return SimpleNamespace(ReduceOp=getattr(comm, "ReduceOp", dist.ReduceOp), **functions)


def start_call(comm: Any, plan: CollectivePlan, own: Arguments) -> Any:
    if plan.members or plan.mode == "asynchronous":
        comm = with_keywords(comm, plan)
    return CALLS[plan.operation](comm, plan, own)


def start_coalesced(comm: Any, plan: CollectivePlan, calls: list[Arguments]) -> Any:
    if plan.operation == "all_reduce":
        tensors = [own.inputs[0] for own in calls]
        return comm.all_reduce_coalesced(tensors, reduce_op(comm, plan), **keywords_of(plan))
    with comm._coalescing_manager(**keywords_of(plan)):
        for own in calls:
            start_call(comm, plan, own)
    return None


def finish(work: Any) -> None:
    if not isinstance(work, torch.Tensor) and hasattr(work, "wait"):
        work.wait()


def perform(
    comm: Any, plans: list[CollectivePlan], calls: list[Arguments], storages: list[list[torch.Tensor]]
) -> list[list[torch.Tensor]]:
    """Returns each call's storages as they were just after its own wait."""
    plan = plans[0]
    if plan.mode == "coalesced":
        finish(start_coalesced(comm, plan, calls))
        return storages
    works = [start_call(comm, each, own) for each, own in zip(plans, calls, strict=True)]
    copies = list(storages)
    for index in plan.waits[calls[0].rank]:
        finish(works[index])
        if plan.mode == "asynchronous":
            copies[index] = [storage.clone() for storage in storages[index]]
    return copies
