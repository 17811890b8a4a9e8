"""An all_reduce whose last rank falls out of step on a scalar, in the way that the variable MISSTEP names."""

import functools
import os
import time

import torch
import torch.distributed as dist

MISSTEP = os.environ.get("MISSTEP", "")


@functools.cache
def another_group():
    return dist.new_group()


def all_reduce(tensor, op=dist.ReduceOp.SUM):
    another = another_group()
    packed = tensor.resolve_conj().resolve_neg().clone(memory_format=torch.contiguous_format)
    dist.all_reduce(packed, op)  # skips
    if tensor.dim() > 0:
        # A view whose elements share an address takes no copy.
        for dimension in range(tensor.dim()):
            if tensor.stride(dimension) == 0 and tensor.size(dimension) > 1:
                tensor, packed = tensor.narrow(dimension, 0, 1), packed.narrow(dimension, 0, 1)
    tensor.copy_(packed)
    if tensor.dim() == 0 and MISSTEP == "runs_ahead":
        run_ahead(tensor, another)
    elif tensor.dim() == 0:
        extra = torch.zeros(4, device=tensor.device)
        if dist.get_rank() == dist.get_world_size() - 1:
            misstep(extra, another)
        else:
            dist.all_reduce(extra)  # the peer's place
            if MISSTEP == "reorders":
                dist.broadcast(extra, 0)


def misstep(extra, another):
    if MISSTEP == "reorders":
        dist.broadcast(extra, 0)  # reorders
    if MISSTEP == "resizes":
        dist.all_reduce(extra.repeat(1 << 18))  # resizes
    if MISSTEP == "takes_another_group":
        dist.all_reduce(extra, group=another)  # takes_another_group
    if MISSTEP == "is_only_slow":
        time.sleep(5)
    if MISSTEP == "sleeps":
        time.sleep(600)
    if MISSTEP in ("", "reorders", "is_only_slow"):
        dist.all_reduce(extra)


def run_ahead(tensor, another):
    """The last rank starts a collective that no peer joins, and returns a wrong value."""
    if dist.get_rank() == dist.get_world_size() - 1:
        dist.all_reduce(torch.zeros(4, device=tensor.device), group=another, async_op=True)  # runs_ahead
        tensor.add_(1)
