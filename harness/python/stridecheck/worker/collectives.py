"""Makes one call of a module's collectives, which have the names and signatures of torch.distributed's."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from .plan import CollectivePlan, View


class Arguments(NamedTuple):
    rank: int
    inputs: list[torch.Tensor]
    outputs: list[torch.Tensor]


def view_of(storage: torch.Tensor, view: View) -> torch.Tensor:
    tensor = storage.as_strided(view.shape, view.strides, view.offset)
    tensor = tensor.conj() if view.conjugate else tensor
    return tensor._neg_view() if view.negative else tensor


def own_part(plan: CollectivePlan, rank: int, whole: torch.Tensor) -> torch.Tensor:
    """In an in-place call, the smaller argument is the rank's own part of the larger."""
    rows = len(whole) // plan.world
    return whole[rank] if plan.stacked else whole[rank * rows : (rank + 1) * rows]


def arguments_of(plan: CollectivePlan, rank: int, tensors: list[torch.Tensor]) -> Arguments:
    input_count = sum(not view.argument.startswith("output") for view in plan.views[rank])
    inputs, outputs = tensors[:input_count], tensors[input_count:]
    if plan.in_place:
        missing = outputs if inputs else inputs
        missing.append(own_part(plan, rank, tensors[0]))
    return Arguments(rank, inputs, outputs)


def reduce_op(comm: Any, plan: CollectivePlan) -> Any:
    if plan.reduce_op == "premul_sum":
        return dist._make_nccl_premul_sum(plan.factor)  # type: ignore[attr-defined]
    return getattr(getattr(comm, "ReduceOp", dist.ReduceOp), plan.reduce_op.upper())


def function_for(comm: Any, operation: str) -> Any:
    """Since 2.13, PyTorch has names that end in `_single` for two operations. It is None if the module has neither."""
    newer_name = {"all_gather_into_tensor": "all_gather_single", "reduce_scatter_tensor": "reduce_scatter_single"}
    return getattr(comm, operation, None) or getattr(comm, newer_name.get(operation, operation), None)


def all_to_all_single(comm: Any, plan: CollectivePlan, own: Arguments) -> Any:
    if plan.splits is None:
        return comm.all_to_all_single(own.outputs[0], own.inputs[0])
    received_sizes = [sizes[own.rank] for sizes in plan.splits]
    return comm.all_to_all_single(own.outputs[0], own.inputs[0], received_sizes, plan.splits[own.rank])


def send_or_receive(comm: Any, plan: CollectivePlan, own: Arguments) -> Any:
    if own.rank == plan.root:
        return comm.send(own.inputs[0], plan.global_peer)
    if own.rank == plan.peer:
        return comm.recv(own.inputs[0], plan.global_root)
    return None


# How each operation is called. An exported script gets only the rows that its case uses.
CALLS: dict[str, Callable[[Any, CollectivePlan, Arguments], Any]] = {
    "broadcast": lambda comm, plan, own: comm.broadcast(own.inputs[0], plan.global_root),
    "all_reduce": lambda comm, plan, own: comm.all_reduce(own.inputs[0], reduce_op(comm, plan)),
    "reduce": lambda comm, plan, own: comm.reduce(own.inputs[0], plan.global_root, reduce_op(comm, plan)),
    "all_gather": lambda comm, plan, own: comm.all_gather(own.outputs, own.inputs[0]),
    "all_gather_into_tensor": lambda comm, plan, own: function_for(comm, plan.operation)(own.outputs[0], own.inputs[0]),
    "reduce_scatter": lambda comm, plan, own: comm.reduce_scatter(own.outputs[0], own.inputs, reduce_op(comm, plan)),
    "reduce_scatter_tensor": lambda comm, plan, own: function_for(comm, plan.operation)(
        own.outputs[0], own.inputs[0], reduce_op(comm, plan)
    ),
    "all_to_all": lambda comm, plan, own: comm.all_to_all(own.outputs, own.inputs),
    "all_to_all_single": all_to_all_single,
    "gather": lambda comm, plan, own: comm.gather(own.inputs[0], own.outputs or None, plan.global_root),
    "scatter": lambda comm, plan, own: comm.scatter(own.outputs[0], own.inputs or None, plan.global_root),
    "send": send_or_receive,
}


def operations_of(module: Any) -> list[str]:
    """The operations that the module has. `send` counts only beside `recv`."""
    names = [name for name in CALLS if callable(function_for(module, name))]
    return [name for name in names if name != "send" or hasattr(module, "recv")]
