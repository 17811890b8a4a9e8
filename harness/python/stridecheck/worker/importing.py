"""Imports a subject or a user's model. A failure becomes an `Unusable` that names the remedy."""

import importlib
import importlib.util
import shlex
import sys
import traceback
from pathlib import Path
from types import ModuleType

from .errors import Unusable


def import_module(name: str) -> ModuleType:
    """Imports a module by its name, or a file by its path."""
    try:
        return import_file(Path(name)) if name.endswith(".py") else importlib.import_module(name)
    except Unusable:
        raise
    except ModuleNotFoundError as error:
        missing = (error.name or name).partition(".")[0]
        package = {"distutils": "setuptools", "yaml": "pyyaml", "megatron": "megatron-core"}.get(missing, missing)
        command = shlex.join([sys.executable, "-m", "pip", "install", package])
        raise Unusable(
            f"{sys.executable} has no module {error.name}. Install it with `{command}`, "
            "put it on PYTHONPATH, or choose another Python with --python"
        ) from error
    except BaseException as error:
        trace = "".join(traceback.format_exception(error, limit=-3))
        raise Unusable(f"importing {name} failed: {error!r}; mend that first\n{trace}") from error


def import_file(path: Path) -> ModuleType:
    name = path.stem if path.stem not in sys.modules else f"stridecheck_subject_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path.resolve())
    if not path.is_file() or spec is None or spec.loader is None:
        raise Unusable(f"there is no file {path}; check the path")
    # Its folder goes on the path as if the file were run, so that it finds its neighbours.
    sys.path.insert(0, str(path.resolve().parent))
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
