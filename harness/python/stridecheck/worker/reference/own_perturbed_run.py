"""A perturbed run of a user's model.

The model computes in its own dtype, on its own device and with its own kernels, because its code may not run in float64
and its dropout masks must stay the same. So it rounds by itself, and only has to be made to round in other places:

- The loss gets a factor that is no power of two, which is taken out of the gradients again. That changes every rounding
  of the backward pass.
- The weights are nudged before each batch, which changes every rounding of the forward pass.
- Sums of gradients are nudged by as much as they usually round. The largest possible nudge would hide an error of 2%.

Each of the first two is left out where the engine's passes are known to have given the same bits.
"""

import math
import random
from typing import Any

import torch

from ..own_model import Build
from .perturbed_run import PerturbedRun
from .precision import relative_rounding, smallest_subnormal
from .signs import GeneratorSigns, signs_by_value
from .sums import ByWeight, StepSums
from .weight import Weight

# A sum's usual error is this share of the largest that one rounding can make, times the root of their number.
USUAL_SHARE = 1 / 4

# Adam makes a whole step of the sign of a gradient that is nearly zero. An engine may get the other sign where no
# sample does, so Adam's input is moved both ways, by so many roundings.
ROUNDINGS_BEFORE_ADAM = 16


class OwnPerturbedRun(PerturbedRun):
    def __init__(self, request: dict[str, Any], attached: memoryview, build_own_model: Build | None) -> None:
        super().__init__(request, attached, build_own_model)
        self.has_same_forward_passes = "forward" in request.get("same_passes", [])
        self.model.passes.is_on = False
        self.signs = GeneratorSigns(self.number)
        # A parameter's own gradient is in no digest, and is summed in float32. In 16 bits that order does not show.
        is_narrow = all(weight.compute_dtype != torch.float32 for weight in self.weights)
        keeps_backward_passes = is_narrow and self.has_same_forward_passes and "backward" in request["same_passes"]
        self.loss_factor = 1 if keeps_backward_passes else random.Random(self.number).uniform(0.5, 1)
        self.amplitudes_before_adam: ByWeight = {}

    def before_batch(self, step: int, is_first_of_step: bool) -> None:
        for weight in self.weights:
            start = self.starting_point(step, weight)
            if not self.has_same_forward_passes:
                weight.load(self.rounded(start.to(torch.float64), weight.compute_dtype))
            elif is_first_of_step:
                weight.load(start)

    def run_batch(self, batch: Any, scale: float) -> tuple[torch.Tensor, ByWeight]:
        loss, terms = super().run_batch(batch, scale * self.loss_factor)
        return loss, {weight: term / self.loss_factor for weight, term in terms.items()}

    def nudge_gradients(self, sums: StepSums, additions: int) -> None:
        shares = len(sums.losses) * self.joined_shares
        for weight, gradient in sums.gradients.items():
            magnitudes = sums.magnitudes[weight]
            # An element may have come out of cancellation, so its error also grows with the parameter's others.
            is_reached = magnitudes > 0
            usual_size = (magnitudes.square().sum() / is_reached.sum().clamp_min(1)).sqrt()
            sizes = magnitudes + usual_size * is_reached / 4
            roundoff = max(map(relative_rounding, weight.gradient_dtypes)) / 2
            rounding = sizes * (roundoff * USUAL_SHARE * math.sqrt(additions))
            # Underflow takes every element toward zero, the more so in an engine that divides before it adds.
            lost_in_underflow = max(map(smallest_subnormal, weight.gradient_dtypes)) * shares * additions / 4
            underflow = magnitudes.clamp_max(lost_in_underflow) * self.direction
            outward = torch.where(gradient < 0, -1, 1)
            sums.gradients[weight] = gradient + outward * (rounding * signs_by_value(gradient, self.number) + underflow)
            if self.plan.optimizer != "sgd":
                # Another forward pass may also reach an element that this one did not.
                sizes = magnitudes + (usual_size * is_reached if self.has_same_forward_passes else usual_size)
                roundoff = max(roundoff, relative_rounding(weight.compute_dtype) / 2)
                amplitude = sizes * (roundoff * ROUNDINGS_BEFORE_ADAM) + 4 * underflow.abs()
                self.amplitudes_before_adam[weight] = amplitude / (self.scale.value * shares)

    def rounding_of_norm(self) -> float:
        """An engine may take the norm in the gradients' dtype, and clipping then passes its error on to them all."""
        return max(relative_rounding(dtype) for weight in self.weights for dtype in weight.gradient_dtypes) / 2

    def norm_of(self, gradients: ByWeight) -> torch.Tensor:
        return super().norm_of(gradients) * (1 + self.direction * self.rounding_of_norm())

    def clipped(self, weight: Weight, gradient: torch.Tensor, clipping: torch.Tensor) -> torch.Tensor:
        if weight in self.amplitudes_before_adam:
            # The signs are the same in every step, so that the nudges add up in Adam's moments.
            signs = GeneratorSigns(self.number // 2).draw(gradient.shape, gradient.device) * self.direction
            gradient = gradient + self.amplitudes_before_adam.pop(weight) * signs
        return super().clipped(weight, gradient, clipping)

    def nudged(self, value: torch.Tensor, amplitude: torch.Tensor) -> torch.Tensor:
        return value + amplitude * self.signs.draw(value.shape, value.device)
