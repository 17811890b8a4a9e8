"""Puts the user's own subject or model into a script.

A file is copied whole, with the neighbours that it imports. A module that is named without ".py" is only imported.
"""

import ast
import tokenize
from pathlib import Path

from ..errors import Unexportable


def own_files(name: str) -> dict[str, str]:
    """By their names, the text of the file and of each file beside it that it needs."""
    files: dict[str, str] = {}
    waiting = [Path(name)] if name.endswith(".py") else []
    while waiting:
        path = waiting.pop()
        if path.name in files:
            continue
        try:
            with tokenize.open(path) as file:
                files[path.name] = file.read()
        except OSError as error:
            raise Unexportable(f"{path} cannot be read: {error.strerror}; check the path") from error
        neighbours = [path.with_name(f"{module}.py") for module in imported_modules(files[path.name])]
        waiting += filter(Path.is_file, neighbours)
    return files


def imported_modules(source: str) -> list[str]:
    modules = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module:
            modules.append(node.module)
    return modules


def text_literal(text: str) -> str:
    """It keeps the text readable, unless that holds the very quotes that would end it."""
    text = text.rstrip("\n") + "\n"
    return repr(text) if "'''" in text else f"r'''{text}'''"


def loading_source(variable: str, name: str) -> str:
    """A statement that gives the variable this module."""
    files = own_files(name)
    rows = "".join(f"\n    {file!r}: {text_literal(text)}," for file, text in files.items())
    return f"{variable} = load_own_module({(Path(name).name if files else name)!r}, {{{rows}}})"
