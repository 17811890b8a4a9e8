"""torch.nn.parallel.DistributedDataParallel."""

from typing import Any

import torch
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks

from ..model import Model, widen
from ..plan import Plan
from .torch_loop import LACKS, SPEC, TorchLoop, flag

SUBJECT = {
    "name": "ddp",
    "description": "PyTorch's DistributedDataParallel, with GradScaler",
    "suites": ["sharding", "offload", "loss-scaling", "embedding", "checkpoint", "model"],
}

NO_COMPLEX_SCALING = {
    "reason": "GradScaler takes no complex gradients",
    "source": "_amp_foreach_non_finite_check_and_unscale_ in ATen/native/cpu/AmpGradScalerKernels.cpp",
    "message": "not implemented for 'ComplexFloat'",
    "when": ["complex", "loss_scaling"],
}
NO_SPARSE_ON_NCCL = {
    "reason": "NCCL reduces no sparse tensors",
    "source": "allreduce_sparse in torch/csrc/distributed/c10d/ProcessGroupNCCL.cpp",
    "message": "does not support all_reduce with sparse tensors",
    "when": ["sparse"],
}
CONTRACT = [NO_COMPLEX_SCALING, NO_SPARSE_ON_NCCL] if torch.cuda.is_available() else [NO_COMPLEX_SCALING]


def spec() -> dict[str, Any]:
    return {
        **SPEC,
        "options": [
            {"name": "bucket_size", "is_size": True, "suite": "sharding"},
            flag("gradient_as_bucket_view"),
            flag("find_unused_parameters"),
            flag("sync_each_micro_batch"),
        ],
        "communication_dtypes": ["float16", "bfloat16"] if torch.cuda.is_available() else ["float16"],
        "mixed_dtypes": True,
        "sparse_gradients": True,
        "lacks": [*LACKS, ["communication_dtype", "complex|sparse"]],
    }


class MixedPrecision(nn.Module):
    """Keeps float32 parameters and computes with 16-bit copies, as autocast does."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.dtypes = {name: parameter.dtype for name, parameter in model.named_parameters()}
        self.model = widen(model)

    def forward(self, batch: Any) -> Any:
        copies = {name: parameter.to(self.dtypes[name]) for name, parameter in self.model.named_parameters()}
        return torch.func.functional_call(self.model, copies, (batch,))


class Engine(TorchLoop):
    def __init__(self, model: Model, plan: Plan, group: Any) -> None:
        self.dtypes = [parameter.dtype for parameter in model.places()]
        # The option counts float32 elements, and DDP counts mebibytes.
        bucket_size = plan.options.get("bucket_size")
        wrapped = nn.parallel.DistributedDataParallel(
            MixedPrecision(model) if plan.keeps_masters else model,
            process_group=group,
            bucket_cap_mb=25 if bucket_size is None else bucket_size * 4 / 2**20,
            gradient_as_bucket_view=plan.options.get("gradient_as_bucket_view", False),
            find_unused_parameters=plan.options.get("find_unused_parameters", plan.may_leave_out_parameters),
        )
        if plan.communication_dtype == "float16":
            wrapped.register_comm_hook(group, default_hooks.fp16_compress_hook)
        if plan.communication_dtype == "bfloat16":
            wrapped.register_comm_hook(group, default_hooks.bf16_compress_hook)
        super().__init__(model, plan, wrapped)

    def weights(self) -> list[torch.Tensor]:
        return [parameter.to(dtype) for parameter, dtype in zip(self.model.places(), self.dtypes, strict=True)]

    def stateful(self) -> list[Any]:
        return [self.model, self.optimizer, *self.loop_state.values()]

    def save(self, folder: str) -> None:
        if torch.distributed.get_rank() == 0:
            torch.save([part.state_dict() for part in self.stateful()], f"{folder}/state.pt")

    def load(self, folder: str) -> None:
        for part, state in zip(self.stateful(), torch.load(f"{folder}/state.pt", "cpu"), strict=True):
            part.load_state_dict(state)
