"""A run that shows how far rounding can move the result.

It keeps masters and sums in float64, and follows the skips of the plain run. Unless it is number 0, it nudges each
value up or down at random by as much as the case's dtypes may round it. That amount is the nudge's amplitude.

A generated model computes in float64 on the CPU. Its nudges have the same amplitude, order and signs as those of the
C++ reference, so both give a case the same bounds. A user's model computes in its own dtype and on its own device, with
its own kernels, because its code may not run in float64 and its dropout masks must stay the same.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from ..plan import Plan
from .interception import attention_by_formula, float64_kept, softmax_with_rounded_terms
from .precision import largest_magnitude, relative_rounding, smallest_subnormal
from .run import Run
from .signs import GeneratorSigns, ValueStreamSigns
from .sums import ByWeight, StepSums
from .weight import Weight

ROUNDINGS_IN_AN_UPDATE = 4


class PerturbedRun(Run):
    def __init__(self, request: dict[str, Any], build_own_model: Callable[[], Any] | None) -> None:
        plan = Plan.read(request["plan"])
        if plan.layers:
            plan.device = "cpu"
        super().__init__(request, plan, build_own_model)
        self.number: int = request["perturbation"]
        self.skips: list[bool] = request["skips"]
        self.has_exact_gradients: bool = request["exact_gradients"]
        self.step_count = len(self.skips)
        self.signs = ValueStreamSigns(self.number) if self.is_generated else GeneratorSigns(self.number)
        self.running_layer_dtype = torch.float32
        for weight in self.weights:
            weight.master = weight.master.to(torch.float64)
        if self.is_generated:
            self.follow_layer_dtypes()
            self.widen_model()

    def follow_layer_dtypes(self) -> None:
        """Keeps `running_layer_dtype` up to date, because an intercepted softmax sees only float64 tensors."""

        def note_dtype(dtype: torch.dtype, module: nn.Module, inputs: Any) -> None:
            self.running_layer_dtype = dtype

        for module in self.model.modules():
            first = next(module.parameters(), None)
            if first is not None:
                module.register_forward_pre_hook(functools.partial(note_dtype, first.dtype.to_real()))

    def widen_model(self) -> None:
        for tensor in (*self.model.parameters(), *self.model.buffers()):
            tensor.data = tensor.data.to(torch.promote_types(tensor.dtype, torch.float64))
        for batches_by_data_index in self.plan.steps:
            for batches in batches_by_data_index:
                for call in (call for batch in batches for call in batch):
                    if call.dtype != "int64":
                        call.dtype = "float64"

    @contextmanager
    def generated_arithmetic(self) -> Iterator[None]:
        with attention_by_formula(), float64_kept(), softmax_with_rounded_terms(self.rounded_both_ways):
            yield

    def take_step(self, step: int) -> bool:
        sums = self.sum_gradients(step)
        skipped = self.skips[step]
        if not skipped and not self.has_exact_gradients:
            self.nudge_gradients(step, sums)
        tensors = self.finish_step(sums, skipped)
        self.report(tensors | self.by_place("weight", self.visible_weights()), skipped)
        return True

    def before_batch(self, is_first_of_step: bool) -> None:
        loaded = set()
        for weight in self.places:
            # A tied place draws a nudge that it does not use, because the C++ reference does.
            value = self.rounded(weight.master, weight.dtype)
            if weight not in loaded:
                weight.load(value)
                loaded.add(weight)

    def nudge_gradients(self, step: int, sums: StepSums) -> None:
        """Each addition of a term may round in the narrowest dtype on the gradient's way."""
        batches_by_data_index = self.plan.steps[step]
        additions = len(batches_by_data_index) + len(batches_by_data_index[0])
        cancellation = self.cancellation_error(sums) / additions
        for weight in self.weights:
            if weight not in sums.gradients:
                continue
            relative = max(map(relative_rounding, weight.gradient_dtypes))
            absolute = max(cancellation, *map(smallest_subnormal, weight.gradient_dtypes))
            amplitude = (sums.magnitudes[weight] * (relative / 2) + absolute) * additions
            sums.gradients[weight] = self.nudged(sums.gradients[weight], amplitude)

    def cancellation_error(self, sums: StepSums) -> float:
        """A gradient that comes out of cancellation has an error that is set by the size of the other gradients."""
        error = 0.0
        if self.gradients_depend_on_weights:
            for weight, magnitudes in sums.magnitudes.items():
                error = max(error, largest_magnitude(magnitudes) * relative_rounding(weight.dtype))
        return error

    def update_weight(self, weight: Weight, gradient: torch.Tensor, rate: float) -> None:
        rounding = relative_rounding(weight.master_dtype)
        before = weight.master
        gradient_size = gradient.abs() + before.abs() * self.plan.weight_decay
        gradient = self.nudged(gradient, gradient_size * (rounding * ROUNDINGS_IN_AN_UPDATE))
        after = weight.optimizer.updated(before, gradient, rate)
        amplitude = (before.abs() + (after - before).abs() * ROUNDINGS_IN_AN_UPDATE) * rounding
        weight.master = self.nudged(after, amplitude)

    def visible_weights(self) -> ByWeight:
        return {weight: weight.master for weight in self.weights}

    def rounded_both_ways(self, exact: torch.Tensor) -> torch.Tensor:
        """Stands for the rounding of an intermediate result in the running layer, and of its gradient."""
        rounded = functools.partial(self.rounded, dtype=self.running_layer_dtype)
        result = rounded(exact).clone()
        if result.requires_grad:
            result.register_hook(rounded)
        return result

    def rounded(self, value: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        return self.nudged(value, value.detach().abs() * relative_rounding(dtype))

    def nudged(self, value: torch.Tensor, amplitude: torch.Tensor) -> torch.Tensor:
        if self.number == 0:
            return value
        return value + amplitude * self.signs.draw(value.shape).to(value.device)
