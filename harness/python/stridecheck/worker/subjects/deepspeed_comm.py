"""deepspeed.comm, named as a user's module would be. The row says that it is the backend itself."""

import deepspeed

from .zero import prepare  # noqa: F401

SUBJECT = {
    "name": "python:deepspeed.comm",
    "description": "the collectives of deepspeed.comm, over Gloo or NCCL",
    "package": "deepspeed",
    "suites": ["collectives"],
    "listed": False,
    "is_backend": True,
    "device_variable": "DS_ACCELERATOR",
}

COLLECTIVES = deepspeed.comm
