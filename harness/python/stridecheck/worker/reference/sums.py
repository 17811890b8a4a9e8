"""What the micro-batches of one step add up to."""

import torch

from .weight import Weight

ByWeight = dict[Weight, torch.Tensor]


class StepSums:
    """The sums are in float64 and still scaled. A weight that no micro-batch used is absent."""

    def __init__(self, data_indices: int, keeps_local: bool) -> None:
        self.losses: list[list[torch.Tensor]] = [[] for _ in range(data_indices)]
        self.gradients: ByWeight = {}
        self.magnitudes: ByWeight = {}  # No partial sum, in any order, exceeds the sum of the terms' magnitudes.
        self.local_gradients: list[ByWeight] = [{} for _ in range(data_indices)] if keeps_local else []

    def add_gradient(self, data_index: int, weight: Weight, gradient: torch.Tensor) -> None:
        term = gradient.to(torch.float64)
        add_to(self.gradients, weight, term)
        add_to(self.magnitudes, weight, term.abs())
        if self.local_gradients:
            add_to(self.local_gradients[data_index], weight, term)


def add_to(sums: ByWeight, weight: Weight, term: torch.Tensor) -> None:
    sums[weight] = sums[weight] + term if weight in sums else term
