"""The reference's runs of a large model.

Invariants:
- The passes run on the whole model, with the weights that the engine had before the step. All else is done for each
  element by itself, so it is done for the excerpts alone. Only the norm needs every element, and the scan has noted it.
- The model is built once for a case, and a pass that would give the same bits again is not run again.
"""

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from ..digests import PassRecorder
from ..large.on_ranks import release_memory
from ..large.tensor_files import CHUNK_ELEMENTS, TensorFile, TensorFolder, flat_numbers
from ..observation import Observation
from ..own_model import Build
from ..plan import Plan
from .buffers import Held, copy_of, give_to, held_by
from .own_perturbed_run import OwnPerturbedRun
from .own_reference import OwnReference
from .plain_run import PlainRun
from .precision import real_view, relative_rounding
from .run import Run
from .signs import GeneratorSigns
from .sums import ByWeight
from .weight import Weight

NOTES_OF_SCAN = "scan.pt"
MOST_THREADS = 16


@dataclasses.dataclass
class ScanNotes:
    # By place.
    indices: list[torch.Tensor] = dataclasses.field(default_factory=list)
    # By step and place, the weights that the step starts from.
    starting_files: list[list[TensorFile]] = dataclasses.field(default_factory=list)
    # By step, the gradient's norm, and the share by which it may be off if it is summed in float32.
    norms: list[float] = dataclasses.field(default_factory=list)
    norm_errors: list[float] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class KeptModel:
    model: OwnReference
    loss_factors: dict[int, float]
    buffers: Held
    # By step, batch and scale: the loss, each place's gradient, and the buffers afterwards.
    passes: dict[Any, tuple[torch.Tensor, list[torch.Tensor | None], Held]] = dataclasses.field(default_factory=dict)


# It has the model of the latest case, by that case's folder.
KEPT: dict[str, KeptModel] = {}


def forget_model() -> None:
    KEPT.clear()
    release_memory()


@contextlib.contextmanager
def on_every_core() -> Iterator[None]:
    """The ranks rest meanwhile."""
    threads = torch.get_num_threads()
    torch.set_num_threads(min(len(os.sched_getaffinity(0)), MOST_THREADS))
    try:
        yield
    finally:
        torch.set_num_threads(threads)


class ExcerptWeight(Weight):
    def __init__(self, plan: Plan, parameter: nn.Parameter, group: int, indices: torch.Tensor) -> None:
        self.indices = indices.to(parameter.device)
        super().__init__(plan, parameter, group)

    def values_of(self, tensor: torch.Tensor) -> torch.Tensor:
        return flat_numbers(tensor)[self.indices]

    def load(self, value: torch.Tensor) -> None:
        """The value is that of the whole parameter, and flat."""
        whole = real_view(self.parameter.data)
        whole.copy_(value.view(whole.shape))


class ExcerptRun(Run):
    """What the scan and the runs after it share."""

    notes: ScanNotes

    def __init__(self, request: dict[str, Any], attached: memoryview, build_own_model: Build | None) -> None:
        self.folder = TensorFolder(request["folder"])
        self.notes = self.read_notes()
        self.step = 0
        self.loaded_step: int | None = None
        super().__init__(request, attached, build_own_model)

    def read_notes(self) -> ScanNotes:
        return ScanNotes(**torch.load(self.folder.path / NOTES_OF_SCAN))

    def own_reference(self, build: Build) -> OwnReference:
        key = str(self.folder.path)
        if key not in KEPT:
            forget_model()
            model = super().own_reference(build)
            KEPT[key] = KeptModel(model, dict(model.loss_factors), copy_of(held_by(model)))
        self.kept = KEPT[key]
        model = self.kept.model
        self.plan.groups = model.plan.groups
        model.plan = self.plan
        model.loss_factors = dict(self.kept.loss_factors)
        model.passes = PassRecorder()
        give_to(model, copy_of(self.kept.buffers))
        return model

    def make_weight(self, place: int, parameter: nn.Parameter) -> Weight:
        indices = self.notes.indices[place]
        weight = ExcerptWeight(self.plan, parameter, self.plan.groups[place], indices)
        # The kept model may hold a later step's weights.
        weight.master.copy_(self.folder.mapped(self.notes.starting_files[0][place])[indices])
        return weight

    def before_batch(self, step: int, is_first_of_step: bool) -> None:
        self.step = step

    def load_weights(self) -> None:
        for weight, file in zip(self.places, self.notes.starting_files[self.step], strict=True):
            weight.load(self.folder.mapped(file))

    def run_batch(self, batch: Any, scale: float) -> tuple[torch.Tensor, ByWeight]:
        if self.loaded_step != self.step:
            self.load_weights()
            self.loaded_step = self.step
        return super().run_batch(batch, scale)

    def kept_pass(self, batch: Any, scale: float) -> tuple[torch.Tensor, ByWeight] | None:
        if (self.step, batch, scale) not in self.kept.passes:
            return None
        loss, terms, buffers = self.kept.passes[self.step, batch, scale]
        give_to(self.model, copy_of(buffers))
        return loss, {weight: term for weight, term in zip(self.places, terms, strict=True) if term is not None}

    def whole_norm(self) -> torch.Tensor:
        return torch.tensor(self.notes.norms[self.step], dtype=torch.float64, device=self.plan.device)


class ExcerptPlainRun(ExcerptRun, PlainRun):
    """It keeps to one thread, as a rank does, so that their passes give the same bits."""

    def __init__(self, request: dict[str, Any], attached: memoryview, build_own_model: Build | None) -> None:
        super().__init__(request, attached, build_own_model)
        self.step_count = min(self.step_count, len(self.notes.norms))
        self.is_first = not self.kept.passes
        self.may_reuse_passes = "terms_of" in request

    def run_batch(self, batch: Any, scale: float) -> tuple[torch.Tensor, ByWeight]:
        if self.may_reuse_passes and (kept := self.kept_pass(batch, scale)):
            return kept
        loss, terms = super().run_batch(batch, scale)
        if self.is_first:
            by_place = [terms.get(weight) for weight in self.places]
            self.kept.passes[self.step, batch, scale] = loss, by_place, copy_of(held_by(self.model))
        return loss, terms

    def norm_of(self, gradients: ByWeight) -> torch.Tensor:
        return self.whole_norm()


class ExcerptPerturbedRun(ExcerptRun, OwnPerturbedRun):
    def train(self) -> Observation:
        with on_every_core():
            return super().train()

    def load_weights(self) -> None:
        """Where the forward passes differ, each weight is moved by two roundings. Every chunk gets the same signs."""
        super().load_weights()
        if self.has_same_forward_passes:
            return
        chunk_size = CHUNK_ELEMENTS[self.plan.device]
        signs = GeneratorSigns(self.number + 100 * self.step).draw(
            torch.Size([chunk_size]), torch.device(self.plan.device)
        )
        for weight in self.weights:
            whole = real_view(weight.parameter.data)
            packed = whole.contiguous()
            factors = (1 + signs * relative_rounding(weight.compute_dtype)).to(whole.dtype)
            for chunk in packed.view(-1).split(chunk_size):
                chunk.mul_(factors[: len(chunk)])
            whole.copy_(packed)

    def run_batch(self, batch: Any, scale: float) -> tuple[torch.Tensor, ByWeight]:
        kept = self.kept_pass(batch, scale) if self.has_same_forward_passes and self.loss_factor == 1 else None
        return kept or super().run_batch(batch, scale)

    def norm_of(self, gradients: ByWeight) -> torch.Tensor:
        return self.whole_norm() * (1 + self.direction * (self.rounding_of_norm() + self.notes.norm_errors[self.step]))
