"""The run in the case's own precision, whose values a subject's are compared with."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ..observation import Observation
from ..own_model import Build
from .buffers import buffers_restored
from .facts import facts_of
from .interception import attention_by_formula, float64_kept, weighted_by_softmax
from .precision import largest_magnitudes
from .run import Run
from .sums import ByWeight, StepSums
from .weight import Weight

# A generated model's weights start within 1. Far beyond that a softmax is a step function, and no sample of roundings
# bounds the next step.
DIVERGENCE_LIMIT = 4

# A fused kernel's backward pass takes the exponential of a score's rounding error, which beyond this is near 1 or more.
SCORE_LIMIT = 2**20

# A sum that comes this close to its dtype's largest value may overflow in some order.
NEAR_OVERFLOW = 0.9


class PlainRun(Run):
    """It ends early where right runs may differ by more than rounding, so that the driver compares no further."""

    def __init__(self, request: dict[str, Any], attached: memoryview, build_own_model: Build | None) -> None:
        super().__init__(request, attached, build_own_model)
        self.step_count = len(self.plan.steps)
        # These are this step's scores of each attention for which an engine has a fused kernel.
        self.fused_scores: list[torch.Tensor] = []
        # A user's model may be large, so its terms are kept only when they are asked for.
        if self.is_generated:
            self.keeps_terms_of = self.weights
        elif "terms_of" in request:
            self.keeps_terms_of = [self.places[request["terms_of"]]]

    @contextmanager
    def generated_arithmetic(self) -> Iterator[None]:
        def note_and_mix(scores: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
            self.fused_scores.append(scores.detach())
            return weighted_by_softmax(scores, values)

        with attention_by_formula(note_and_mix), float64_kept():
            yield

    def train(self) -> Observation:
        observation = super().train()
        if not self.is_generated:
            observation.notes["facts"] = facts_of(self.model, self.uses, self.weighting)
        return observation

    def take_step(self, step: int) -> bool:
        self.fused_scores.clear()
        sums = self.sum_gradients(step)
        skipped = self.must_skip(step, sums)
        if skipped is None:
            return False
        tensors = self.finish_step(sums, skipped)
        weights = self.visible_weights()
        if not are_finite(weights.values()):
            return False
        self.report(tensors | self.by_place("weight", weights), skipped)
        return not self.has_diverged()

    def before_batch(self, step: int, is_first_of_step: bool) -> None:
        if is_first_of_step:
            for weight in self.weights:
                weight.load(self.starting_point(step, weight))

    def update_weight(self, weight: Weight, gradient: torch.Tensor, rate: float) -> None:
        weight.master = weight.optimizer.updated(weight.master, gradient.to(weight.master_dtype), rate)

    def visible_weights(self) -> ByWeight:
        return {weight: weight.master.to(weight.dtype) for weight in self.weights}

    def must_skip(self, step: int, sums: StepSums) -> bool | None:
        """Returns None if the answer depends on the order of a sum, or on how a pass rounds."""
        if any(size > SCORE_LIMIT for size in largest_magnitudes(self.fused_scores)):
            return None
        largest = dict(zip(sums.magnitudes, largest_magnitudes(sums.magnitudes.values()), strict=True))
        overflows = not all(map(math.isfinite, largest.values()))
        if overflows and self.plan.scaling is None:
            return None
        computes_in_float16 = any(weight.compute_dtype == torch.float16 for weight in self.weights)
        if computes_in_float16 and self.gradients_depend_on_weights:
            # A generated model's forward pass may overflow here and not in the ranks, whose fused kernels keep their
            # intermediate results in float32.
            if overflows and self.is_generated and not are_finite(loss for each in sums.losses for loss in each):
                return None
            # The answer is safe from rounding only if it survives a factor of two towards the other answer. The
            # gradient of a joined batch is a sum, of which each rank has only a part.
            margin = 2 * self.joined_shares
            other_scale = self.scale.value * (1 / margin if overflows else margin)
            if self.overflows_at(step, other_scale) != overflows:
                return None
        if overflows:
            return True
        for weight, magnitude in largest.items():
            if any(magnitude > torch.finfo(dtype).max * NEAR_OVERFLOW for dtype in weight.gradient_dtypes):
                return None
        return False

    def overflows_at(self, step: int, scale: float) -> bool:
        """Tries the step's batches at another scale, and leaves the model as it was."""
        with buffers_restored(self.model):
            batches = [batch for of_share in self.plan.steps[step] for batch in of_share]
            overflows = not all(are_finite(self.run_batch(batch, scale)[1].values()) for batch in batches)
        if not self.is_generated:
            self.model.passes.take_digests()
        return overflows

    def has_diverged(self) -> bool:
        if not (self.is_generated and self.gradients_depend_on_weights):
            return False
        return any(size > DIVERGENCE_LIMIT for size in largest_magnitudes(weight.master for weight in self.weights))


def are_finite(tensors: Iterable[torch.Tensor]) -> bool:
    return all(map(math.isfinite, largest_magnitudes(tensor for tensor in tensors if tensor.is_floating_point())))
