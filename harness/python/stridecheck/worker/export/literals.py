"""Values as source."""

import dataclasses
import math
from typing import Any

WIDTH = 120


def members_of(record: Any) -> dict[str, Any]:
    """The fields and the properties of a dataclass, which is all that a script can ask of it."""
    properties = [name for name, member in vars(type(record)).items() if isinstance(member, property)]
    return {name: getattr(record, name) for name in [*vars(record), *properties]}


def assignment(name: str, value: Any) -> str:
    return f"{name} = {literal(value, len(name) + len(' = '))}"


def literal(value: Any, column: int = 0) -> str:
    """`column` is where the text will start. A dataclass becomes a call of its name, with all its members."""
    if dataclasses.is_dataclass(value):
        items = [(f"{name}=", member) for name, member in members_of(value).items()]
        return bracketed(f"{type(value).__name__}(", items, ")", column)
    if isinstance(value, dict):
        return bracketed("{", [(f"{key!r}: ", item) for key, item in value.items()], "}", column)
    if isinstance(value, list):
        return bracketed("[", [("", item) for item in value], "]", column)
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    if isinstance(value, str | int | float | None):
        return repr(value)
    raise TypeError(f"a {type(value).__name__} has no literal")


def bracketed(opening: str, items: list[tuple[str, Any]], closing: str, column: int) -> str:
    """Each item is a label and a value. A line takes as many items as fit, and a list of numbers is never broken."""
    column += len(opening)
    texts = [label + literal(value, column + len(label)) for label, value in items]
    if all(not label and isinstance(value, int | float) for label, value in items):
        return opening + ", ".join(texts) + closing
    lines: list[str] = []
    for text in texts:
        extended = f"{lines[-1]}, {text}" if lines else text
        if lines and "\n" not in extended and column + len(extended) < WIDTH:
            lines[-1] = extended
        else:
            lines.append(text)
    return opening + (",\n" + " " * column).join(lines) + closing
