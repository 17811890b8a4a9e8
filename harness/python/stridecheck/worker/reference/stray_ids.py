"""Tells an id that lies outside its table before a kernel meets it. On a GPU that would end the process."""

from collections.abc import Callable
from typing import Any

from torch.nn import functional
from torch.overrides import TorchFunctionMode


class StrayId(IndexError):
    pass


class CheckedLookups(TorchFunctionMode):
    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is functional.embedding:
            ids, table = args[:2]
            stray = ids[(ids < 0) | (ids >= len(table))]
            if len(stray):
                raise StrayId(f"the index {int(stray[0])} is outside a table of {len(table)} rows")
        return function(*args, **(kwargs or {}))
