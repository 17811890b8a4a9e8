"""Names a caller's functions and classes as the command line does, since the ranks are other processes."""

import hashlib
import inspect
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from .report import SetupError

SUBJECT_CLASSES = ("Engine", "ParallelEngine", "Embedding")

PathLike = str | os.PathLike[str]
Subject = PathLike | ModuleType | type
Model = str | Callable[[], Any]


def name_of_module(module: ModuleType) -> str:
    """A module of a package goes by its name, so that its relative imports work. Any other goes by its file."""
    file = getattr(module, "__file__", None)
    if not file:
        raise SetupError(f"the ranks cannot import {module.__name__}, which has no file; put the code into a file")
    is_of_package = bool(module.__package__) and Path(file).with_name("__init__.py").exists()
    return module.__spec__.name if is_of_package and module.__spec__ else os.path.relpath(file)


def place_of(definition: Any) -> tuple[str, str]:
    """The module that has this function or class, and its name there."""
    module = sys.modules.get(getattr(definition, "__module__", ""))
    names = [name for name, value in vars(module).items() if value is definition] if module else []
    if module is None or not names:
        shown = getattr(definition, "__qualname__", repr(definition))
        raise SetupError(
            f"the ranks cannot import {shown}; define it at the top level of its file, with `def` or `class`"
        )
    return name_of_module(module), names[0]


def sharded_subject(sharded: Any, one_device: Any, signature: dict[str, Any], folder: Path) -> str:
    """Writes a subject's file that names both functions. It stays in the folder, since a replay needs it."""
    places = {"sharded": place_of(sharded), "one_device": place_of(one_device)}
    name = signature.get("name", places["sharded"][1])
    lines = ['"""stridecheck.check_sharded wrote this subject."""', ""]
    for member, (module, function) in places.items():
        is_file = module.endswith(".py")
        if is_file:
            lines.append(f"import sys; sys.path.append({str(Path(module).parent)!r})")
        lines.append(f"from {Path(module).stem if is_file else module} import {function} as {member}")
    lines.append(f"SIGNATURE = {json.loads(json.dumps({'name': name, **signature}))!r}")
    text = "\n".join(dict.fromkeys(lines)) + "\n"
    path = folder / "subjects" / f"{places['sharded'][1]}_{hashlib.sha256(text.encode()).hexdigest()[:8]}.py"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return f"python:{path}"


def subject_argument(subject: Subject) -> str:
    if isinstance(subject, ModuleType):
        return f"python:{name_of_module(subject)}"
    if inspect.isclass(subject):
        module, name = place_of(subject)
        if name not in SUBJECT_CLASSES:
            raise SetupError(
                f"the class of a subject is named {', '.join(SUBJECT_CLASSES)}; rename {name} to one of these"
            )
        return f"python:{module}"
    text = os.fspath(subject)  # type: ignore[arg-type]
    return f"python:{text}" if text.endswith(".py") and not text.startswith("python:") else text


def model_argument(model: Model) -> str:
    return model if isinstance(model, str) else ":".join(place_of(model))
