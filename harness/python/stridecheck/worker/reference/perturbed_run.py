"""A run that shows how far rounding can move the result.

It keeps masters and sums in float64, and follows the skips of the plain run. It nudges values up or down at random, as
the case's dtypes may round them. The size of a nudge is its amplitude.
"""

import abc
import functools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from ..own_model import Build
from ..plan import Plan
from .interception import attention_by_formula, float64_kept, with_rounded_terms
from .optimizer import rounding_of_bias_correction
from .precision import largest_magnitude, real_view, relative_rounding, smallest_subnormal
from .run import Run
from .signs import ValueStreamSigns
from .sums import ByWeight, StepSums
from .weight import Weight

ROUNDINGS_IN_AN_UPDATE = 4


class PerturbedRun(Run):
    def __init__(self, request: dict[str, Any], attached: memoryview, build_own_model: Build | None) -> None:
        super().__init__(request, attached, build_own_model)
        self.number: int = request["perturbation"]
        # What moves a whole tensor goes one way in one run, and the other way in the next.
        self.direction = 1 if self.number % 2 else -1
        self.skips: list[bool] = request["skips"]
        self.step_count = len(self.skips)
        for weight in self.weights:
            weight.master = weight.master.to(torch.float64)

    @abc.abstractmethod
    def nudged(self, value: torch.Tensor, amplitude: torch.Tensor) -> torch.Tensor:
        """Moves each element by its amplitude, in a random direction."""

    @abc.abstractmethod
    def nudge_gradients(self, sums: StepSums, additions: int) -> None:
        """Each of so many additions of a term may round in the narrowest dtype on the gradient's way."""

    def take_step(self, step: int) -> bool:
        sums = self.sum_gradients(step)
        skipped = self.skips[step]
        if not skipped:
            batches_by_data_index = self.plan.steps[step]
            self.nudge_gradients(sums, len(batches_by_data_index) * self.joined_shares + len(batches_by_data_index[0]))
        tensors = self.finish_step(sums, skipped)
        self.report(tensors | self.by_place("weight", self.visible_weights()), skipped)
        return True

    def update_weight(self, weight: Weight, gradient: torch.Tensor, rate: float) -> None:
        rounding = relative_rounding(weight.master_dtype)
        before = weight.master
        gradient_size = gradient.abs() + before.abs() * self.plan.weight_decay
        gradient = self.nudged(gradient, gradient_size * (rounding * ROUNDINGS_IN_AN_UPDATE))
        if self.plan.has_fused_adam and self.number > 0:
            rate *= 1 + self.direction * rounding_of_bias_correction(self.optimizer_steps + 1)
        after = weight.optimizer.updated(before, gradient, rate)
        amplitude = (before.abs() + (after - before).abs() * ROUNDINGS_IN_AN_UPDATE) * rounding
        weight.master = self.nudged(after, amplitude)

    def visible_weights(self) -> ByWeight:
        return {weight: weight.master for weight in self.weights}

    def rounded(self, value: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        return self.nudged(value, value.detach().abs() * relative_rounding(dtype))


class GeneratedPerturbedRun(PerturbedRun):
    """The model computes in float64 on the CPU, and each nudge is as large as rounding can be. Number 0 has none.

    The nudges have the same amplitude, order and signs as those of the C++ reference, so both give the same bounds.
    """

    def __init__(self, request: dict[str, Any], attached: memoryview, build_own_model: Build | None) -> None:
        super().__init__(request, attached, build_own_model)
        self.has_exact_gradients: bool = request["exact_gradients"]
        self.signs = ValueStreamSigns(self.number)
        self.rounds_within_layers = self.number > 0 and self.gradients_depend_on_weights
        self.running_layer_dtype = torch.float32
        if self.rounds_within_layers:
            self.follow_layers()
        self.widen_model()

    def read_plan(self, request: dict[str, Any]) -> Plan:
        return Plan.read(request["plan"] | {"device": "cpu"})

    def follow_layers(self) -> None:
        """Keeps `running_layer_dtype` up to date, since all tensors are in float64, and rounds each layer's output."""

        def note_dtype(dtype: torch.dtype, module: nn.Module, inputs: Any) -> None:
            self.running_layer_dtype = dtype

        for layer in self.model.layers:
            layer.register_forward_pre_hook(functools.partial(note_dtype, next(layer.parameters()).dtype.to_real()))
            layer.register_forward_hook(lambda module, inputs, output: self.rounded_both_ways(real_view(output)))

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
        with attention_by_formula(), float64_kept(), ExitStack() as rounding:
            if self.rounds_within_layers:
                rounding.enter_context(with_rounded_terms(self.rounded_both_ways))
            yield

    def before_batch(self, step: int, is_first_of_step: bool) -> None:
        loaded = set()
        for weight in self.places:
            # A tied place draws a nudge that it does not use, because the C++ reference does.
            value = self.rounded(weight.master, weight.dtype)
            if weight not in loaded:
                weight.load(value)
                loaded.add(weight)

    def nudge_gradients(self, sums: StepSums, additions: int) -> None:
        for weight in self.weights:
            if self.has_exact_gradients or weight not in sums.gradients:
                continue
            magnitudes = sums.magnitudes[weight]
            relative = max(map(relative_rounding, weight.gradient_dtypes))
            absolute = max(map(smallest_subnormal, weight.gradient_dtypes))
            if self.gradients_depend_on_weights:
                # An element that comes out of cancellation has an error that is set by the parameter's other elements.
                absolute = max(absolute, largest_magnitude(magnitudes) * relative_rounding(weight.dtype) / additions)
            amplitude = (magnitudes * (relative / 2) + absolute) * additions
            sums.gradients[weight] = self.nudged(sums.gradients[weight], amplitude)

    def update_weights(self, gradients: ByWeight, norm: torch.Tensor) -> None:
        """Without masters a norm is rounded to 16 bits, and clipping passes that error on to every parameter."""
        narrow_dtypes = {weight.master_dtype for weight in self.weights} & {torch.float16, torch.bfloat16}
        if narrow_dtypes and self.number > 0:
            norm = norm * (1 + self.direction * max(map(relative_rounding, narrow_dtypes)))
        super().update_weights(gradients, norm)

    def rounded_both_ways(self, exact: torch.Tensor, dtype: torch.dtype | None = None) -> torch.Tensor:
        """Stands for the rounding of an intermediate result, and of its gradient. The default is the layer's dtype."""
        dtype = dtype or self.running_layer_dtype
        result = self.rounded(exact, dtype)
        # The gradient's signs are drawn now, because the order of the backward pass is not the same in C++.
        factors = self.rounded(torch.ones_like(exact), dtype)
        if result.requires_grad:
            result.register_hook(lambda gradient: gradient * factors)  # type: ignore[no-untyped-call]
        return result

    def nudged(self, value: torch.Tensor, amplitude: torch.Tensor) -> torch.Tensor:
        return value + amplitude * self.signs.draw(value.shape) if self.number > 0 else value
