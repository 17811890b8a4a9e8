"""The buffers of a user's model, which each share of the data moves in its own way.

Engines differ in what they then do. Most leave each rank its own, DDP copies rank 0's to the others, and a checkpoint
may hold only one rank's. None of that takes a buffer further from its own share's than the shares have ever been apart.
That distance is the buffer's slack.
"""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from ..observation import is_small_and_on_gpu
from ..own_model import comparable_buffers
from .precision import largest_magnitude, real_view

# For each of a module's parts, its buffers by name.
Held = list[dict[str, torch.Tensor | None]]
Values = dict[str, torch.Tensor]


def held_by(module: nn.Module) -> Held:
    return [dict(part._buffers) for part in module.modules()]


def copy_of(held: Held) -> Held:
    """A buffer that two parts share stays shared."""
    clones = {id(buffer): buffer.detach().clone() for part in held for buffer in part.values() if buffer is not None}
    return copy.deepcopy(held, dict(clones))


def give_to(module: nn.Module, held: Held) -> None:
    for part, buffers in zip(module.modules(), held, strict=True):
        part._buffers.clear()
        part._buffers.update(buffers)


@contextmanager
def buffers_restored(module: nn.Module) -> Iterator[None]:
    """A forward pass may change a buffer in place, as BatchNorm does, or put another tensor in its place."""
    held = held_by(module)
    give_to(module, copy_of(held))
    try:
        yield
    finally:
        give_to(module, held)


class BuffersByShare:
    def __init__(self, module: nn.Module, shares: int) -> None:
        self.module = module
        self.held = [copy_of(held_by(module)) for _ in range(shares)]
        self.start = self.values()
        # For each share, the values at the start and after each of its batches.
        self.seen: list[list[Values]] = [[self.start] for _ in range(shares)]

    def values(self) -> Values:
        """Small ones may still be on their way from the GPU. `tensors` waits for them all at once."""
        return {
            name: real_view(each.detach()).to("cpu", copy=True, non_blocking=is_small_and_on_gpu(each))
            for name, each in comparable_buffers(self.module).items()
        }

    @contextmanager
    def of_share(self, share: int) -> Iterator[None]:
        """It surrounds one batch."""
        give_to(self.module, self.held[share])
        yield
        self.held[share] = held_by(self.module)
        self.seen[share].append(self.values())

    def names(self) -> list[str]:
        """There are none if the shares have other buffers than each other, since a rank's are known by position."""
        by_share = [list(seen[-1]) for seen in self.seen]
        return by_share[0] if all(names == by_share[0] for names in by_share) else []

    def tensors(self, joined_shares: int, resumes: bool) -> Values:
        """`joined_shares` is how many ranks' data each batch has."""
        names = self.names()
        if names and torch.cuda.is_initialized():
            torch.cuda.synchronize()
        tensors = {}
        is_saved = self.module.state_dict().keys()
        for index, name in enumerate(names):
            slack = self.distance_between_shares(name)
            if joined_shares > 1 or (resumes and name not in is_saved):
                # A rank then has seen only its own part of the data, or only the part since the checkpoint.
                slack = slack + self.distance_from_start(name) * joined_shares
            has_slack = bool(slack.any()) and all(seen[-1][name].shape == slack.shape for seen in self.seen)
            if has_slack:
                tensors[f"buffer slack/{index}"] = slack
            for share, seen in enumerate(self.seen):
                value = seen[-1][name]
                tensors[f"buffer/{share}/{index}"] = (
                    value.double() if has_slack and not value.is_floating_point() else value
                )
        return tensors

    def distance_between_shares(self, name: str) -> torch.Tensor:
        distance = torch.zeros_like(self.seen[0][-1][name], dtype=torch.float64)
        for at_one_time in zip(*self.seen, strict=True):
            values = [each[name].double() for each in at_one_time if name in each]
            if values and all(value.shape == distance.shape for value in values):
                stacked = torch.stack(values)
                distance = distance.maximum((stacked.amax(0) - stacked.amin(0)).nan_to_num(0))
        return distance

    def distance_from_start(self, name: str) -> float:
        value = self.seen[0][-1][name].double()
        start = self.start.get(name)
        change = value - start.double() if start is not None and start.shape == value.shape else value
        return largest_magnitude(change.nan_to_num(0))
