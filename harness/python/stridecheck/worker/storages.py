"""Runs a collectives case on the guarded storages that follow the request, and returns their bytes to the driver."""

from typing import Any

import torch

from .collectives import arguments_of, view_of
from .observation import Observation
from .plan import CollectivePlan, View
from .sequences import perform, rank_in_group

LEADING_GUARD_BYTES = 256


def run_collectives(plans: list[CollectivePlan], comm: Any, attached: memoryview) -> Observation:
    """The observation holds the original storages, even if the subject has bound its arguments to others."""
    observation = Observation()
    rank = rank_in_group(plans[0])
    if rank < 0:
        return observation
    images = images_of(plans, rank, attached)
    tensors = [views_of(plan, rank, own) for plan, own in zip(plans, images, strict=True)]
    calls = [arguments_of(plan, rank, own) for plan, own in zip(plans, tensors, strict=True)]
    copies = perform(comm, plans, calls, images)
    for index, plan in enumerate(plans):
        for view, tensor, image, copy in zip(
            plan.views[rank], tensors[index], images[index], copies[index], strict=True
        ):
            name = plan.label + view.argument
            observation.tensors[name] = copy
            if copy is not image and not copy.equal(image):
                observation.notes[name] = "it changed after its wait had returned"
            elif change := change_of_layout(view, tensor):
                observation.notes[name] = change
    return observation


def images_of(plans: list[CollectivePlan], rank: int, attached: memoryview) -> list[list[torch.Tensor]]:
    """For each call, the bytes of this rank's storages. `attached` holds every rank's, by call, rank and argument."""
    images: list[list[torch.Tensor]] = []
    position = 0
    for plan in plans:
        images.append([])
        for owner, views in enumerate(plan.views):
            for view in views:
                if owner == rank:
                    content = bytearray(attached[position : position + view.storage])
                    images[-1].append(torch.frombuffer(content, dtype=torch.uint8).to(plan.device, copy=True))
                position += view.storage
    return images


def views_of(plan: CollectivePlan, rank: int, images: list[torch.Tensor]) -> list[torch.Tensor]:
    tensors = []
    for view, image in zip(plan.views[rank], images, strict=True):
        # The view's storage starts after the leading guards, so that its offset is the case's.
        storage = image.new_empty(0).set_(image.untyped_storage()[LEADING_GUARD_BYTES:])  # type: ignore[call-overload]
        tensors.append(view_of(storage.view(getattr(torch, plan.dtype)), view))
    return tensors


def change_of_layout(view: View, tensor: torch.Tensor) -> str:
    """Returns "" if the tensor still has the layout that it was made with."""
    shape, strides, offset = list(tensor.shape), list(tensor.stride()), tensor.storage_offset()
    if (shape, strides, offset) == (view.shape, view.strides, view.offset):
        return ""
    return f"the call changed it to shape {shape} strides {strides} offset {offset}"
