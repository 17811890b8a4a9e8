"""Joins the shards of a tensor for a report, without touching the engine's own."""

import math
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist

from ..meshes import whole

# A larger tensor is gathered alone, so that a large model needs no second copy of itself.
MOST_ELEMENTS_GATHERED_TOGETHER = 1 << 16


def joined(shard: torch.Tensor, dim: int, group: Any) -> torch.Tensor:
    """The shards may differ in size. Each rank adds its own to zeros, so the sum is exact."""
    if dist.get_world_size(group) == 1:
        return shard.detach()
    sizes = torch.zeros(dist.get_world_size(group), dtype=torch.int64, device=shard.device)
    position = dist.get_rank(group)
    sizes[position] = shard.shape[dim]
    dist.all_reduce(sizes, group=group)
    result = shard.new_zeros(*shard.shape[:dim], int(sizes.sum()), *shard.shape[dim + 1 :])
    result.narrow(dim, int(sizes[:position].sum()), shard.shape[dim]).copy_(shard.detach())
    dist.all_reduce(result, group=group)
    return result


def shard_of(dtensor: Any) -> torch.Tensor:
    shard: torch.Tensor = dtensor.detach().to_local()
    return shard


def joined_by_rows(shards: list[torch.Tensor], group: Any) -> list[torch.Tensor]:
    """They travel together and on the CPU, because each collective on a shared GPU takes milliseconds."""
    by_rank: list[Any] = [None] * dist.get_world_size(group)
    dist.all_gather_object(by_rank, [shard.to("cpu", copy=True) for shard in shards], group)
    return [torch.cat(pieces) for pieces in zip(*by_rank, strict=True)]


def whole_tensors(tensors: list[Any], group: Any) -> Iterator[Any]:
    """Small tensors travel together, because each collective on a shared GPU takes milliseconds.

    It never waits for the GPU, since that would hide an engine's races. An item that is None stays None.
    """
    small = [tensor for tensor in tensors if can_travel_together(tensor)]
    gathered: dict[int, torch.Tensor] = {}
    for dtype in dict.fromkeys(tensor.dtype for tensor in small):
        alike = [tensor for tensor in small if tensor.dtype == dtype]
        gathered.update(zip(map(id, alike), gathered_together(alike, group), strict=True))
    for tensor in tensors:
        yield gathered[id(tensor)] if id(tensor) in gathered else whole(tensor)


def can_travel_together(tensor: Any) -> bool:
    placements = getattr(tensor, "placements", [])
    if len(placements) != 1 or not placements[0].is_shard(0):
        return False
    # An offloaded shard travels over Gloo, where a collective is cheap.
    is_offloaded = tensor.device.type != tensor.device_mesh.device_type
    return not is_offloaded and tensor.numel() <= MOST_ELEMENTS_GATHERED_TOGETHER


def gathered_together(dtensors: list[Any], group: Any) -> list[torch.Tensor]:
    """Only the last shards of a tensor can be short, so the padding ends up behind its elements."""
    world = dist.get_world_size(group)
    sizes = [math.ceil(len(each) / world) * math.prod(each.shape[1:]) for each in dtensors]
    own = torch.zeros(sum(sizes), dtype=dtensors[0].dtype, device=dtensors[0].device)
    for padded, shard in zip(own.split(sizes), map(shard_of, dtensors), strict=True):
        padded[: shard.numel()] = shard.flatten()
    by_rank = own.new_empty(world, len(own))
    dist.all_gather(list(by_rank), own, group)
    pairs = zip(by_rank.split(sizes, dim=1), dtensors, strict=True)
    return [padded.flatten()[: each.numel()].view(each.shape) for padded, each in pairs]
