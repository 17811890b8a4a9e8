"""Compares one value in a script, and prints both sides."""

import os
from typing import Any

import torch
import torch.distributed as dist

from ...plan import Script


def agrees(script: Script, what: str, got: Any, expected: Any) -> bool:
    tolerance = torch.tensor(script.tolerances.get(what, 0.0))
    a, b = (torch.as_tensor(value, dtype=torch.complex128).detach().cpu().flatten() for value in (got, expected))
    is_near = a.shape == b.shape and (a == b) | (a.isnan() & b.isnan()) | ((a - b).abs() <= tolerance)
    is_right = a.shape == b.shape and bool((tolerance.isinf() | is_near).all())
    line = f"{'ok' if is_right else 'WRONG'}: rank {dist.get_rank()}, {what}: got {got}, expected {expected}\n"
    os.write(1, line.encode())  # One write keeps the ranks' lines from mixing.
    return is_right
