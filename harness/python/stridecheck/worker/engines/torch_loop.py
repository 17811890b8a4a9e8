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
}

LACKS = [
    ["hysteresis"],
    ["no_master_weights", "loss_scaling"],  # GradScaler unscales only float32 gradients.
    # Averaging a running sum again and again rounds where one average would not.
    ["sync_each_micro_batch", "communication_dtype|no_master_weights"],
]


class TorchLoop:
    def __init__(self, model: Model, plan: Plan, wrapped: Any) -> None:
        self.plan = plan
        self.model = model
        self.wrapped = wrapped
        self.optimizer = model.optimizer()
        if plan.scaling is not None:
            window = plan.scaling["growth_window"]
            self.scaler = torch.amp.GradScaler(plan.device, plan.scaling["initial"], growth_interval=window)
            self.steps_taken: list[int] = []
            self.optimizer.register_step_post_hook(lambda *_: self.steps_taken.append(1))

    def without_sync(self) -> Any:
        raise NotImplementedError

    def whole(self, tensor: Any) -> Any:
        return tensor

    def backward(self, batch: Any) -> float:
        loss = self.wrapped(batch)
        ((self.scaler.scale(loss) if self.plan.scaling is not None else loss) / self.plan.accumulation).backward()
        return float(loss.item())

    def step(self, batches: list[Any]) -> dict[str, Any]:
        self.optimizer.zero_grad()
        with contextlib.nullcontext() if self.plan.options.get("sync_each_micro_batch") else self.without_sync():
            losses = [self.backward(batch) for batch in batches[:-1]]
        report: dict[str, Any] = {"losses": [*losses, self.backward(batches[-1])]}
        if self.plan.scaling is not None:
            self.scaler.unscale_(self.optimizer)
        report["gradients"] = [None if p.grad is None else self.whole(p.grad).clone() for p in self.model.places()]
        if self.plan.clip > 0:
            norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.plan.clip)
            report["gradient_norm"] = self.whole(norm).item()
        if self.plan.scaling is None:
            self.optimizer.step()
            return report
        self.steps_taken.clear()
        self.scaler.step(self.optimizer)
        self.scaler.update(None if self.plan.scaling["dynamic"] else self.plan.scaling["initial"])
        if self.scaler.get_scale() < self.plan.scaling["minimum"]:
            self.scaler.update(self.plan.scaling["minimum"])
        return {**report, "skipped": not self.steps_taken, "loss_scale": self.scaler.get_scale()}
