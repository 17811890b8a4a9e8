"""torch.distributed.fsdp.FullyShardedDataParallel, PyTorch's first FSDP."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import checkpoint, fsdp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel as FSDP
from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler
from torch.distributed.fsdp.wrap import CustomPolicy

from ..model import Model, widen
from ..plan import Plan
from .accelerate_file import pin_fsdp
from .fsdp2 import blocks, prepare_run  # noqa: F401
from .layer_options import apply_layer_options, with_layer_options
from .torch_loop import BUSY_GPU, LACKS, SPEC, WORKAROUNDS, TorchLoop, flag, in_every_case

SUBJECT = {
    "name": "fsdp",
    "description": "PyTorch's first FSDP: sharding strategies, auto wrapping, mixed precision, offload, state dicts",
    "suites": ["sharding", "offload", "loss-scaling", "embedding", "checkpoint", "model"],
    "reads_config": True,
    # On GPUs it needs Gloo as well, because a state dict of offloaded shards is gathered on the CPU.
    "backends": {"cuda": "cpu:gloo,cuda:nccl"},
}

CONTRACT = [
    {
        "reason": "FSDP takes no scalar parameter",
        "source": "_verify_managed_params in torch/distributed/fsdp/_init_utils.py",
        "message": "doesn't support scalar parameters",
        "when": ["scalar"],
    },
    {
        "reason": "without use_orig_params, the parameters of one FSDP instance are all frozen or all trained",
        "source": "Limitations, in the docstring of FullyShardedDataParallel",
        "message": "Must flatten tensors with uniform `requires_grad`",
        "when": ["frozen", "!use_orig_params"],
    },
    {
        "reason": "without use_orig_params, auto wrapping takes no module that is frozen only in part",
        "source": "_validate_frozen_params in torch/distributed/fsdp/_wrap_utils.py",
        "message": "FSDP does not support wrapping such modules when use_orig_params=False",
        "when": ["frozen", "auto_wrap", "!use_orig_params"],
    },
    {
        "reason": "a sharded state dict takes only contiguous parameters",
        "source": "_init_from_local_shards_and_global_metadata in torch/distributed/_shard/sharded_tensor/api.py",
        "message": "Only torch.contiguous_format memory_format is currently supported",
        "when": ["permuted|gaps", "state_dict=sharded|state_dict=sharded_unflattened"],
    },
    {
        "reason": "set_state_dict takes at most one parameter group that is empty",
        "source": "_split_optim_state_dict in torch/distributed/checkpoint/state_dict.py",
        "message": "DSD only support exactly one param group with zero parameters",
        "when": ["groups", "state_dict=sharded|state_dict=sharded_unflattened"],
    },
]


def spec() -> dict[str, Any]:
    strategies = ["SHARD_GRAD_OP", "NO_SHARD", "HYBRID_SHARD"]
    # The plain state dict is the full one. DCP loads the last of these with flatten_sharded_tensors=False.
    state_dicts = ["sharded", "sharded_unflattened"]
    options = [
        {"name": "sharding_strategy", "values": strategies, "is_size": False, "suite": "sharding"},
        flag("replicate_on_every_rank", needs=["sharding_strategy=HYBRID_SHARD"]),
        flag("use_orig_params"),
        flag("summon_gradients", needs=["use_orig_params"]),
        flag("auto_wrap", suite="sharding"),
        {"name": "backward_prefetch", "values": ["BACKWARD_POST"], "is_size": False, "needs": ["auto_wrap"]},
        flag("sync_each_micro_batch"),
        {"name": "state_dict", "values": state_dicts, "is_size": False, "suite": "checkpoint", "needs": ["resume"]},
    ]
    gpu_options = [flag("sync_module_states"), flag("cpu_offload", suite="offload"), BUSY_GPU]
    has_gpu = torch.cuda.is_available()
    return {
        **SPEC,
        "options": options + gpu_options if has_gpu else options,
        "absent_options": [] if has_gpu else [option["name"] for option in gpu_options],
        "communication_dtypes": ["float32", "float16", "bfloat16"],
        # An unused parameter is part of a flat one that is used, so its gradient is zero.
        "unused_gradient_is_zero": True,
        "lacks": [
            *LACKS,
            # Only sync_module_states broadcasts the weights.
            ["ranks_start_apart", "!sync_module_states"],
            # The optimizer then sees only flat parameters, which it cannot put into groups.
            ["groups", "!use_orig_params"],
            # Every rank must take part in making the groups of a hybrid mesh.
            ["another_world", "sharding_strategy=HYBRID_SHARD"],
            # `workarounds` gives the reasons for these two.
            ["sync_each_micro_batch", "cpu_offload"],
            ["momentum|weight_decay|adaptive", "auto_wrap", "unused"],
        ],
    }


def apply_settings(spec: dict[str, Any], settings: dict[str, Any], notes: list[str]) -> dict[str, Any]:
    if settings.get("model"):
        spec["options"].append(in_every_case("own_module_is_root"))
    spec = with_layer_options(spec, settings)
    return pin_fsdp(spec, settings["config"], notes) if settings.get("config") else spec


def workarounds(device: str) -> list[str]:
    on_cpu = "cpu_offload and sync_module_states are not drawn, because FSDP needs a GPU for both"
    on_gpu = "with cpu_offload, gradients accumulate only under no_sync, as FSDP's manual requires"
    return [
        *WORKAROUNDS,
        on_cpu if device == "cpu" else on_gpu,
        "auto_wrap leaves layers that share a parameter to the root, because FSDP's support for them is limited",
        "with auto_wrap, unused layers are drawn only with plain SGD, because their gradient may be zero or absent",
        "at another world size, the ranks that take part are the default group while a sharded state dict is made",
        "gradients are compared only with summon_gradients; weights and the gradient norm always are",
    ]


@functools.cache
def hybrid_groups(device: str, replicate_on_every_rank: bool) -> tuple[Any, Any]:
    """The groups to shard and to replicate over. There are two replicas if each can have two ranks or more."""
    world = dist.get_world_size()
    replicas = 2 if world >= 4 and world % 2 == 0 else 1
    if replicate_on_every_rank:
        replicas = world
    mesh = init_device_mesh(device, (replicas, world // replicas), mesh_dim_names=("replicate", "shard"))
    return mesh.get_group("shard"), mesh.get_group("replicate")


def fsdp_settings(model: Model, plan: Plan, group: Any) -> dict[str, Any]:
    strategy = plan.options.get("sharding_strategy", "FULL_SHARD")
    if strategy == "HYBRID_SHARD":
        group = hybrid_groups(plan.device, plan.options.get("replicate_on_every_rank", False))
    settings = {
        "process_group": group,
        "device_id": torch.device("cpu") if plan.device == "cpu" else torch.cuda.current_device(),
        "sharding_strategy": fsdp.ShardingStrategy[strategy],
        "backward_prefetch": fsdp.BackwardPrefetch[plan.options.get("backward_prefetch", "BACKWARD_PRE")],
        "cpu_offload": fsdp.CPUOffload(plan.options.get("cpu_offload", False)),
        "use_orig_params": plan.options.get("use_orig_params", False),
        "sync_module_states": plan.options.get("sync_module_states", False),
    }
    if plan.options.get("auto_wrap"):
        wrapped_blocks = set(blocks(model))
        settings["auto_wrap_policy"] = CustomPolicy(lambda module: module in wrapped_blocks)
    if plan.keeps_masters or plan.communication_dtype is not None:
        settings["mixed_precision"] = fsdp.MixedPrecision(
            param_dtype=getattr(torch, plan.dtype) if plan.keeps_masters else None,
            reduce_dtype=getattr(torch, plan.communication_dtype or plan.dtype),
        )
    return settings


def holders_of_places(model: Model) -> list[tuple[nn.Module, str]]:
    """The module and the name of each of the model's places. FSDP reorders a layer's tied parameters."""
    holders = []
    for layer in model.layers:
        for key, _ in layer.named_parameters():
            path, _, name = key.rpartition(".")
            holders.append((layer.get_submodule(path), name))
    return holders


@contextlib.contextmanager
def as_default_group(group: Any) -> Iterator[None]:
    """`get_state_dict` knows only the default group, which in a job of another size would be this one."""
    everyone = dist.GroupMember.WORLD
    dist.GroupMember.WORLD = group
    try:
        yield
    finally:
        dist.GroupMember.WORLD = everyone


class Engine(TorchLoop):
    def __init__(self, model: Model, plan: Plan, group: Any) -> None:
        self.group = group
        apply_layer_options(model)
        holders = holders_of_places(model)
        model.places = lambda: [getattr(holder, name) for holder, name in holders]  # type: ignore[method-assign]
        if plan.keeps_masters:
            widen(model)
        wrapped = FSDP(model, **fsdp_settings(model, plan, group))
        super().__init__(model, plan, wrapped, functools.partial(ShardedGradScaler, process_group=group))

    def clip_gradients(self) -> Any:
        return self.wrapped.clip_grad_norm_(self.plan.clip)

    def gradients(self) -> list[torch.Tensor | None] | None:
        if not (self.plan.options.get("summon_gradients") and self.plan.options.get("use_orig_params")):
            return None
        with FSDP.summon_full_params(self.wrapped, writeback=False, with_grads=True):
            return super().gradients()

    def weights(self) -> list[torch.Tensor]:
        dtype = getattr(torch, self.plan.dtype)
        with FSDP.summon_full_params(self.wrapped, writeback=False):
            return [parameter.detach().to(dtype, copy=True) for parameter in self.model.places()]

    def save(self, folder: str) -> None:
        if "state_dict" in self.plan.options:
            checkpoint.save(self.sharded_state(), checkpoint_id=folder, process_group=self.group)
            return
        with FSDP.state_dict_type(self.wrapped, fsdp.StateDictType.FULL_STATE_DICT):
            model_state = self.wrapped.state_dict()
            optimizer_state = FSDP.optim_state_dict(self.wrapped, self.optimizer, group=self.group)
        if dist.get_rank() == 0:
            torch.save(self.with_loop_state(model_state, optimizer_state), f"{folder}/state.pt")

    def load(self, folder: str) -> None:
        if "state_dict" in self.plan.options:
            state = self.sharded_state()
            flattens = self.plan.options["state_dict"] != "sharded_unflattened"
            planner = checkpoint.DefaultLoadPlanner(flatten_sharded_tensors=flattens)
            checkpoint.load(state, checkpoint_id=folder, planner=planner, process_group=self.group)
            with as_default_group(self.group):
                set_state_dict(
                    self.wrapped, self.optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
                )
        else:
            state = torch.load(f"{folder}/state.pt", "cpu")
            with FSDP.state_dict_type(self.wrapped, fsdp.StateDictType.FULL_STATE_DICT):
                self.wrapped.load_state_dict(state["model"])
                own = FSDP.optim_state_dict_to_load(self.wrapped, self.optimizer, state["optimizer"], group=self.group)
            self.optimizer.load_state_dict(own)
        for name, part in self.loop_state.items():
            part.load_state_dict(state[name])

    def sharded_state(self) -> dict[str, Any]:
        with as_default_group(self.group):
            return self.with_loop_state(*get_state_dict(self.wrapped, self.optimizer))

    def with_loop_state(self, model_state: Any, optimizer_state: Any) -> dict[str, Any]:
        loop_state = {name: part.state_dict() for name, part in self.loop_state.items()}
        return {"model": model_state, "optimizer": optimizer_state, **loop_state}
