"""Sees which gradients an engine gives its optimizer. They tell a wrong reduction from a wrong update."""

from typing import Any

import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from .sources import line_of_caller


class OptimizerWatch:
    def __init__(self) -> None:
        self.places: list[nn.Parameter] = []
        self.in_order_of_groups: list[nn.Parameter] = []
        self.gradients: list[torch.Tensor | None] | None = None
        self.stepped_at = ""

    def follow(self, model: Any) -> None:
        """Call it before the engine takes the model. A clipped gradient is not the one that the driver knows."""
        if model.plan.clip == 0:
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
