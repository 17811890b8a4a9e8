"""The training loop that PyTorch's own engines share in the suite `parallel`."""

import contextlib
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed import checkpoint, fsdp
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict, set_state_dict

from ..meshes import whole
from ..parallel.model import Stack
from ..parallel.steps import StepInput, TokenBatch
from ..plan import TransformerPlan
from .torch_loop import CYCLES_OF_A_BUSY_GPU, WORKAROUNDS, flag, step_with_scaler

# What needs no help from an engine that runs whole parts with this loop.
LOOP_FEATURES = [
    *("block_variants", "experts", "shared_expert", "balance_loss", "several_outputs", "tied", "frozen", "padding"),
    *("ignored_labels", "short_micro_batch", "bfloat16", "adam", "momentum", "clip", "forward_only", "other_mesh"),
]
LOOP_WORKAROUNDS = [
    *WORKAROUNDS,
    "each mesh has its own group in the optimizer and in clipping, since no foreach operator takes two meshes",
    "without FSDP2, 16 bits mean autocast",
]


def gpu_options() -> list[dict[str, Any]]:
    """The option `busy_gpu` is that of `TorchLoop`."""
    return [flag("busy_gpu", needs=["cpu_offload"])] if torch.cuda.is_available() else []


def fsdp_settings(plan: TransformerPlan) -> dict[str, Any]:
    """The arguments of fully_shard, but for its mesh."""
    reduce_dtype = torch.float32 if plan.options.get("reduce_in_float32") else None
    policy = fsdp.MixedPrecisionPolicy(getattr(torch, plan.dtype), reduce_dtype)
    settings: dict[str, Any] = {} if plan.dtype == "float32" else {"mp_policy": policy}
    if "reshard_after_forward" in plan.options:
        settings["reshard_after_forward"] = plan.options["reshard_after_forward"]
    if plan.options.get("cpu_offload"):
        settings["offload_policy"] = fsdp.CPUOffloadPolicy(pin_memory=plan.device == "cuda")
    return settings


def data_mesh(mesh: Any, axes: tuple[str, ...]) -> Any:
    """FSDP2's mesh, which shards along these axes as one, and keeps copies along `dp_replicate`."""
    long_axes = tuple(axis for axis in axes if mesh[axis].size() > 1) or ("dp",)
    shards = mesh[long_axes]._flatten() if len(long_axes) > 1 else mesh[long_axes]
    with_copies = ("dp_replicate", *shards.mesh_dim_names)
    return mesh[with_copies] if mesh["dp_replicate"].size() > 1 else shards


class MeshLoop:
    """`held` has the parts that this rank holds, after the engine has split or wrapped them."""

    def __init__(self, held: Stack, plan: TransformerPlan, mesh: Any) -> None:
        self.held = held
        self.plan = plan
        self.mesh = mesh
        groups: dict[Any, list[Any]] = {}
        for parameter in held.parameters():
            groups.setdefault(getattr(parameter, "device_mesh", None), []).append(parameter)
        self.optimizer = held.optimizer([{"params": group} for group in groups.values()])
        self.scaler = torch.amp.GradScaler(plan.device, enabled=False)
        if plan.scaling is not None:
            window = plan.scaling["growth_window"]
            self.scaler = torch.amp.GradScaler(plan.device, plan.scaling["initial"], growth_interval=window)

    def precision(self) -> Any:
        """FSDP2 casts the weights itself."""
        is_sharded = any(isinstance(module, fsdp.FSDPModule) for module in self.held.modules())
        if is_sharded or self.plan.dtype == "float32":
            return contextlib.nullcontext()
        return torch.autocast(self.plan.device, getattr(torch, self.plan.dtype))

    def run_micro_batch(self, batch: TokenBatch, is_last: bool) -> float:
        with self.precision():
            loss = self.held.loss(self.held(*batch.inputs), batch.labels)
        self.go_backward(loss * batch.weight)
        return float(whole(loss.detach()))

    def go_backward(self, loss: Tensor) -> None:
        if torch.is_grad_enabled():
            self.scaler.scale(loss).backward()

    def run_micro_batches(self, batches: list[TokenBatch]) -> dict[str, Any]:
        """It leaves the gradients summed and averaged, and returns the first keys of the report."""
        return {"losses": [self.run_micro_batch(batch, batch is batches[-1]) for batch in batches]}

    def step(self, step: StepInput) -> dict[str, Any]:
        self.optimizer.zero_grad()
        self.held.train(not step.forward_only)
        with torch.set_grad_enabled(not step.forward_only), step.overflowing(self.held):
            report = self.run_micro_batches(step.micro_batches)
        if step.forward_only:
            return report
        if self.plan.options.get("busy_gpu"):
            torch.cuda._sleep(CYCLES_OF_A_BUSY_GPU)  # type: ignore[no-untyped-call]
        self.scaler.unscale_(self.optimizer)
        trained = {name: weight for name, weight in self.held.named_weights().items() if weight.requires_grad}
        report["gradients"] = {
            name: None if each.grad is None else whole(each.grad).clone() for name, each in trained.items()
        }
        if self.plan.clip > 0:
            report["gradient_norm"] = self.clip_gradients()
        if self.plan.scaling is not None:
            return report | step_with_scaler(self.scaler, self.optimizer, self.plan.scaling)
        self.optimizer.step()
        return report

    def squared_norm(self, parameters: list[Any]) -> Tensor:
        """Of the gradients of one of the optimizer's groups, over all ranks that hold a part of the group."""
        gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
        norm: Tensor = whole(torch.nn.utils.get_total_norm(gradients))
        return norm.to(self.plan.device, torch.float32).square()

    def clip_gradients(self) -> Tensor:
        groups = [group["params"] for group in self.optimizer.param_groups]
        squares = torch.stack([self.squared_norm(group) for group in groups]).sum()
        dist.all_reduce(squares, group=self.mesh["pp"].get_group())
        for group in groups:
            torch.nn.utils.clip_grads_with_norm_(group, self.plan.clip, squares.sqrt())
        return squares.sqrt()

    def weights(self) -> dict[str, Tensor]:
        """A forward pass by itself leaves FSDP2's root gathered, and its manual has the user shard it again."""
        for module in self.held.modules():
            if isinstance(module, fsdp.FSDPModule):
                module.reshard()
        return {name: whole(weight) for name, weight in self.held.named_weights().items()}

    def state(self) -> dict[str, Any]:
        """The optimizer's is flat, as its manual has it where ranks hold different parameters."""
        options = StateDictOptions(flatten_optimizer_state_dict=True)
        model_state, optimizer_state = get_state_dict(self.held, self.optimizer, options=options)
        return {"model": model_state, "optimizer": optimizer_state, "scaler": self.scaler.state_dict()}

    def save(self, folder: str) -> None:
        checkpoint.save(self.state(), checkpoint_id=folder)

    def load(self, folder: str) -> None:
        state = self.state()
        checkpoint.load(state, checkpoint_id=folder)
        set_state_dict(
            self.held,
            self.optimizer,
            model_state_dict=state["model"],
            optim_state_dict=state["optimizer"],
            options=StateDictOptions(flatten_optimizer_state_dict=True),
        )
        self.scaler.load_state_dict(state["scaler"])
