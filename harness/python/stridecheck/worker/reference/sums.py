"""What the micro-batches of one step add up to."""

import torch

from .weight import Weight

ByWeight = dict[Weight, torch.Tensor]


class StepSums:
    """The sums are in float64 and still scaled. A weight that no micro-batch used is absent."""

    def __init__(self, data_indices: int, keeps_terms_of: list[Weight]) -> None:
        self.losses: list[list[torch.Tensor]] = [[] for _ in range(data_indices)]
        self.gradients: ByWeight = {}
        self.magnitudes: ByWeight = {}  # No partial sum, in any order, exceeds the sum of the terms' magnitudes.
        self.keeps_terms_of = keeps_terms_of
        self.terms: list[ByWeight] = []

    def add_batch(self, data_index: int, loss: torch.Tensor, terms: ByWeight) -> None:
        self.losses[data_index].append(loss)
        for weight, term in terms.items():
            add_to(self.gradients, weight, term)
            add_to(self.magnitudes, weight, term.abs())
        self.terms.append({weight: terms[weight] for weight in self.keeps_terms_of if weight in terms})


def add_to(sums: ByWeight, weight: Weight, term: torch.Tensor) -> None:
    sums[weight] = sums[weight] + term if weight in sums else term
