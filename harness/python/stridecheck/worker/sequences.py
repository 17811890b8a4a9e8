"""Runs the calls of a collectives case: in a sub-group, coalesced, or all started before the first wait."""

import functools
import types
from typing import Any

import torch
import torch.distributed as dist

from .collectives import arguments, call, operations_of, reduce_op, view_of
from .observation import Observation
from .plan import CollectivePlan
from .subject import Unusable

LEADING_GUARD_BYTES = 256
KEYWORDS = ("group", "async_op")


def abilities_of(module: Any) -> dict[str, Any]:
    """A signature cannot tell whether a keyword is honoured, so a user's module says which are."""
    is_backend = module.__name__ in ("torch.distributed", "deepspeed.comm")
    keywords = KEYWORDS if is_backend else getattr(module, "KEYWORDS", ())
    if not isinstance(keywords, list | tuple | set) or not set(keywords) <= set(KEYWORDS):
        raise Unusable(f"KEYWORDS is {keywords!r}; make it a list of any of {KEYWORDS}")
    coalesced = ["all_reduce"] if hasattr(module, "all_reduce_coalesced") else []
    if module is dist:
        coalesced += ["all_gather_into_tensor", "reduce_scatter_tensor"]
    return {
        "spec": {"sub_groups": "group" in keywords},
        "coalesced": coalesced,
        "asynchronous": operations_of(module) if "async_op" in keywords else [],
    }


@functools.cache
def sub_group(*members: int) -> Any:
    """Every rank must call this, member or not."""
    return dist.new_group(list(members))


def keywords_of(plan: CollectivePlan) -> dict[str, Any]:
    keywords = {"group": sub_group(*plan.members)} if plan.members else {}
    return {**keywords, "async_op": True} if plan.mode == "asynchronous" else keywords


def with_keywords(plan: CollectivePlan, comm: Any) -> Any:
    if not plan.members and plan.mode != "asynchronous":
        return comm
    names = ["send", "recv"] if plan.operation == "send" else [plan.operation]
    bound = {name: functools.partial(getattr(comm, name), **keywords_of(plan)) for name in names}
    return types.SimpleNamespace(ReduceOp=getattr(comm, "ReduceOp", dist.ReduceOp), **bound)


def coalesce(plan: CollectivePlan, comm: Any, rank: int, calls: list[Any]) -> Any:
    if plan.operation == "all_reduce":
        tensors = [inputs[0] for inputs, _ in calls]
        return comm.all_reduce_coalesced(tensors, reduce_op(plan, comm), **keywords_of(plan))
    with comm._coalescing_manager(**keywords_of(plan)):
        for inputs, outputs in calls:
            call(plan, with_keywords(plan, comm), rank, inputs, outputs)
    return None


def finish(work: Any) -> None:
    if not isinstance(work, torch.Tensor) and hasattr(work, "wait"):
        work.wait()


def perform(
    plans: list[CollectivePlan], comm: Any, rank: int, calls: list[Any], storages: list[list[torch.Tensor]]
) -> list[list[torch.Tensor]]:
    """Returns each call's storages as they were just after its own wait."""
    if plans[0].mode == "coalesced":
        finish(coalesce(plans[0], comm, rank, calls))
        return storages
    works = [call(plan, with_keywords(plan, comm), rank, *tensors) for plan, tensors in zip(plans, calls, strict=True)]
    copies = list(storages)
    for index in plans[0].waits[rank]:
        finish(works[index])
        if plans[0].mode == "asynchronous":
            copies[index] = [storage.clone() for storage in storages[index]]
    return copies


def images_of(plans: list[CollectivePlan], rank: int, attached: memoryview) -> list[list[torch.Tensor]]:
    """By call, the bytes of each of this rank's storages."""
    images: list[list[torch.Tensor]] = [[] for _ in plans]
    for plan, own in zip(plans, images, strict=True):
        for owner, view in ((owner, view) for owner, views in enumerate(plan.views) for view in views):
            if owner == rank:
                image = torch.frombuffer(bytearray(attached[: view.storage]), dtype=torch.uint8)
                own.append(image.to(plan.device, copy=True))
            attached = attached[view.storage :]
    return images


def views_of(plan: CollectivePlan, rank: int, images: list[torch.Tensor]) -> list[torch.Tensor]:
    tensors = []
    for view, image in zip(plan.views[rank], images, strict=True):
        # A storage of its own that starts after the guards, so that the view's offset is the case's.
        storage = image.new_empty(0).set_(image.untyped_storage()[LEADING_GUARD_BYTES:])  # type: ignore[call-overload]
        tensors.append(view_of(plan, storage.view(getattr(torch, plan.dtype)), view))
    return tensors


def run_collectives(plans: list[CollectivePlan], comm: Any, attached: memoryview) -> Observation:
    """The observation is the original storages, whatever the subject has bound its arguments to."""
    observation = Observation()
    rank = dist.get_rank(keywords_of(plans[0]).get("group"))
    if rank < 0:
        return observation
    images = images_of(plans, rank, attached)
    tensors = [views_of(plan, rank, own) for plan, own in zip(plans, images, strict=True)]
    calls = [arguments(plan, rank, own) for plan, own in zip(plans, tensors, strict=True)]
    copies = perform(plans, comm, rank, calls, images)
    for plan, *parts in zip(plans, tensors, images, copies, strict=True):
        for view, tensor, image, copy in zip(plan.views[rank], *parts, strict=True):
            name = plan.label + view.argument
            observation.tensors[name] = copy
            shape, strides, offset = list(tensor.shape), list(tensor.stride()), tensor.storage_offset()
            if (shape, strides, offset) != (view.shape, view.strides, view.offset):
                observation.notes[name] = f"the call changed it to shape {shape} strides {strides} offset {offset}"
            if copy is not image and not copy.equal(image):
                observation.notes[name] = "it changed after its wait had returned"
    return observation
