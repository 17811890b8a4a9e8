"""Finds the lines of source that a reader of a trace should look at."""

import inspect
import sys
import traceback
from pathlib import Path
from typing import Any

import torch

# These only pass a call on, so its place is further out.
GO_BETWEENS = (str(Path(torch.__file__).parent) + "/", str(Path(__file__).parent) + "/", "/modeling_layers.py")


def is_go_between(file: str) -> bool:
    return any(part in file for part in GO_BETWEENS)


def line_of_caller() -> str:
    for frame, line in traceback.walk_stack(sys._getframe()):
        if not is_go_between(frame.f_code.co_filename):
            return f"{Path(frame.f_code.co_filename).name}:{line}"
    return ""


def line_of_definition(function: Any) -> str:
    """It is empty for one of PyTorch's own functions, since the line that calls it says more."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None or is_go_between(code.co_filename):
        return ""
    return f"{Path(code.co_filename).name}:{code.co_firstlineno}"
