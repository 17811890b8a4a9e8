"""Tells whether two copies of a model have computed the very same bits, without sending those bits.

Each module's output is summed, and so is the gradient that comes back to it. A digest is taken over the set of those
sums, because an engine's wrapper gives the output of what it wraps a second time.
"""

from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_leaves


class PassRecorder:
    def __init__(self) -> None:
        self.is_on = True
        self.output_sums: list[torch.Tensor] = []
        self.gradient_sums: list[torch.Tensor] = []

    def note_output(self, module: nn.Module, inputs: Any, output: Any) -> None:
        """It is a forward hook."""
        if not self.is_on or torch.compiler.is_compiling():
            return
        for leaf in tree_leaves(output):
            if type(leaf) is torch.Tensor and leaf.grad_fn is not None and is_summable(leaf):
                self.output_sums.append(leaf.detach().sum(dtype=torch.float64))
                leaf.register_hook(self.note_gradient)  # type: ignore[no-untyped-call]

    def note_gradient(self, gradient: torch.Tensor | None) -> None:
        if gradient is not None and is_summable(gradient):
            # The exponent is left out, because a factor that is a power of two changes no rounding.
            self.gradient_sums.append(torch.frexp(gradient.detach().sum(dtype=torch.float64)).mantissa)

    def take_digests(self) -> dict[str, int]:
        """They are of the passes since the last call. There are none if there was no pass."""
        sums = {"forward": self.output_sums, "backward": self.gradient_sums}
        self.output_sums, self.gradient_sums = [], []
        return {name: digest_of(of_pass) for name, of_pass in sums.items() if of_pass}


def is_summable(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() and tensor.layout == torch.strided and not tensor.is_nested


def digest_of(sums: list[torch.Tensor]) -> int:
    on_one_device = torch.stack([each.to(sums[-1].device) for each in sums])
    return hash(frozenset(on_one_device.nan_to_num().tolist()))
