"""torch.nn.parallel.DistributedDataParallel."""

from typing import Any

import torch
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.optim import ZeroRedundancyOptimizer

from ..model import Model, widen
from ..plan import Plan
from .accelerate_file import pin_ddp
from .layer_options import apply_layer_options, with_layer_options
from .torch_loop import LACKS, SPEC, WORKAROUNDS, TorchLoop, flag, in_every_case

SUBJECT = {
    "name": "ddp",
    "description": "PyTorch's DistributedDataParallel, with GradScaler and ZeroRedundancyOptimizer",
    "suites": ["sharding", "offload", "loss-scaling", "embedding", "checkpoint", "model"],
    "reads_config": True,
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
            # Averaging a running sum in 16 bits again and again rounds where one average would not.
            flag("sync_each_micro_batch", needs=["!half_precision|mixed_dtypes"]),
            in_every_case("cast_parameters"),
            flag("zero_redundancy", suite="sharding"),
            flag("parameters_as_bucket_view", suite="sharding", needs=["zero_redundancy"]),
        ],
        "dimensions": ["rate_schedule", "autocast"],
        "communication_dtypes": ["float16", "bfloat16"] if torch.cuda.is_available() else ["float16"],
        "mixed_dtypes": True,
        "sparse_gradients": True,
        "lacks": [
            *LACKS,
            ["communication_dtype", "complex|sparse"],
            # It partitions the model's own parameters, so it has no master weights. They must all have one dtype.
            ["zero_redundancy|parameters_as_bucket_view", "half_precision|mixed_dtypes|complex|sparse"],
        ],
    }


def apply_settings(spec: dict[str, Any], settings: dict[str, Any], notes: list[str]) -> dict[str, Any]:
    if settings.get("model"):
        spec["options"].append(in_every_case("searches_only_if_needed"))
    spec = with_layer_options(spec, settings)
    return pin_ddp(spec, settings["config"], notes) if settings.get("config") else spec


def workarounds(device: str) -> list[str]:
    return [*WORKAROUNDS, "find_unused_parameters is on where some parameter may go unused, as DDP's manual requires"]


def may_meet_unused_parameters(plan: Plan) -> bool:
    return plan.may_leave_out_parameters or not (plan.layers or plan.options.get("searches_only_if_needed"))


class MasterWeights(nn.ParameterList):
    """Gives the optimizer float32 copies of the 16-bit parameters, in their place."""

    def __init__(self, optimizer: Any) -> None:
        super().__init__()
        self.of_parameter: dict[nn.Parameter, nn.Parameter] = {}
        for group in optimizer.param_groups:
            for index, parameter in enumerate(group["params"]):
                if parameter.dtype in (torch.float16, torch.bfloat16):
                    master = nn.Parameter(parameter.detach().float(), parameter.requires_grad)
                    group["params"][index] = self.of_parameter[parameter] = master
                    self.append(master)

    def take_gradients(self) -> None:
        for parameter, master in self.of_parameter.items():
            master.grad = None if parameter.grad is None else parameter.grad.float()

    def give_weights(self) -> None:
        for parameter, master in self.of_parameter.items():
            parameter.detach().copy_(master.detach())
            parameter.grad = None


class MixedPrecision(nn.Module):
    """Keeps float32 parameters and computes with 16-bit copies, for a stored case without `cast_parameters`."""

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
        apply_layer_options(model)
        # The option counts float32 elements, and DDP counts mebibytes.
        bucket_size = plan.options.get("bucket_size")
        computes_with_copies = plan.keeps_masters and bool(plan.layers) and not plan.options.get("cast_parameters")
        wrapped = nn.parallel.DistributedDataParallel(
            MixedPrecision(model) if computes_with_copies else model,
            process_group=group,
            bucket_cap_mb=25 if bucket_size is None else bucket_size * 4 / 2**20,
            gradient_as_bucket_view=plan.options.get("gradient_as_bucket_view", False),
            find_unused_parameters=plan.options.get("find_unused_parameters", may_meet_unused_parameters(plan)),
        )
        if plan.communication_dtype == "float16":
            wrapped.register_comm_hook(group, default_hooks.fp16_compress_hook)
        if plan.communication_dtype == "bfloat16":
            wrapped.register_comm_hook(group, default_hooks.bf16_compress_hook)
        super().__init__(model, plan, wrapped)
        if plan.keeps_masters:
            self.masters = self.loop_state["masters"] = MasterWeights(self.optimizer)

    def make_optimizer(self) -> Any:
        if not self.plan.options.get("zero_redundancy"):
            return self.model.optimizer()
        return ZeroRedundancyOptimizer(
            self.model.parameter_groups(),
            getattr(torch.optim, self.plan.optimizer_class),
            self.wrapped.process_group,
            parameters_as_bucket_view=self.plan.options.get("parameters_as_bucket_view", False),
            **self.plan.optimizer_settings,
        )

    def trained(self) -> list[nn.Parameter]:
        if self.plan.keeps_masters:
            return [self.masters.of_parameter.get(parameter, parameter) for parameter in self.model.places()]
        return self.model.places()

    def after_backward(self) -> None:
        if self.plan.keeps_masters:
            self.masters.take_gradients()

    def step(self, batches: list[Any]) -> dict[str, Any]:
        report = super().step(batches)
        if self.plan.keeps_masters:
            self.masters.give_weights()
        return report

    def weights(self) -> list[torch.Tensor]:
        return [parameter.to(dtype) for parameter, dtype in zip(self.model.places(), self.dtypes, strict=True)]

    def stateful(self) -> list[Any]:
        return [self.model, self.optimizer, *self.loop_state.values()]

    def save(self, folder: str) -> None:
        if self.plan.options.get("zero_redundancy"):
            self.optimizer.consolidate_state_dict()
        if torch.distributed.get_rank() == 0:
            torch.save([part.state_dict() for part in self.stateful()], f"{folder}/state.pt")

    def load(self, folder: str) -> None:
        for part, state in zip(self.stateful(), torch.load(f"{folder}/state.pt", "cpu"), strict=True):
            part.load_state_dict(state)
