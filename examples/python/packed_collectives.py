"""Two helpers that pack a strided tensor and never copy the result back. Both have been used in real projects.

stridecheck run --subject python:examples/python/packed_collectives.py
"""

import torch
import torch.distributed as dist


def broadcast(tensor: torch.Tensor, src: int) -> None:
    dist.broadcast(tensor.contiguous(), src)


def all_reduce(tensor: torch.Tensor, op: dist.ReduceOp.RedOpType = dist.ReduceOp.SUM) -> None:
    dist.all_reduce(tensor.contiguous(), op)
