"""torch.distributed.fsdp.fully_shard, with distributed checkpoints."""

import collections
import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn
from torch.distributed import checkpoint, fsdp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import DeviceMesh

from ..model import Model
from ..one_device import widen
from ..plan import Plan
from .torch_loop import LACKS, SPEC, TorchLoop

CONTRACT = [
    {
        "reason": "FSDP2 takes only contiguous parameters",
        "source": "_init_sharded_param in torch/distributed/fsdp/_fully_shard/_fsdp_param.py",
        "message": "does not support non-contiguous parameters",
        "when": ["permuted|gaps"],
    },
    {
        "reason": "FSDP2 takes no scalar parameter",
        "source": "_verify_managed_param in torch/distributed/fsdp/_fully_shard/_fsdp_init.py",
        "message": "doesn't support scalar parameters",
        "when": ["scalar"],
    },
]


def blocks(model: Model) -> list[nn.Module]:
    """The items of each ModuleList, innermost first. One that shares a parameter must be left to the root."""
    uses = collections.Counter(parameter for _, parameter in model.named_parameters(remove_duplicate=False))
    items = [item for module in model.modules() if isinstance(module, nn.ModuleList) for item in module]
    return [item for item in reversed(items) if all(uses[parameter] == 1 for parameter in item.parameters())]


class Engine(TorchLoop):
    @staticmethod
    def spec() -> dict[str, Any]:
        pins = [{"name": "pin_memory", "values": [True], "suite": "offload", "needs": ["cpu_offload"]}]
        return {
            **SPEC,
            "options": [
                {"name": "shard_each_layer", "values": [True], "suite": "sharding"},
                {"name": "reshard_after_forward", "values": [True, False], "suite": "sharding"},
                {"name": "sync_each_micro_batch", "values": [True]},
                {"name": "cpu_offload", "values": [True], "suite": "offload"},
                *(pins if torch.cuda.is_available() else []),
            ],
            "communication_dtypes": ["float32", "float16", "bfloat16"],
            "lacks": [
                *LACKS,
                ["ranks_start_apart"],  # Its manual has each rank start from the same seed.
                # An unused gradient is then zero or absent, by whether the rest of its group was used.
                ["momentum|weight_decay|adaptive", "unused_by_rank|routed"],
            ],
        }

    def __init__(self, model: Model, plan: Plan, group: Any) -> None:
        self.group = group
        settings: dict[str, Any] = {"mesh": DeviceMesh.from_group(group, plan.device)}
        if plan.keeps_masters:
            widen(model)
        if plan.dtype != "float32" or plan.communication_dtype is not None:
            dtypes = getattr(torch, plan.dtype), getattr(torch, plan.communication_dtype or plan.dtype)
            settings["mp_policy"] = fsdp.MixedPrecisionPolicy(*dtypes, cast_forward_inputs=False)
        if "reshard_after_forward" in plan.options:
            settings["reshard_after_forward"] = plan.options["reshard_after_forward"]
        if plan.options.get("cpu_offload"):
            settings["offload_policy"] = fsdp.CPUOffloadPolicy(plan.options.get("pin_memory", False))
        if plan.options.get("shard_each_layer"):
            for block in blocks(model):
                fsdp.fully_shard(block, **settings)
        super().__init__(model, plan, fsdp.fully_shard(model, **settings))
        if plan.ranks_use_other_layers and hasattr(self.wrapped, "set_reduce_scatter_unused_params"):
            self.wrapped.set_reduce_scatter_unused_params(True)

    @contextlib.contextmanager
    def without_sync(self) -> Iterator[None]:
        self.wrapped.set_requires_gradient_sync(False)
        yield
        self.wrapped.set_requires_gradient_sync(True)

    def whole(self, tensor: Any) -> Any:
        return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor

    def weights(self) -> list[torch.Tensor]:
        return [self.whole(parameter).to(getattr(torch, self.plan.dtype)) for parameter in self.model.places()]

    def state(self) -> dict[str, Any]:
        state = dict(zip(("model", "optimizer"), get_state_dict(self.model, self.optimizer), strict=True))
        return {**state, "scaler": self.scaler.state_dict()} if self.plan.scaling is not None else state

    def save(self, folder: str) -> None:
        checkpoint.save(self.state(), checkpoint_id=folder, process_group=self.group)

    def load(self, folder: str) -> None:
        state = self.state()
        checkpoint.load(state, checkpoint_id=folder, process_group=self.group)
        set_state_dict(self.model, self.optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
        if self.plan.scaling is not None:
            self.scaler.load_state_dict(state["scaler"])
