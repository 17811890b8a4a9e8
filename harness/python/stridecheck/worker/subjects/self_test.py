"""What `stridecheck doctor` tests itself with: an all_reduce with planted faults, and DDP as it is."""

import os
import signal
from typing import Any

import torch
import torch.distributed as dist

from . import ddp

SUBJECT = {
    "name": "python:self-test",
    "description": "the doctor's planted faults",
    "suites": ["collectives", "checkpoint"],
    "listed": False,
}

# The doctor asks for a fault by the length of the tensor. harness/cli/self_test.cpp has the same numbers.
LENGTH_FOR_WRONG_VALUE = 101
LENGTH_FOR_CRASH = 102
LENGTH_FOR_HANG = 103

Engine = ddp.Engine
spec = ddp.spec


def all_reduce(tensor: torch.Tensor, op: Any) -> None:
    """Only the last rank misbehaves, since it is the farthest from the driver."""
    is_last = dist.get_rank() == dist.get_world_size() - 1
    if is_last and tensor.numel() == LENGTH_FOR_CRASH:
        os.abort()
    while is_last and tensor.numel() == LENGTH_FOR_HANG:
        signal.pause()
    dist.all_reduce(tensor, op)
    if is_last and tensor.numel() == LENGTH_FOR_WRONG_VALUE:
        tensor[-1] += 1
