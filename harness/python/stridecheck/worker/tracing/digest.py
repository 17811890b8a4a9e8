"""The digest of a tensor, as include/stridecheck/judge/trace.hpp describes it."""

import functools
from typing import Any

import torch

SKETCH_LENGTH = 32
DIGEST_LENGTH = SKETCH_LENGTH + 2
# A long tensor uses the same signs again after this many elements. The second factor is prime, so no row's length fits.
PERIOD = SKETCH_LENGTH * 8191


@functools.cache
def fixed_signs(device: torch.device) -> torch.Tensor:
    bits = torch.randint(2, (PERIOD,), generator=torch.Generator().manual_seed(0), device="cpu")
    return (2 * bits - 1).to(device, torch.float64)


def own_numbers(tensor: Any) -> torch.Tensor:
    """This rank's part of the tensor, as dense real numbers."""
    numbers: torch.Tensor = tensor.detach()
    if hasattr(numbers, "to_local"):
        numbers = numbers.to_local()
    numbers = numbers.to_dense()
    return torch.view_as_real(numbers.resolve_conj()) if numbers.is_complex() else numbers


def digest_of_numbers(numbers: torch.Tensor) -> torch.Tensor:
    """It is the sketch, the sum of the magnitudes and the sum of the squares. It stays on the tensor's device."""
    digest = torch.zeros(DIGEST_LENGTH, dtype=torch.float64, device=numbers.device)
    for chunk in numbers.reshape(-1).split(PERIOD):
        wide = torch.nn.functional.pad(chunk.double(), (0, -len(chunk) % SKETCH_LENGTH))
        sketch = (wide * fixed_signs(numbers.device)[: len(wide)]).view(-1, SKETCH_LENGTH).sum(0)
        digest = digest + torch.cat([sketch, wide.abs().sum(0, keepdim=True), wide.square().sum(0, keepdim=True)])
    return digest
