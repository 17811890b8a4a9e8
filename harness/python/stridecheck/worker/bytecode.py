"""Keeps compiled modules in a cache of our own, where the installation has none. Compiling takes most of a load."""

import importlib.util
import os
import sys
from pathlib import Path


def keep_bytecode() -> None:
    """Does nothing where PyTorch has its bytecode, or where the user has chosen a folder for it."""
    spec = importlib.util.find_spec("torch")
    if sys.pycache_prefix or spec is None or spec.cached is None or Path(spec.cached).exists():
        return
    # Python skips a folder that it cannot write, so a read-only home costs only time.
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    sys.pycache_prefix = os.path.join(caches, "stridecheck", "bytecode")
    sys.dont_write_bytecode = False
