"""A script's check of a collectives case."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from ...collectives import Arguments, arguments_of, view_of
from ...plan import CollectivePlan, Script
from ...sequences import perform, rank_in_group, start_call
from .compare import agrees


def make_arguments(plan: CollectivePlan, rank: int) -> tuple[list[torch.Tensor], Arguments]:
    """A rank's storages, and its inputs and outputs, which are views of them."""
    dtype = getattr(torch, plan.dtype)
    storages, tensors = [], []
    for view in plan.views[rank]:
        values = torch.tensor(view.storage, dtype=dtype.to_real()).view(dtype)
        # The room behind a storage keeps a write past its end from harming the heap.
        storages.append(torch.cat([values, *[values[-1:]] * 64]).to(plan.device)[: len(values)])
        tensors.append(view_of(storages[-1], view))
    return storages, arguments_of(plan, rank, tensors)


def inputs_of(plan: CollectivePlan, rank: int) -> list[torch.Tensor]:
    return make_arguments(plan, rank)[1].inputs


def from_each(plan: CollectivePlan, index: int) -> list[torch.Tensor]:
    """One input of every rank."""
    return [inputs_of(plan, sender)[index] for sender in range(plan.world)]


def parts_for(plan: CollectivePlan, receiver: int) -> list[torch.Tensor]:
    """The part of every rank's only input that goes to one rank."""
    inputs = from_each(plan, 0)
    if plan.splits is None:
        return [tensor.tensor_split(plan.world)[receiver] for tensor in inputs]
    return [tensor.split(sizes)[receiver] for tensor, sizes in zip(inputs, plan.splits, strict=True)]


def joined(pieces: list[torch.Tensor]) -> torch.Tensor:
    return torch.cat([piece.flatten() for piece in pieces])


def reduced(plan: CollectivePlan, pieces: list[torch.Tensor]) -> Any:
    pieces = [piece.double() if piece.is_floating_point() else piece for piece in pieces]
    total = functools.reduce(getattr(torch, plan.combiner), pieces)
    if plan.reduce_op == "avg":
        return total / plan.world
    return total * plan.factor if plan.reduce_op == "premul_sum" else total


# What a rank's outputs must hold after each operation, or its only tensor if the operation has no separate output.
RESULTS: dict[str, Callable[[CollectivePlan, int], list[torch.Tensor]]] = {
    "broadcast": lambda plan, rank: [] if rank == plan.root else inputs_of(plan, plan.root),
    "all_reduce": lambda plan, rank: [reduced(plan, from_each(plan, 0))],
    "reduce": lambda plan, rank: [reduced(plan, from_each(plan, 0))] if rank == plan.root else [],
    "all_gather": lambda plan, rank: from_each(plan, 0),
    "all_gather_into_tensor": lambda plan, rank: [joined(from_each(plan, 0))],
    "reduce_scatter": lambda plan, rank: [reduced(plan, from_each(plan, rank))],
    "reduce_scatter_tensor": lambda plan, rank: [reduced(plan, parts_for(plan, rank))],
    "all_to_all": from_each,
    "all_to_all_single": lambda plan, rank: [joined(parts_for(plan, rank))],
    "gather": lambda plan, rank: from_each(plan, 0) if rank == plan.root else [],
    "scatter": lambda plan, rank: [inputs_of(plan, plan.root)[rank]],
    "send": lambda plan, rank: inputs_of(plan, plan.root) if rank == plan.peer else [],
}


def check_storages(plan: CollectivePlan, script: Script, rank: int, got: list[torch.Tensor]) -> bool:
    expected, own = make_arguments(plan, rank)
    for target, result in zip(own.outputs or own.inputs, RESULTS[plan.operation](plan, rank), strict=False):
        target.copy_(result.reshape(target.shape))
    if plan.operation == "reduce" and rank != plan.root:
        # Only the root gets a result, and the other ranks' tensors may hold anything.
        own.inputs[0].copy_(view_of(got[0], plan.views[rank][0]))
    names = [f"storage of {plan.label}{view.argument}" for view in plan.views[rank]]
    results = [agrees(script, *compared) for compared in zip(names, got, expected, strict=True)]
    return all(results)


def check_call(plan: CollectivePlan, script: Script, comm: Any) -> bool:
    """Checks one blocking call in the default group."""
    rank = dist.get_rank()
    storages, own = make_arguments(plan, rank)
    start_call(comm, plan, own)
    return not script.rejection and check_storages(plan, script, rank, storages)


def check_sequence(plans: list[CollectivePlan], script: Script, comm: Any) -> bool:
    rank = rank_in_group(plans[0])
    if rank < 0:
        return True
    made = [make_arguments(plan, rank) for plan in plans]
    got = perform(comm, plans, [own for _, own in made], [storages for storages, _ in made])
    if script.rejection:
        return False
    results = [check_storages(plan, script, rank, storages) for plan, storages in zip(plans, got, strict=True)]
    return all(results)
