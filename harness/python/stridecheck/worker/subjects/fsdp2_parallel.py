"""fully_shard on hybrid meshes and over experts, under each of its reduction settings."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed import fsdp
from torch.distributed._functional_collectives import all_to_all_single_autograd

from ..parallel.layers import Mixture
from ..parallel.model import Stack
from ..parallel.steps import TokenBatch
from ..plan import TransformerPlan
from .gloo_limits import DIVISOR_CONTRACT
from .mesh_loop import LOOP_FEATURES, LOOP_WORKAROUNDS, MeshLoop, data_mesh, fsdp_settings, gpu_options
from .torch_loop import flag

CONTRACT = DIVISOR_CONTRACT


def parallel_spec() -> dict[str, Any]:
    return {
        "axes": ["dp_replicate", "dp", "ep"],
        "features": [*LOOP_FEATURES, "token_weighted", "float16", "loss_scaling"],
        "options": [
            {"name": "reshard_after_forward", "values": [True, False]},
            flag("cpu_offload"),
            *gpu_options(),
            flag("reduce_in_float32", needs=["bfloat16|float16"]),
            {"name": "gradient_divide_factor", "values": [1, 3]},
            flag("force_sum_reduction"),
            flag("sync_last_only", needs=["micro_batches"]),
            flag("all_reduce_last_only", needs=["micro_batches", "dp_replicate"]),
            flag("reshard_last_only", needs=["micro_batches"]),
        ],
        "lacks": [["hysteresis"], ["sync_last_only", "all_reduce_last_only"], ["other_mesh", "ep"]],
    }


def parallel_workarounds(device: str) -> list[str]:
    return [
        *LOOP_WORKAROUNDS,
        "PyTorch has no layer for experts, so the adapter sends the tokens with all_to_all_single_autograd",
        "experts get set_gradient_divide_factor, since FSDP2 would divide by the size of their own mesh alone",
    ]


def spread_experts(mixture: Any, ep_mesh: Any) -> None:
    """This rank keeps some of the experts. It sends its tokens to each rank, and gets the sum of their results."""
    ranks = ep_mesh.size()
    each = len(mixture.experts) // ranks
    for number in list(mixture.experts):
        if int(number) // each != ep_mesh.get_local_rank():
            del mixture.experts[number]

    def exchanged(rows: Tensor) -> Any:
        return all_to_all_single_autograd(rows.contiguous(), None, None, ep_mesh.get_group())

    def through_experts(x: Tensor, gates: Tensor) -> Any:
        results = Mixture.through_experts(
            mixture, exchanged(x.repeat(ranks, 1, 1)), exchanged(gates.repeat(ranks, 1, 1))
        )
        return exchanged(results).unflatten(0, (ranks, -1)).sum(0)

    mixture.through_experts = through_experts


class ParallelEngine(MeshLoop):
    def __init__(self, model: Stack, plan: TransformerPlan, mesh: Any) -> None:
        settings = fsdp_settings(plan)
        dense_mesh = data_mesh(mesh, ("dp", "ep"))
        divisor = plan.options.get("gradient_divide_factor", mesh.size())
        # The loss makes up for a divisor that is not the number of ranks.
        self.loss_factor = divisor / mesh.size()
        self.sharded: list[Any] = []
        self.spread_parameters: set[Any] = set()
        for block in model.blocks():
            if mesh["ep"].size() > 1:
                spread_experts(block.mixture, mesh["ep"])
                for expert in block.mixture.experts.values():
                    self.sharded.append(fsdp.fully_shard(expert, mesh=data_mesh(mesh, ("dp",)), **settings))
                    expert.set_gradient_divide_factor(divisor)
                    self.spread_parameters.update(expert.parameters())
            self.sharded.append(fsdp.fully_shard(block, mesh=dense_mesh, **settings))
        self.root: Any = fsdp.fully_shard(model, mesh=dense_mesh, **settings)
        for module in [*self.sharded, self.root]:
            if "gradient_divide_factor" in plan.options:
                module.set_gradient_divide_factor(divisor)
            if plan.options.get("force_sum_reduction"):
                module.set_force_sum_reduction_for_comms(True)
        super().__init__(model, plan, mesh)

    def run_micro_batch(self, batch: TokenBatch, is_last: bool) -> float:
        if self.plan.options.get("sync_last_only"):
            self.root.set_requires_gradient_sync(is_last)
        if self.plan.options.get("all_reduce_last_only"):
            self.root.set_requires_all_reduce(is_last)
        if self.plan.options.get("reshard_last_only"):
            self.root.set_reshard_after_backward(is_last)
        return super().run_micro_batch(batch._replace(weight=batch.weight * self.loss_factor), is_last)

    def squared_norm(self, parameters: list[Any]) -> torch.Tensor:
        squares = super().squared_norm(parameters)
        if parameters[0] in self.spread_parameters:
            dist.all_reduce(squares, group=self.mesh["ep"].get_group())
        return squares
