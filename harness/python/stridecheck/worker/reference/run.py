"""Training on every data index's batches in turn, on one device.

This loop is the counterpart of the C++ reference, and serves generated models and a user's own alike. It keeps to
these rules:

- A master is replaced and never changed in place, so a snapshot can hold it without a copy.
- Gradients are summed in float64, so their order does not matter to a case that is compared exactly.
- Snapshot 0 is the start. A snapshot is reported whole or not at all.
"""

import abc
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any

import torch

from ..model import make_model
from ..observation import Observation, is_small_and_on_gpu
from ..own_model import Build
from ..plan import Plan
from .buffers import BuffersByShare
from .facts import Use
from .interception import replaced
from .loss_scale import LossScale
from .own_reference import OwnReference
from .sums import ByWeight, StepSums
from .weight import Weight, read_weights, weights_by_place
from .weighting import weigh_batches

CLIP_EPSILON = 1e-6  # As in torch.nn.utils.clip_grad_norm_.


class Run(abc.ABC):
    """What the plain run and the perturbed runs share."""

    step_count: int

    def __init__(self, request: dict[str, Any], attached: memoryview, build_own_model: Build | None) -> None:
        self.plan = plan = self.read_plan(request)
        self.is_generated = bool(plan.layers)
        self.gradients_depend_on_weights: bool = request["gradients_depend_on_weights"]
        self.rate_factors: list[float] = request["rate_factors"]
        self.observation = Observation(notes={"steps": []})
        # It is how many ranks' data each batch has.
        self.joined_shares = 1
        self.buffers: BuffersByShare | None = None
        if self.is_generated:
            self.model: Any = make_model(plan, 0)
            self.make_parameters_contiguous()
        elif build_own_model is not None:
            self.set_up_own_model(build_own_model, request.get("is_joined", False), request.get("weighting", "fixed"))
        else:
            raise ValueError("the plan has no layers, and there is no --model to take their place")
        self.places = weights_by_place(self.model.places(), self.make_weight)
        self.weights = list(dict.fromkeys(self.places))
        # These are the engine's weights before each step but the first.
        self.starting_points = read_weights(self.places, attached, request.get("starting_points", 0))
        self.keeps_terms_of: list[Weight] = []
        self.uses: list[Use] = []
        self.scale = LossScale(plan)
        self.optimizer_steps = 0
        # A trace puts its own context here. It is given the step, the data index and the micro-batch.
        self.around_batch: Callable[[int, int, int], AbstractContextManager[object]] = lambda *_: nullcontext()

    def read_plan(self, request: dict[str, Any]) -> Plan:
        return Plan.read(request["plan"])

    def own_reference(self, build: Build) -> OwnReference:
        return OwnReference(self.plan, build, 0)

    def make_weight(self, place: int, parameter: torch.nn.Parameter) -> Weight:
        return Weight(self.plan, parameter, self.plan.groups[place])

    def set_up_own_model(self, build: Build, is_joined: bool, weighting: str) -> None:
        plan = self.plan
        self.model = self.own_reference(build)
        self.weighting = weighting
        weigh_batches(self.model, weighting)
        if is_joined:
            self.joined_shares = len(plan.steps[0])
            plan.steps = [[list(zip(*by_share, strict=True))] for by_share in plan.steps]
        self.buffers = BuffersByShare(self.model.layers[0], len(plan.steps[0]))
        self.observation.notes |= {"buffers": [], "digests": [], "parameters": self.model.parameter_notes}
        self.observation.notes["is_the_engines_module"] = self.model.is_the_engines_module

    def generated_arithmetic(self) -> AbstractContextManager[object]:
        """Makes a generated model compute as this run needs."""
        return nullcontext()

    @abc.abstractmethod
    def take_step(self, step: int) -> bool:
        """Trains one step and reports it, if it can. Returns whether the run goes on."""

    @abc.abstractmethod
    def before_batch(self, step: int, is_first_of_step: bool) -> None:
        """Gives the module the weights to compute with."""

    @abc.abstractmethod
    def update_weight(self, weight: Weight, gradient: torch.Tensor, rate: float) -> None:
        """Replaces the master, given a clipped gradient in float64."""

    @abc.abstractmethod
    def visible_weights(self) -> ByWeight:
        """The weights as a snapshot holds them."""

    def make_parameters_contiguous(self) -> None:
        """A case's strides are a test for the subject, and must not choose the reference's kernels."""
        for parameter in self.model.parameters():
            parameter.data = parameter.data.clone(memory_format=torch.contiguous_format)

    def train(self) -> Observation:
        self.report(self.by_place("weight", self.visible_weights()), skipped=False)
        self.run_steps()
        return self.observation

    def run_steps(self) -> None:
        with ExitStack() as settings:
            if self.plan.device == "cuda":
                # cuDNN is off, as in the ranks, because its convolutions are not exact on integers.
                settings.enter_context(replaced(torch.backends.cudnn, "enabled", False))
            if self.is_generated:
                # This turns TF32 off. A user's model keeps the user's choice, because the ranks do too.
                torch.set_float32_matmul_precision("highest")
                settings.enter_context(self.generated_arithmetic())
            for step in range(self.step_count):
                if not self.take_step(step):
                    break

    def starting_point(self, step: int, weight: Weight) -> torch.Tensor:
        """The value at which the step's gradient is taken."""
        return self.starting_points[step - 1][weight] if 0 < step <= len(self.starting_points) else weight.master

    def run_batch(self, batch: Any, scale: float) -> tuple[torch.Tensor, ByWeight]:
        """Returns the loss and the scaled gradients. Those of a joined batch stand for the sum over its ranks."""
        loss: torch.Tensor = self.model(batch)
        (loss * (scale * self.joined_shares / self.plan.accumulation)).backward()
        gradients = {weight: weight.take_gradient() for weight in self.weights}
        terms = {weight: gradient.to(torch.float64) for weight, gradient in gradients.items() if gradient is not None}
        return loss.detach().to(torch.float64).reshape(()), terms

    def sum_gradients(self, step: int) -> StepSums:
        sums = StepSums(len(self.plan.steps[step]), self.keeps_terms_of)
        digests = []
        for data_index, batches in enumerate(self.plan.steps[step]):
            for micro_batch, batch in enumerate(batches):
                self.before_batch(step, is_first_of_step=data_index == 0 and micro_batch == 0)
                with (
                    self.buffers.of_share(data_index) if self.buffers else nullcontext(),
                    self.around_batch(step, data_index, micro_batch),
                ):
                    loss, terms = self.run_batch(batch, self.scale.value)
                sums.add_batch(data_index, loss, terms)
                self.uses.append(tuple(weight in terms for weight in self.places))
            if not self.is_generated:
                digests.append(self.model.passes.take_digests())
        # Another module, or another shape of batch, may round its backward pass otherwise even where its outputs agree.
        if digests and self.model.is_the_engines_module and self.joined_shares == 1:
            self.observation.notes["digests"].append(digests)
        return sums

    def finish_step(self, sums: StepSums, skipped: bool) -> dict[str, torch.Tensor]:
        """Updates the weights and the scale. Returns the snapshot's tensors, apart from its weights."""
        tensors = {f"losses/{index}": torch.stack(losses) for index, losses in enumerate(sums.losses)}
        if not skipped:
            gradients = self.take_averaged_gradients(sums)
            norm = self.norm_of(gradients)
            self.update_weights(gradients, norm)
            tensors["norm"] = norm
            tensors.update(self.by_place("gradient", gradients))
            for number, terms in enumerate(sums.terms):
                tensors.update(self.by_place(f"term/{number}", terms))
        self.scale.advance(overflowed=skipped)
        return tensors

    def take_averaged_gradients(self, sums: StepSums) -> ByWeight:
        """The sums are given up as they are used, because a user's model may be large."""
        sums.magnitudes.clear()
        divisor = self.scale.value * len(sums.losses) * self.joined_shares
        gradients = {}
        for weight in self.weights:
            if weight in sums.gradients:
                gradients[weight] = sums.gradients.pop(weight) / divisor
            elif self.plan.unused_gradient_is_zero and weight.parameter.requires_grad:
                gradients[weight] = torch.zeros_like(weight.master, dtype=torch.float64)
        return gradients

    def norm_of(self, gradients: ByWeight) -> torch.Tensor:
        squares = torch.zeros((), dtype=torch.float64, device=self.plan.device)
        for gradient in gradients.values():
            squares = squares + gradient.square().sum()
        return squares.sqrt()

    def update_weights(self, gradients: ByWeight, norm: torch.Tensor) -> None:
        clipping = torch.ones_like(norm)
        if self.plan.clip > 0:
            clipping = (torch.full_like(norm, self.plan.clip) / (norm + CLIP_EPSILON)).clamp_max(1)
        rate_factor = self.rate_factors[self.optimizer_steps]
        for weight, gradient in gradients.items():
            self.update_weight(weight, self.clipped(weight, gradient, clipping), weight.learning_rate * rate_factor)
        self.optimizer_steps += 1

    def clipped(self, weight: Weight, gradient: torch.Tensor, clipping: torch.Tensor) -> torch.Tensor:
        """What the optimizer is given."""
        return gradient * clipping

    def by_place(self, quantity: str, values: ByWeight) -> dict[str, torch.Tensor]:
        """Large values move to the CPU, so that snapshots do not pile up on a GPU."""
        kept = {weight: value if is_small_and_on_gpu(value) else value.cpu() for weight, value in values.items()}
        return {f"{quantity}/{index}": kept[weight] for index, weight in enumerate(self.places) if weight in kept}

    def report(self, tensors: dict[str, torch.Tensor], skipped: bool) -> None:
        steps = self.observation.notes["steps"]
        snapshot = len(steps)
        if self.buffers:
            is_comparable = self.model.has_the_engines_buffers
            self.observation.notes["buffers"].append(self.buffers.names() if is_comparable else [])
            tensors = tensors | self.buffers.tensors(self.joined_shares, self.plan.resumes)
        self.observation.tensors.update({f"{snapshot}/{name}": tensor for name, tensor in tensors.items()})
        steps.append({"skipped": skipped, "loss_scale": self.scale.value, "optimizer_steps": self.optimizer_steps})
