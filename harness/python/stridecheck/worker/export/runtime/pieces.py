"""Joins the pieces that the ranks hold of a tensor, so that a script can compare the whole."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

PENDING: dict[str, Callable[[torch.Tensor, int], torch.Tensor]] = {
    "pending_sum": torch.sum,
    "pending_average": torch.mean,
    "pending_max": torch.amax,
    "pending_min": torch.amin,
}


def copy_of_rank(pieces: list[Any], placements: dict[str, Any], axes: list[Any], rank: int) -> Any:
    """The copy of the whole that the rank has a part of. Each axis is its name and its size, from the outermost on."""
    if not axes:
        return pieces[0]
    (axis, size), *inner = axes
    stride = len(pieces) // size

    def part(position: int) -> Any:
        return copy_of_rank(pieces[position * stride : (position + 1) * stride], placements, inner, rank % stride)

    placement = placements.get(axis, {})
    kind = placement.get("kind", "replicated")
    if kind in ("replicated", "on_stage"):
        return part(rank // stride if kind == "replicated" else placement.get("stage", 0))
    parts = [part(position) for position in range(size)]
    if kind in PENDING:
        return PENDING[kind](torch.stack(parts).to(torch.promote_types(parts[0].dtype, torch.float64)), 0)
    dim = placement.get("dim", 0)
    in_rank_order = torch.cat(parts, dim)
    if not placement.get("interleave"):
        return in_rank_order
    holders = torch.arange(in_rank_order.shape[dim]) // placement["interleave"] % size
    return in_rank_order.index_select(dim, holders.argsort(stable=True).argsort())


def whole_tensors(
    held: dict[Any, Any], placements: dict[Any, Any], axes: list[Any], group: Any = None
) -> dict[Any, Any]:
    """Every rank of the group calls it, with the pieces that it holds by their names."""
    by_rank: list[Any] = [None] * dist.get_world_size(group)
    dist.all_gather_object(by_rank, {name: piece.detach().cpu() for name, piece in held.items()}, group)
    return {
        name: copy_of_rank([each.get(name) for each in by_rank], placements.get(name, {}), axes, dist.get_rank(group))
        for name in held
    }


def reporting_wholes(engine_class: Any) -> Any:
    """It is for an `Engine` or a `ParallelEngine`, and changes nothing for one that has no `placements`."""

    class WholeEngine:
        def __init__(self, model: Any, plan: Any, ranks: Any) -> None:
            self.engine = engine_class(model, plan, ranks)
            is_group = isinstance(ranks, dist.ProcessGroup)
            self.group = ranks if is_group else None
            self.axes = list(plan.mesh.items() if is_group else zip(ranks.mesh_dim_names, ranks.shape, strict=True))
            if len(self.axes) == 1:
                self.axes = [(self.axes[0][0], dist.get_world_size(self.group))]

        def __getattr__(self, name: str) -> Any:
            return getattr(self.engine if name != "placements" else None, name)

        def joined(self, pieces: Any) -> Any:
            """The pieces are a list by place, or a dict by name. A gradient of None counts as zero."""
            pieces, weights, placements = (
                each if isinstance(each, dict) else dict(enumerate(each))
                for each in (pieces, self.engine.weights(), self.engine.placements())
            )
            held = {key: weights[key] * 0 if piece is None else piece for key, piece in pieces.items()}
            wholes = whole_tensors(held, placements, self.axes, self.group)
            return list(wholes.values()) if self.group else wholes

        def weights(self) -> Any:
            return self.joined(self.engine.weights())

        def step(self, data: Any) -> dict[str, Any]:
            report = self.engine.step(data) or {}
            return {**report, "gradients": self.joined(report["gradients"])} if "gradients" in report else report

    return WholeEngine if hasattr(engine_class, "placements") else engine_class
