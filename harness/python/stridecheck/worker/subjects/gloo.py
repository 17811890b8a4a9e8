"""Gloo, through torch.distributed. A program that has the C++ subject of this name prefers that one."""

import torch.distributed as dist

SUBJECT = {
    "name": "gloo",
    "description": "PyTorch's ProcessGroupGloo, on the CPU",
    "suites": ["collectives"],
    "device": "cpu",
    "is_backend": True,
}

COLLECTIVES = dist
