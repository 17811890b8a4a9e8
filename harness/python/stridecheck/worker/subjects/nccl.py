"""NCCL, through torch.distributed. A program that has the C++ subject of this name prefers that one."""

import torch.distributed as dist

SUBJECT = {
    "name": "nccl",
    "description": "PyTorch's ProcessGroupNCCL, on GPUs",
    "suites": ["collectives"],
    "device": "cuda",
    "is_backend": True,
}

COLLECTIVES = dist
