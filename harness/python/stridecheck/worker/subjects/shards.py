"""Joins the shards of a tensor for a report, without touching the engine's own."""

from typing import Any

import torch
import torch.distributed as dist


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
