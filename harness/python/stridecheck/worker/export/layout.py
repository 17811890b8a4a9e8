"""Lays out a script's parts in few lines."""

import ast

from .source import Statement


def comment_lines(lines: list[str]) -> list[str]:
    """A line may hold text from a case file or from a subject's error, and must stay a comment whatever that is."""
    cleaned = ["".join(c if c.isprintable() and c.isascii() else " " for c in line) for line in lines]
    return [f"# {line}".rstrip() for line in cleaned]


def import_lines(imports: list[Statement]) -> list[str]:
    """One line has the plain imports, and one has all the names from each module."""
    plain: set[str] = set()
    by_module: dict[str, set[str]] = {}
    for statement in imports:
        if isinstance(statement.node, ast.Import):
            plain.add(ast.unparse(statement.node.names[0]))
        elif isinstance(statement.node, ast.ImportFrom):
            by_module.setdefault(statement.node.module or "", set()).add(ast.unparse(statement.node.names[0]))
    lines = [f"import {', '.join(sorted(plain))}"] if plain else []
    lines += [f"from {module} import {', '.join(sorted(names))}" for module, names in sorted(by_module.items())]
    return lines


def left_out_lines(names: list[str]) -> list[str]:
    if not names:
        return []
    per_line = 6
    rows = [names[start : start + per_line] for start in range(0, len(names), per_line)]
    return ["# This case does not reach these.", *(" = ".join([*row, "None"]) for row in rows)]


def is_future_import(statement: Statement) -> bool:
    """Python takes one only before every other statement."""
    return isinstance(statement.node, ast.ImportFrom) and statement.node.module == "__future__"
