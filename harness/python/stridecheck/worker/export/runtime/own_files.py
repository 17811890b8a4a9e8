"""Loads the user's own files, whose text a script holds."""

import atexit
import shutil
import tempfile
from pathlib import Path
from typing import Any

from ...importing import import_module


def load_own_module(name: str, files: dict[str, str]) -> Any:
    """`name` is one of the files, or a module that is installed."""
    if name not in files:
        return import_module(name)
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    for file, text in files.items():
        (folder / file).write_text(text, encoding="utf-8")
    return import_module(str(folder / name))
