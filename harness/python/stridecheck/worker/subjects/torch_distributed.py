"""torch.distributed, named as a user's module would be. The row says that it is the backend itself."""

import torch.distributed as dist

SUBJECT = {
    "name": "python:torch.distributed",
    "description": "the collectives of torch.distributed, over Gloo or NCCL",
    "suites": ["collectives"],
    "listed": False,
    "is_backend": True,
}

COLLECTIVES = dist
