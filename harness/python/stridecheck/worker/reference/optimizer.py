"""The optimizers, written from their formulas in PyTorch's manual, so that they share no code with a subject's."""

import torch

from ..plan import Plan

BETA1 = 0.9
BETA2 = 0.999


def rounding_of_bias_correction(step: int) -> float:
    """The share by which an update may be off if 1 - BETA2**step is taken in float32. The update has its root."""
    spacing_below_one = torch.finfo(torch.float32).eps / 2
    return spacing_below_one / (1 - BETA2**step) / 2


class PlainOptimizer:
    """One object serves one parameter. It changes no tensor in place, so snapshots can share its results."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.steps = 0
        self.first_moment: torch.Tensor | float = 0.0
        self.second_moment: torch.Tensor | float = 0.0

    def updated(self, weight: torch.Tensor, gradient: torch.Tensor, rate: float) -> torch.Tensor:
        plan = self.plan
        self.steps += 1
        if plan.weight_decay > 0 and plan.optimizer == "adamw":
            weight = weight * (1 - rate * plan.weight_decay)
        elif plan.weight_decay > 0:
            gradient = gradient + weight * plan.weight_decay
        direction = self.sgd_direction(gradient) if plan.optimizer == "sgd" else self.adam_direction(gradient)
        return weight - direction * rate

    def sgd_direction(self, gradient: torch.Tensor) -> torch.Tensor:
        if self.plan.momentum == 0:
            return gradient
        velocity = gradient + self.first_moment * self.plan.momentum
        self.first_moment = velocity
        return velocity

    def adam_direction(self, gradient: torch.Tensor) -> torch.Tensor:
        first = gradient * (1 - BETA1) + self.first_moment * BETA1
        second = gradient * gradient * (1 - BETA2) + self.second_moment * BETA2
        self.first_moment = first
        self.second_moment = second
        unbiased_first = first / (1 - BETA1**self.steps)
        unbiased_second = second / (1 - BETA2**self.steps)
        return unbiased_first / (unbiased_second.sqrt() + self.plan.epsilon)
