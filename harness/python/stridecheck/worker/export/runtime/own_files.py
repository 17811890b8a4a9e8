"""Loads the user's own files, whose text a script holds."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

from ...importing import import_module


def temporary_folder() -> Path:
    """A spawned rank runs the script again and never cleans up, so its folders go inside its parent's."""
    folder = tempfile.mkdtemp(dir=os.environ.get("SCRIPT_FOLDER"))
    os.environ.setdefault("SCRIPT_FOLDER", folder)
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def load_own_module(name: str, files: dict[str, str]) -> Any:
    """`name` is one of the files, or a module that is installed."""
    if name not in files:
        return import_module(name)
    folder = temporary_folder()
    for file, text in files.items():
        (folder / file).write_text(text, encoding="utf-8")
    return import_module(str(folder / name))
