"""torch.nn.parallel.DistributedDataParallel."""

from typing import Any

import torch
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks

from ..model import Model
from ..one_device import widen
from ..plan import Plan
from .torch_loop import LACKS, SPEC, TorchLoop

CONTRACT = [
    {
        "reason": "GradScaler takes no complex gradients",
        "source": "_amp_foreach_non_finite_check_and_unscale_ in ATen/native/cpu/AmpGradScalerKernels.cpp",
        "message": "not implemented for 'ComplexFloat'",
        "when": ["complex", "loss_scaling"],
    },
]
if torch.cuda.is_available():
    CONTRACT.append(
        {
            "reason": "NCCL reduces no sparse tensors",
            "source": "allreduce_sparse in torch/csrc/distributed/c10d/ProcessGroupNCCL.cpp",
            "message": "does not support all_reduce with sparse tensors",
            "when": ["sparse"],
        }
    )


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
    @staticmethod
    def spec() -> dict[str, Any]:
        flags = ("gradient_as_bucket_view", "find_unused_parameters", "sync_each_micro_batch")
        return {
            **SPEC,
            "options": [{"name": "bucket_size", "suite": "sharding"}, *({"name": f, "values": [True]} for f in flags)],
            "communication_dtypes": ["float16", "bfloat16"] if torch.cuda.is_available() else ["float16"],
            "mixed_dtypes": True,
            "sparse_gradients": True,
            "lacks": [*LACKS, ["communication_dtype", "complex|sparse"]],
        }

    def __init__(self, model: Model, plan: Plan, group: Any) -> None:
        self.dtypes = [parameter.dtype for parameter in model.places()]
        wrapped = nn.parallel.DistributedDataParallel(
            MixedPrecision(model) if plan.keeps_masters else model,
            process_group=group,
            bucket_cap_mb=plan.options.get("bucket_size", 25 << 18) / (1 << 18),
            gradient_as_bucket_view=plan.options.get("gradient_as_bucket_view", False),
            find_unused_parameters=plan.options.get("find_unused_parameters", plan.may_leave_out_parameters),
        )
        if plan.communication_dtype == "float16":
            wrapped.register_comm_hook(group, default_hooks.fp16_compress_hook)
        if plan.communication_dtype == "bfloat16":
            wrapped.register_comm_hook(group, default_hooks.bf16_compress_hook)
        super().__init__(model, plan, wrapped)

    def without_sync(self) -> Any:
        return self.wrapped.no_sync()

    def weights(self) -> list[torch.Tensor]:
        return [parameter.to(dtype) for parameter, dtype in zip(self.model.places(), self.dtypes, strict=True)]

    def stateful(self) -> list[Any]:
        return [self.model, self.optimizer, self.scaler] if self.plan.scaling else [self.model, self.optimizer]

    def save(self, folder: str) -> None:
        if torch.distributed.get_rank() == 0:
            torch.save([part.state_dict() for part in self.stateful()], f"{folder}/state.pt")

    def load(self, folder: str) -> None:
        for part, state in zip(self.stateful(), torch.load(f"{folder}/state.pt", "cpu"), strict=True):
            part.load_state_dict(state)
