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

from ..importing import import_module
from ..meshes import whole
from ..model import Model, widen
from ..plan import Plan
from .accelerate_file import pin_fsdp2
from .layer_options import apply_layer_options, with_layer_options
from .shards import whole_tensors
from .torch_loop import BUSY_GPU, LACKS, SPEC, WORKAROUNDS, TorchLoop, flag, in_every_case

SUBJECT = {
    "name": "fsdp2",
    "description": "PyTorch's fully_shard, with mixed precision, CPU offload and distributed checkpoints",
    "suites": ["sharding", "offload", "loss-scaling", "embedding", "checkpoint", "parallel", "model"],
    "parallel_file": "fsdp2_parallel",
    "reads_config": True,
    # On GPUs it needs Gloo as well, because shards that are offloaded are gathered on the CPU.
    "backends": {"cuda": "cpu:gloo,cuda:nccl"},
}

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


def prepare_run(settings: dict[str, Any]) -> None:
    """PyTorch's checkpoints need NumPy, which PyTorch does not install. Without it each resume would be a finding."""
    import_module("numpy")


def spec() -> dict[str, Any]:
    has_gpu = torch.cuda.is_available()
    options = [
        flag("shard_each_layer", suite="sharding"),
        {"name": "reshard_after_forward", "values": [True, False], "is_size": False, "suite": "sharding"},
        flag("sync_each_micro_batch"),
        flag("cpu_offload", suite="offload"),
    ]
    gpu_options = [flag("pin_memory", suite="offload", needs=["cpu_offload"]), BUSY_GPU]
    return {
        **SPEC,
        "options": options + gpu_options if has_gpu else options,
        "absent_options": [] if has_gpu else [option["name"] for option in gpu_options],
        "communication_dtypes": ["float32", "float16", "bfloat16"],
        "lacks": [
            *LACKS,
            # FSDP2 broadcasts no weights, because its manual has each rank start from the same seed.
            ["ranks_start_apart"],
            # An unused gradient is then zero or absent, by whether the rest of its group was used.
            ["momentum|weight_decay|adaptive", "unused_by_rank|routed"],
        ],
    }


def apply_settings(spec: dict[str, Any], settings: dict[str, Any], notes: list[str]) -> dict[str, Any]:
    if settings.get("model"):
        spec["options"].append(in_every_case("own_module_is_root"))
    spec = with_layer_options(spec, settings)
    return pin_fsdp2(spec, settings["config"], notes) if settings.get("config") else spec


def workarounds(device: str) -> list[str]:
    return [
        *WORKAROUNDS,
        "where a generated model's ranks use other layers, set_reduce_scatter_unused_params is on if PyTorch has it, "
        "since that is upstream's remedy for the hang",
        "such a case has plain SGD, because an unused gradient is then zero or absent by what else its group used",
        "shard_each_layer leaves layers that share a parameter to the root, as FSDP2's manual requires",
    ]


def blocks(model: Model) -> list[nn.Module]:
    """The items of each ModuleList, innermost first. One that shares a parameter must be left to the root."""
    uses = collections.Counter(parameter for _, parameter in model.named_parameters(remove_duplicate=False))
    items = [item for module in model.modules() if isinstance(module, nn.ModuleList) for item in module]
    if model.plan.options.get("own_module_is_root"):
        # Our wrapper has no parameters of its own, so it stands for the user's module as the root.
        items.remove(model.layers[0])
    return [item for item in reversed(items) if all(uses[parameter] == 1 for parameter in item.parameters())]


class Engine(TorchLoop):
    def __init__(self, model: Model, plan: Plan, group: Any) -> None:
        self.group = group
        apply_layer_options(model)
        settings: dict[str, Any] = {"mesh": DeviceMesh.from_group(group, plan.device)}
        if plan.keeps_masters:
            widen(model)
        if plan.dtype != "float32" or plan.communication_dtype is not None:
            param_dtype = getattr(torch, plan.dtype)
            reduce_dtype = getattr(torch, plan.communication_dtype or plan.dtype)
            settings["mp_policy"] = fsdp.MixedPrecisionPolicy(param_dtype, reduce_dtype, cast_forward_inputs=False)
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

    def gathered(self, tensors: list[Any]) -> Iterator[Any]:
        """Where FSDP2 may leave ranks out of step, a gather of another size would turn a wrong value into a hang."""
        return map(whole, tensors) if self.plan.ranks_use_other_layers else whole_tensors(tensors, self.group)

    def gradients(self) -> list[torch.Tensor | None]:
        gradients = self.gathered([parameter.grad for parameter in self.model.places()])
        return [None if gradient is None else gradient.clone() for gradient in gradients]

    def clip_gradients(self) -> Any:
        return whole(super().clip_gradients())

    def weights(self) -> list[torch.Tensor]:
        return [weight.to(getattr(torch, self.plan.dtype)) for weight in self.gathered(self.model.places())]

    def state(self) -> dict[str, Any]:
        model_state, optimizer_state = get_state_dict(self.model, self.optimizer)
        loop_state = {name: part.state_dict() for name, part in self.loop_state.items()}
        return {"model": model_state, "optimizer": optimizer_state, **loop_state}

    def save(self, folder: str) -> None:
        checkpoint.save(self.state(), checkpoint_id=folder, process_group=self.group)

    def load(self, folder: str) -> None:
        state = self.state()
        checkpoint.load(state, checkpoint_id=folder, process_group=self.group)
        set_state_dict(self.model, self.optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
        for name, part in self.loop_state.items():
            part.load_state_dict(state[name])
