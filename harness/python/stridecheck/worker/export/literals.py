"""Values as source."""

import dataclasses
import math
from collections.abc import Container
from typing import Any

WIDTH = 116


def literal(value: Any, fields: Container[str] = (), indent: str = "") -> str:
    """On one line if it fits. A dataclass becomes a namespace with only those of `fields` that it has."""
    inner = indent + "    "
    if dataclasses.is_dataclass(value):
        items = [f"{name}={literal(item, fields, inner)}" for name, item in vars(value).items() if name in fields]
        start, end = "Data(", ")"
    elif isinstance(value, dict):
        items, start, end = [f"{key!r}: {literal(item, fields, inner)}" for key, item in value.items()], "{", "}"
    elif isinstance(value, list):
        items, start, end = [literal(item, fields, inner) for item in value], "[", "]"
    elif isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    elif isinstance(value, str | int | float | tuple | None):
        return repr(value)
    else:
        raise TypeError(f"{type(value).__name__} has no literal")
    line = ", ".join(items)
    holds_only_numbers = isinstance(value, list) and all(isinstance(item, int | float) for item in value)
    if holds_only_numbers or ("\n" not in line and len(inner + line) <= WIDTH):
        return start + line + end
    return start + f",\n{indent} ".join(item.replace("\n" + inner, f"\n{indent} ") for item in items) + end
