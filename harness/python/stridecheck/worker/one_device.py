"""Training in plain PyTorch on one device: for scripts, for a user's own model, and to check the C++ reference."""

from collections.abc import Callable, Iterator
from typing import Any

import torch

from .model import Model
from .plan import Plan

MakeModel = Callable[[Plan, int], Model]
Disturb = Callable[[str, Model, Model], None]


class LossScale:
    def __init__(
        self, initial: float, dynamic: bool, growth_window: int, hysteresis: int, minimum: float, late: bool
    ) -> None:
        self.value, self.dynamic, self.window, self.minimum = initial, dynamic, growth_window, minimum
        self.hysteresis = self.hysteresis_left = hysteresis
        self.good_steps = self.after_overflow = -1 if late else 0

    def update(self, overflowed: bool) -> None:
        self.good_steps = self.after_overflow if overflowed else self.good_steps + 1
        if overflowed and self.hysteresis_left > 1:
            self.hysteresis_left -= 1
        elif overflowed and self.dynamic:
            self.value = max(self.value / 2, self.minimum)
        elif self.good_steps == self.window and self.dynamic:
            self.value, self.good_steps, self.hysteresis_left = self.value * 2, 0, self.hysteresis


def widen(model: Model) -> Model:
    for parameter in model.parameters():
        parameter.data = parameter.data.to(torch.promote_types(parameter.dtype, torch.float32))
    return model


def on_one_device(plan: Plan, make_model: MakeModel, disturb: Disturb | None = None) -> Iterator[dict[str, Any]]:
    """Trains on every rank's batches in turn."""
    model = make_model(plan, 0)
    masters = widen(make_model(plan, 0)) if plan.keeps_masters else make_model(plan, 0)
    optimizer = masters.optimizer()
    if plan.scaling is not None:
        scale = LossScale(**plan.scaling, late=plan.scale_grows_late)
        optimizer_steps = 0
    yield {"weights": [weight.detach().clone() for weight in model.places()]}
    for ranks in plan.steps:
        report: dict[str, Any] = {"losses": [[] for _ in ranks]}
        for master in masters.parameters():
            master.grad = torch.zeros_like(master) if plan.unused_gradient_is_zero and master.requires_grad else None
        for losses, batches in zip(report["losses"], ranks, strict=True):
            for batch in batches:
                model.zero_grad()
                if not plan.layers and disturb:
                    disturb("forward", model, masters)
                loss = model(batch)
                losses.append(loss.item())
                ((loss * scale.value if plan.scaling is not None else loss) / plan.accumulation).backward()
                if not plan.layers and disturb:
                    disturb("backward", model, masters)
                for parameter, master in zip(model.parameters(), masters.parameters(), strict=True):
                    if parameter.grad is not None:
                        term = parameter.grad.to_dense().to(master.dtype) / len(ranks)
                        if plan.scaling is not None:
                            term /= scale.value
                        master.grad = term if master.grad is None else master.grad + term
        if plan.scaling is not None:
            skipped = any(not p.grad.isfinite().all() for p in masters.parameters() if p.grad is not None)
            if skipped:
                optimizer.zero_grad()
            scale.update(skipped)
            optimizer_steps += not skipped
            report.update(skipped=skipped, loss_scale=scale.value, optimizer_steps=optimizer_steps)
        if plan.clip > 0:
            torch.nn.utils.clip_grad_norm_(masters.parameters(), plan.clip)
        optimizer.step()
        if not plan.layers and disturb:
            disturb("step", model, masters)
        for parameter, master in zip(model.parameters(), masters.parameters(), strict=True):
            parameter.data.copy_(master.data)
        yield {**report, "weights": [weight.detach().clone() for weight in model.places()]}
