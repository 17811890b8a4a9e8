"""A parameter as a training run holds it."""

from collections.abc import Callable

import torch
from torch import nn

from ..plan import Plan
from .optimizer import PlainOptimizer
from .precision import real_view


class Weight:
    """A module's parameter, with the master copy that the optimizer updates.

    All its tensors are real views. Its dtypes are those of the case, even in a run that computes in float64.
    """

    def __init__(self, plan: Plan, parameter: nn.Parameter, group: int) -> None:
        start = self.values_of(parameter.detach())
        self.parameter = parameter
        self.dtype = start.dtype
        self.compute_dtype: torch.dtype = getattr(torch, plan.autocast_dtype) if plan.autocast_dtype else self.dtype
        has_wide_master = plan.master_weights and self.dtype in (torch.float16, torch.bfloat16)
        self.master_dtype = torch.float32 if has_wide_master else self.dtype
        names = (plan.accumulation_dtype, plan.communication_dtype)
        self.gradient_dtypes: list[torch.dtype] = [self.dtype, *(getattr(torch, name) for name in names if name)]
        self.master = start.to(self.master_dtype, copy=True, memory_format=torch.contiguous_format)
        self.learning_rate = plan.learning_rates[group]
        self.optimizer = PlainOptimizer(plan)

    def values_of(self, tensor: torch.Tensor) -> torch.Tensor:
        """What the run follows of a tensor in the parameter's shape."""
        return real_view(tensor)

    def load(self, value: torch.Tensor) -> None:
        """Gives the module this value to compute with."""
        real_view(self.parameter.data).copy_(value)

    def take_gradient(self) -> torch.Tensor | None:
        """Removes what the backward pass left, and returns it as a dense tensor."""
        gradient = self.parameter.grad
        self.parameter.grad = None
        return None if gradient is None else self.values_of(gradient.to_dense())


def read_weights(places: list[Weight], attached: memoryview, count: int) -> list[dict[Weight, torch.Tensor]]:
    """The bytes hold every place's value in its own dtype, so many times over."""
    all_values: list[dict[Weight, torch.Tensor]] = [{} for _ in range(count)]
    for values in all_values:
        for weight in places:
            size = weight.master.numel() * weight.dtype.itemsize
            flat = torch.frombuffer(bytearray(attached[:size]), dtype=weight.dtype) if size else torch.empty(0)
            values[weight] = flat.view(weight.master.shape).to(weight.master.device, non_blocking=True)
            attached = attached[size:]
    return all_values


def weights_by_place(
    parameters: list[nn.Parameter], make_weight: Callable[[int, nn.Parameter], Weight]
) -> list[Weight]:
    """Tied places hold the same object."""
    weights: dict[nn.Parameter, Weight] = {}
    for place, parameter in enumerate(parameters):
        if parameter not in weights:
            weights[parameter] = make_weight(place, parameter)
    return [weights[parameter] for parameter in parameters]
