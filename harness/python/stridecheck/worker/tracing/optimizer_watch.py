"""Sees which gradients an engine gives its optimizer. They tell a wrong reduction from a wrong update."""

import math
from typing import Any

import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from .sources import line_of_caller


class OptimizerWatch:
    def __init__(self, takes_gradients: bool) -> None:
        self.takes_gradients = takes_gradients
        self.planned_rates: list[float] = []
        # Such an optimizer may be right to get other gradients than one device's, as a sum with a lower rate is.
        self.has_seen_unusual_optimizer = False
        self.places: list[nn.Parameter] = []
        self.in_order_of_groups: list[nn.Parameter] = []
        self.gradients: list[torch.Tensor | None] | None = None
        self.stepped_at = ""

    def follow(self, model: Any) -> None:
        """Call it before the engine takes the model. A clipped gradient is not the one that the driver knows."""
        plan = model.plan
        self.planned_rates = [rate * factor for rate in plan.learning_rates for factor in plan.rate_factors]
        if self.takes_gradients and plan.clip == 0:
            self.places = model.places()
            self.in_order_of_groups = [each for group in model.parameter_groups() for each in group["params"]]

    def watching(self) -> Any:
        return register_optimizer_step_pre_hook(self.note_step)

    def note_step(self, optimizer: Any, arguments: Any, keywords: Any) -> None:
        self.stepped_at = line_of_caller()
        trained = self.trained_by_parameter([each for group in optimizer.param_groups for each in group["params"]])
        if self.places and all(place in trained for place in self.places if place.requires_grad):
            gradients = [trained[place].grad if place in trained else None for place in self.places]
            self.gradients = [None if gradient is None else gradient.clone() for gradient in gradients]
            self.has_seen_unusual_optimizer |= not self.is_usual(optimizer)

    def is_usual(self, optimizer: Any) -> bool:
        """A class of the engine's own may reduce within its step, and a fused one unscales there."""
        is_of_pytorch = type(optimizer).__module__.startswith("torch.optim.")
        unscales = getattr(optimizer, "grad_scale", None) is not None
        return is_of_pytorch and not unscales and all(self.is_planned(group["lr"]) for group in optimizer.param_groups)

    def is_planned(self, rate: float) -> bool:
        return any(math.isclose(rate, planned, rel_tol=1e-6) for planned in self.planned_rates)

    def trained_by_parameter(self, trained: list[torch.Tensor]) -> dict[torch.Tensor, torch.Tensor]:
        """The optimizer may have the parameters themselves, or a master for each. Shards cannot be told apart."""
        if any(type(each) not in (torch.Tensor, nn.Parameter) or hasattr(each, "_fsdp_flattened") for each in trained):
            return {}
        if set(trained) <= set(self.places):
            return {each: each for each in trained}
        pairs = dict(zip(self.in_order_of_groups, trained, strict=False))
        are_masters = all(master.to(parameter).equal(parameter) for parameter, master in pairs.items())
        return dict(pairs.items()) if are_masters else {}

    def take_report(self) -> dict[str, Any]:
        gradients, self.gradients = self.gradients, None
        return {} if gradients is None else {"gradients": gradients}
