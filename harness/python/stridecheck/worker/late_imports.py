"""Libraries import much at first use, which would cost each fresh rank seconds. So the parent catches up."""

import importlib
import sys
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

# A user's own module may read its rank as it is imported, so it is left to the ranks.
LIBRARIES = ("torch", "deepspeed", "transformers", "peft", "accelerate", "lightning", "networkx", "numpy", "sympy")


class LateImports:
    def __init__(self) -> None:
        self.file = Path(tempfile.gettempdir(), "late-imports")
        self.file.touch()
        self.seen = set(sys.modules)
        self.count = len(self.seen)

    def note(self) -> None:
        """A rank calls this after each case, to list the modules that the case imported."""
        if len(sys.modules) != self.count:
            self.count = len(sys.modules)
            names = [name for name in list(sys.modules) if name not in self.seen]
            self.seen.update(names)
            self.add(name for name in names if name.partition(".")[0] in LIBRARIES)

    def add(self, names: Iterable[str]) -> None:
        with suppress(OSError), self.file.open("a") as stream:
            stream.write("".join(f"{name}\n" for name in names))

    def catch_up(self) -> bool:
        """The parent calls this to import what the ranks have listed. It returns whether there was anything."""
        names = [name for name in self.file.read_text().split() if name not in self.seen]
        for name in names:
            with suppress(Exception):
                importlib.import_module(name)
        self.seen.update(names, sys.modules)
        return bool(names)
