"""Calls a module's collectives, which have the names and signatures of torch.distributed's."""

from typing import Any

import torch
import torch.distributed as dist

from .plan import CollectivePlan, View

OPERATIONS = (
    *("broadcast", "all_reduce", "reduce", "all_gather", "all_gather_into_tensor", "reduce_scatter"),
    *("reduce_scatter_tensor", "all_to_all", "all_to_all_single", "gather", "scatter", "send"),
)


def operations_of(module: Any) -> list[str]:
    names = [name for name in OPERATIONS if callable(getattr(module, name, None))]
    return [name for name in names if name != "send" or hasattr(module, "recv")]


def view_of(plan: CollectivePlan, storage: torch.Tensor, view: View) -> torch.Tensor:
    tensor = storage.as_strided(view.shape, view.strides, view.offset)
    if plan.has_lazy_views and view.conjugate:
        tensor = tensor.conj()
    if plan.has_lazy_views and view.negative:
        tensor = tensor._neg_view()
    return tensor


def arguments(plan: CollectivePlan, rank: int, tensors: list[torch.Tensor]) -> tuple[list[Any], list[Any]]:
    """A rank's inputs and outputs."""
    is_output = [view.argument.startswith("output") for view in plan.views[rank]]
    inputs, outputs = tensors[: is_output.count(False)], tensors[is_output.count(False) :]
    if plan.in_place:
        rows = len(tensors[0]) // plan.world
        (outputs if inputs else inputs).append(tensors[0][rank] if plan.stacked else tensors[0][rank * rows :][:rows])
    return inputs, outputs


def reduce_op(plan: CollectivePlan, comm: Any) -> Any:
    if plan.reduce_op == "premul_sum":
        return dist._make_nccl_premul_sum(plan.factor)  # type: ignore[attr-defined]
    return getattr(getattr(comm, "ReduceOp", dist.ReduceOp), plan.reduce_op.upper())


def call(plan: CollectivePlan, comm: Any, rank: int, inputs: list[Any], outputs: list[Any]) -> Any:
    if "reduce" in plan.operation:
        op = reduce_op(plan, comm)
    if plan.operation == "broadcast":
        return comm.broadcast(inputs[0], plan.global_root)
    if plan.operation == "all_reduce":
        return comm.all_reduce(inputs[0], op)
    if plan.operation == "reduce":
        return comm.reduce(inputs[0], plan.global_root, op)
    if plan.operation == "all_gather":
        return comm.all_gather(outputs, inputs[0])
    if plan.operation == "all_gather_into_tensor":
        return comm.all_gather_into_tensor(outputs[0], inputs[0])
    if plan.operation == "reduce_scatter":
        return comm.reduce_scatter(outputs[0], inputs, op)
    if plan.operation == "reduce_scatter_tensor":
        return comm.reduce_scatter_tensor(outputs[0], inputs[0], op)
    if plan.operation == "all_to_all":
        return comm.all_to_all(outputs, inputs)
    if plan.operation == "all_to_all_single" and plan.splits is None:
        return comm.all_to_all_single(outputs[0], inputs[0])
    if plan.operation == "all_to_all_single" and plan.splits is not None:
        return comm.all_to_all_single(outputs[0], inputs[0], [sizes[rank] for sizes in plan.splits], plan.splits[rank])
    if plan.operation == "gather":
        return comm.gather(inputs[0], outputs or None, plan.global_root)
    if plan.operation == "scatter":
        return comm.scatter(outputs[0], inputs or None, plan.global_root)
    if rank == plan.root:
        return comm.send(inputs[0], plan.global_peer)
    return comm.recv(inputs[0], plan.global_root) if rank == plan.peer else None
