"""Reads every element that the ranks have written, and chooses the excerpt of each parameter that the judge gets.

Invariants:
- A parameter is cut into parts. Of each part, the excerpt has the element that is furthest off in each file, the
  one with the largest gradient in each step, and the furthest off of those that have no gradient. It also has some
  elements at random.
- An error is weighed against a rough guess of its rounding. That guess only ranks the errors, so a poor one cannot
  cause a false alarm. The judge then derives each chosen element's own bound.
- A weight is expected to be the engine's weight before the step, updated. So no master copy is needed.
"""

import collections
import dataclasses
import math
from typing import Any

import torch
from torch import nn

from ..large.on_ranks import release_memory
from ..large.tensor_files import CHUNK_ELEMENTS, TensorFile, flat_numbers, real_shape
from ..observation import Observation
from ..own_model import Build
from ..plan import Plan
from .excerpt_runs import NOTES_OF_SCAN, ExcerptRun, ExcerptWeight, ScanNotes, on_every_core
from .optimizer import PlainOptimizer
from .plain_run import PlainRun
from .precision import relative_rounding
from .run import CLIP_EPSILON
from .weight import Weight

PARTS = 128
RANDOM_ELEMENTS = 1024
TINY = torch.finfo(torch.float32).tiny
OTHER_HOST = (
    "a rank on another host holds other values than the ranks on the first, and a large model's tensors cannot travel "
    "between hosts; run the case on one host"
)


@dataclasses.dataclass
class Update:
    """What one step does with the sums of its gradients."""

    divisor: float
    clipping: float
    rate_factor: float


class ScannedWeight(ExcerptWeight):
    """It has no excerpt yet. It sums the whole gradient, in float32."""

    def __init__(self, plan: Plan, parameter: nn.Parameter, group: int) -> None:
        super().__init__(plan, parameter, group, torch.zeros(0, dtype=torch.int64))
        self.plan = plan
        self.shape = real_shape(parameter)
        self.count = math.prod(self.shape)
        self.part_size = max(1, math.ceil(self.count / PARTS))
        self.chunk_size = self.part_size * max(1, CHUNK_ELEMENTS[plan.device] // self.part_size)
        self.starts = range(0, self.count, self.chunk_size)
        self.optimizers: dict[int, PlainOptimizer] = collections.defaultdict(lambda: PlainOptimizer(plan))
        # They are the sum of the terms, and that of their magnitudes.
        self.sums: tuple[torch.Tensor, torch.Tensor] | None = None
        self.chosen: list[torch.Tensor] = []

    def take_gradient(self) -> torch.Tensor | None:
        if self.parameter.grad is None:
            return None
        term, self.parameter.grad = flat_numbers(self.parameter.grad), None
        if self.sums is None:
            total = term.float()
            self.sums = total, total.abs()
            return None
        for total, magnitudes, chunk in zip(*(each.split(self.chunk_size) for each in (*self.sums, term)), strict=True):
            total.add_(chunk)
            magnitudes.add_(chunk.abs())
        return None

    def squares(self) -> torch.Tensor:
        """The sum of the gradient's squares, in float64 and as PyTorch gives it in float32."""
        if self.sums is None:
            return torch.zeros(2, dtype=torch.float64, device=self.parameter.device)
        exact = torch.stack([chunk.double().square().sum() for chunk in self.sums[0].split(self.chunk_size)]).sum()
        return torch.stack([exact, torch.linalg.vector_norm(self.sums[0]).double().square()])

    def choose_highest(self, start: int, scores: torch.Tensor) -> None:
        """A score of NaN is the highest. A part whose scores are all zero gives its first element."""
        padded = nn.functional.pad(scores, (0, -len(scores) % self.part_size))
        positions = padded.view(-1, self.part_size).argmax(1)
        self.chosen.append(start + positions + self.part_size * torch.arange(len(positions), device=scores.device))

    def choose_furthest(self, start: int, copies: list[torch.Tensor], right: torch.Tensor, rounding: Any) -> None:
        """Copies must also agree with each other."""
        chunks = [copy[start : start + len(right)].to(right.device).float() for copy in copies]
        for chunk in chunks:
            self.choose_highest(start, (chunk - right).abs_().div_(rounding + TINY))
        for chunk in chunks[1:]:
            self.choose_highest(start, (chunk - chunks[0]).abs_())

    def scan_without_update(self, weights: list[torch.Tensor]) -> None:
        before = flat_numbers(self.parameter)
        for start in self.starts:
            self.choose_furthest(start, weights, before[start : start + self.chunk_size].float(), 1)

    def scan_step(self, update: Update | None, gradients: list[torch.Tensor], weights: list[torch.Tensor]) -> None:
        """There is no update in a step that has overflowed."""
        sums, self.sums = self.sums, None
        if sums is None and (gradients or (self.plan.unused_gradient_is_zero and self.parameter.requires_grad)):
            zeros = torch.zeros((), device=self.parameter.device).expand(self.count)
            sums = zeros, zeros
        for start in self.starts if sums else []:
            self.choose_highest(start, sums[1][start : start + self.chunk_size])  # type: ignore[index]
        if sums is None or update is None:
            self.scan_without_update(weights)
            return
        usual = torch.linalg.vector_norm(sums[1]) / math.sqrt(max(self.count, 1))
        roundoff = max(map(relative_rounding, self.gradient_dtypes))
        rate = self.learning_rate * update.rate_factor
        values = flat_numbers(self.parameter)
        for start in self.starts:
            total, magnitudes, before = (each[start : start + self.chunk_size].float() for each in (*sums, values))
            gradient = total / update.divisor
            noise = (magnitudes + usual).mul_(roundoff / update.divisor)
            self.choose_furthest(start, gradients, gradient, noise)
            gradient, noise = gradient.mul_(update.clipping), noise.mul_(update.clipping)
            after = self.optimizers[start].updated(before, gradient, rate)
            if self.plan.optimizer != "sgd":
                noise = noise / (gradient.abs() + noise + self.plan.epsilon)
            rounding = (before.abs() + after.abs()).mul_(relative_rounding(self.dtype)).add_(noise, alpha=rate)
            self.choose_furthest(start, weights, after, rounding)
            if not magnitudes.all():
                # Where no batch has reached, the bound may be far below the guess, so those elements compete apart.
                self.choose_furthest(start, weights, after, torch.where(magnitudes == 0, 1, math.inf))

    def excerpt(self, seed: int) -> torch.Tensor:
        if self.count <= RANDOM_ELEMENTS:
            return torch.arange(self.count)
        at_random = torch.randint(self.count, (RANDOM_ELEMENTS,), generator=torch.Generator().manual_seed(seed))
        chosen = [torch.cat(self.chosen).cpu()] if self.chosen else []
        indices: torch.Tensor = torch.cat([at_random, *chosen]).unique()
        return indices


class Scan(ExcerptRun, PlainRun):
    places: list[ScannedWeight]  # type: ignore[assignment]

    def __init__(self, request: dict[str, Any], attached: memoryview, build_own_model: Build | None) -> None:
        super().__init__(request, attached, build_own_model)
        # By snapshot, quantity and place, the files that differ from each other. A wrong shape is the driver's affair.
        self.files: dict[tuple[int, str, int], dict[str, TensorFile]] = collections.defaultdict(dict)
        for file in request["files"]:
            if file["place"] < len(self.places) and file["shape"] == self.places[file["place"]].shape:
                self.files[file["snapshot"], file["quantity"], file["place"]][file["digest"]] = file

    def read_notes(self) -> ScanNotes:
        return ScanNotes()

    def make_weight(self, place: int, parameter: nn.Parameter) -> Weight:
        return ScannedWeight(self.plan, parameter, self.plan.groups[place])

    def files_of(self, snapshot: int, quantity: str, place: int) -> list[TensorFile]:
        return list(self.files.get((snapshot, quantity, place), {}).values())

    def copies_of(self, snapshot: int, quantity: str, place: int) -> list[torch.Tensor]:
        return [self.folder.mapped(file) for file in self.files_of(snapshot, quantity, place)]

    def scan(self) -> Observation:
        if not all(self.folder.has(file) for files in self.files.values() for file in files.values()):
            return Observation(notes={"problem": OTHER_HOST})
        with on_every_core():
            self.scan_start()
            self.run_steps()
        self.notes.indices = [weight.excerpt(place) for place, weight in enumerate(self.places)]
        torch.save(vars(self.notes), self.folder.path / NOTES_OF_SCAN)
        for weight in self.places:
            weight.optimizers.clear()
        release_memory()
        return self.excerpts()

    def scan_start(self) -> None:
        own_files = [self.folder.put(weight.parameter) for weight in self.places]
        self.notes.starting_files.append(own_files)
        self.loaded_step = 0
        for place, weight in enumerate(self.places):
            others = [
                file for file in self.files_of(0, "weight", place) if file["digest"] != own_files[place]["digest"]
            ]
            if others:
                weight.scan_without_update(self.copies_of(0, "weight", place))

    def take_step(self, step: int) -> bool:
        shares = len(self.sum_gradients(step).losses) * self.joined_shares
        divisor = self.scale.value * shares
        exact, in_float32 = torch.stack([weight.squares() for weight in self.places]).sum(0).sqrt().tolist()
        update = self.update_for(exact / divisor, divisor)
        self.note_norm(exact / divisor, in_float32 / divisor)
        for place, weight in enumerate(self.places):
            weight.scan_step(
                update, *(self.copies_of(step + 1, quantity, place) for quantity in ("gradient", "weight"))
            )
        self.scale.advance(overflowed=update is None)
        self.optimizer_steps += update is not None
        after = [self.files_of(step + 1, "weight", place) for place in range(len(self.places))]
        self.notes.starting_files.append([files[0] for files in after if files])
        return all(after)

    def update_for(self, norm: float, divisor: float) -> Update | None:
        if not math.isfinite(norm):
            return None
        clipping = min(1, self.plan.clip / (norm + CLIP_EPSILON)) if self.plan.clip > 0 else 1
        return Update(divisor, clipping, self.rate_factors[self.optimizer_steps])

    def note_norm(self, norm: float, in_float32: float) -> None:
        """A float32 sum of millions of squares loses much, and an engine sums in another order than plain PyTorch."""
        by_chance = torch.finfo(torch.float32).eps * math.sqrt(sum(weight.count for weight in self.places)) / 16
        self.notes.norms.append(norm)
        self.notes.norm_errors.append(
            by_chance + (abs(in_float32 / norm - 1) if 0 < norm and in_float32 < math.inf else 0)
        )

    def excerpts(self) -> Observation:
        pairs = zip(self.model.parameter_notes, self.places, strict=True)
        seen = Observation(notes={"parameters": [notes | {"shape": weight.shape} for notes, weight in pairs]})
        seen.tensors |= {f"indices/{place}": indices for place, indices in enumerate(self.notes.indices)}
        for (_, _, place), files in self.files.items():
            for digest, file in files.items():
                seen.tensors[f"{digest}/{place}"] = self.folder.mapped(file)[self.notes.indices[place]]
        return seen
