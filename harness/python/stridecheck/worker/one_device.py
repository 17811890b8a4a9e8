"""Training in plain PyTorch on one device. Exported scripts compare with it, and it checks the driver's reference."""

from collections.abc import Iterator
from typing import Any

import torch

from .model import MakeModel, Model, widen
from .plan import Plan


class LossScale:
    def __init__(self, scaling: dict[str, Any], grows_late: bool) -> None:
        self.scaling = scaling
        self.value = scaling["initial"]
        self.hysteresis_left = scaling["hysteresis"]
        self.good_steps = self.after_overflow = -1 if grows_late else 0

    def update(self, overflowed: bool) -> None:
        self.good_steps = self.after_overflow if overflowed else self.good_steps + 1
        if overflowed and self.hysteresis_left > 1:
            self.hysteresis_left -= 1
        elif overflowed and self.scaling["dynamic"]:
            self.value = max(self.value / 2, self.scaling["minimum"])
        elif self.good_steps == self.scaling["growth_window"] and self.scaling["dynamic"]:
            self.value *= 2
            self.good_steps = 0
            self.hysteresis_left = self.scaling["hysteresis"]


def has_overflowed(masters: Model) -> bool:
    return any(not master.grad.isfinite().all() for master in masters.parameters() if master.grad is not None)


def accumulate(model: Model, masters: Model, batch: Any, scale: float, shares: int) -> float:
    """Adds one micro-batch's share to the gradients of the master weights, and returns its loss."""
    model.zero_grad()
    loss = model(batch)
    (loss * scale / model.plan.accumulation).backward()
    for parameter, master in zip(model.parameters(), masters.parameters(), strict=True):
        if parameter.grad is not None:
            term = parameter.grad.to_dense().to(master.dtype) / shares / scale
            master.grad = term if master.grad is None else master.grad + term
    return float(loss.item())


def on_one_device(plan: Plan, make_model: MakeModel) -> Iterator[dict[str, Any]]:
    """Trains on every rank's batches in turn. Yields a report at the start and after each step."""
    model = make_model(plan, 0)
    masters = widen(make_model(plan, 0)) if plan.keeps_masters else make_model(plan, 0)
    optimizer = masters.optimizer()
    scale = LossScale(plan.scaling, plan.scale_grows_late) if plan.scaling is not None else None
    updates = 0
    yield {"weights": [weight.detach().clone() for weight in model.places()]}
    for data in plan.steps:
        for master in masters.parameters():
            master.grad = torch.zeros_like(master) if plan.unused_gradient_is_zero and master.requires_grad else None
        factor = scale.value if scale else 1
        losses = [[accumulate(model, masters, batch, factor, len(data)) for batch in batches] for batches in data]
        report: dict[str, Any] = {"losses": losses}
        skipped = has_overflowed(masters) if plan.scaling is not None else False
        if not skipped:
            report["gradients"] = [None if each.grad is None else each.grad.clone() for each in masters.places()]
            squares = [
                each.grad.abs().double().square().sum() for each in masters.parameters() if each.grad is not None
            ]
            report["gradient_norm"] = float(sum(squares) ** 0.5)
            if plan.clip > 0:
                torch.nn.utils.clip_grad_norm_(masters.parameters(), plan.clip)
            for group, rate in zip(optimizer.param_groups, plan.learning_rates, strict=True):
                group["lr"] = rate * plan.rate_factors[updates]
            optimizer.step()
            updates += 1
        if scale:
            scale.update(skipped)
        report.update(skipped=skipped, loss_scale=scale.value if scale else 1, optimizer_steps=updates)
        for parameter, master in zip(model.parameters(), masters.parameters(), strict=True):
            parameter.data.copy_(master.data)
        yield {**report, "weights": [weight.detach().clone() for weight in model.places()]}
