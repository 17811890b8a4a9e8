"""The training loop that PyTorch's own engines share, with GradScaler."""

import contextlib
from typing import Any

import torch

from ..model import Model
from ..plan import Plan

SPEC = {
    "compute_dtypes": ["float16", "bfloat16"],
    "optimizers": ["sgd", "adam", "adamw"],
    "momentum_and_decay": True,
    "without_master_weights": True,
    "clips": True,
    "scales_loss": True,
    "resumes_at_another_world": True,
    "dimensions": ["rate_schedule"],
}

LACKS = [
    ["hysteresis"],
    # GradScaler unscales only float32 gradients.
    ["no_master_weights", "loss_scaling"],
    # Averaging a running sum again and again rounds where one average would not.
    ["sync_each_micro_batch", "communication_dtype|no_master_weights"],
]


WORKAROUNDS = [
    "GradScaler has no static or smallest scale, so after each update the loop puts such a scale back, as its users do",
]


def in_every_case(name: str) -> dict[str, Any]:
    """The row of an option that each drawn case has. Only a case from before the option was added is without it."""
    return flag(name, always=True)


def flag(name: str, **members: Any) -> dict[str, Any]:
    """The row of an option that is either true or left out."""
    return {"name": name, "values": [True], "is_size": False, **members}


# A real step's kernels run long after they were launched, and a tiny model's do not. That matters only where the host
# takes part in the update.
BUSY_GPU = flag("busy_gpu", suite="offload", needs=["cpu_offload"])
CYCLES_OF_A_BUSY_GPU = 20_000_000


class TorchLoop:
    """`wrapped` is the model as the engine has wrapped it. A subclass overrides what its engine does otherwise."""

    def __init__(self, model: Model, plan: Plan, wrapped: Any, make_scaler: Any = torch.amp.GradScaler) -> None:
        self.plan = plan
        self.model = model
        self.wrapped = wrapped
        self.optimizer = self.make_optimizer()
        # A checkpoint holds the state dict of each of these, beside the model's and the optimizer's.
        self.loop_state: dict[str, Any] = {}
        if plan.scaling is not None:
            self.scaler = make_scaler(
                plan.device, plan.scaling["initial"], growth_interval=plan.scaling["growth_window"]
            )
            self.loop_state["scaler"] = self.scaler
        if plan.has_rate_schedule:
            self.loop_state["schedule"] = make_rate_schedule(self.optimizer, plan)

    def make_optimizer(self) -> Any:
        return self.model.optimizer()

    def without_sync(self) -> Any:
        return self.wrapped.no_sync()

    def trained(self) -> list[torch.nn.Parameter]:
        """For each of the model's places, what the optimizer updates."""
        return self.model.places()

    def after_backward(self) -> None:
        """It is called once the step's gradients are summed and averaged."""

    def gradients(self) -> list[torch.Tensor | None] | None:
        """The whole gradient of each of the model's places, or None if the engine cannot give them."""
        return [None if parameter.grad is None else parameter.grad.clone() for parameter in self.trained()]

    def clip_gradients(self) -> Any:
        return torch.nn.utils.clip_grad_norm_(list(dict.fromkeys(self.trained())), self.plan.clip)

    def backward(self, batch: Any) -> float:
        loss = self.wrapped(batch)
        scaled = loss if self.plan.scaling is None else self.scaler.scale(loss)
        (scaled / self.plan.accumulation).backward()
        return float(loss.item())

    def step(self, batches: list[Any]) -> dict[str, Any]:
        self.optimizer.zero_grad()
        with contextlib.nullcontext() if self.plan.options.get("sync_each_micro_batch") else self.without_sync():
            losses = [self.backward(batch) for batch in batches[:-1]]
        report: dict[str, Any] = {"losses": [*losses, self.backward(batches[-1])]}
        self.after_backward()
        if self.plan.options.get("busy_gpu"):
            torch.cuda._sleep(CYCLES_OF_A_BUSY_GPU)  # type: ignore[no-untyped-call]
        if self.plan.scaling is not None:
            self.scaler.unscale_(self.optimizer)
        if (gradients := self.gradients()) is not None:
            report["gradients"] = gradients
        if self.plan.clip > 0:
            report["gradient_norm"] = self.clip_gradients().item()
        if self.plan.scaling is None:
            self.optimizer.step()
        else:
            report.update(step_with_scaler(self.scaler, self.optimizer, self.plan.scaling))
        if "schedule" in self.loop_state and not report.get("skipped"):
            self.loop_state["schedule"].step()
        return report


def step_with_scaler(scaler: Any, optimizer: Any, scaling: dict[str, Any]) -> dict[str, Any]:
    """GradScaler does not say whether it skipped, so a hook on the optimizer counts the updates."""
    updates: list[bool] = []
    with optimizer.register_step_post_hook(lambda *_: updates.append(True)):
        scaler.step(optimizer)
    scaler.update(None if scaling["dynamic"] else scaling["initial"])
    if scaler.get_scale() < scaling["minimum"]:
        scaler.update(scaling["minimum"])
    return {"skipped": not updates, "loss_scale": scaler.get_scale()}


def make_rate_schedule(optimizer: Any, plan: Plan) -> Any:
    return torch.optim.lr_scheduler.LambdaLR(optimizer, lambda updates: plan.rate_factors[updates])


def set_up_scaler(scaler: Any, plan: Plan) -> None:
    """It is for a GradScaler that a framework has made with PyTorch's defaults. Loading a state is the public way."""
    if plan.scaling is not None:
        settings = {"scale": plan.scaling["initial"], "growth_interval": plan.scaling["growth_window"]}
        scaler.load_state_dict(scaler.state_dict() | settings)
