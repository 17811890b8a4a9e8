"""Finds and imports the code under test."""

import importlib
import importlib.util
import os
import shlex
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

BUILT_IN = {"ddp": "ddp", "fsdp2": "fsdp2", "tensor-parallel": "tensor_parallel", "deepspeed": "zero"}


class Unusable(Exception):
    """The subject cannot be run. The text names the cause and the remedy."""


@dataclass
class Subject:
    module: ModuleType
    own_model: Any = None


def load_subject(settings: dict[str, Any]) -> Subject | None:
    name: str = settings["subject"]
    if settings["device"] == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    os.environ["DS_ACCELERATOR"] = settings["device"]
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # Ranks already share the cores.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # Looking for a GPU must not start CUDA before a fork.
    for module in ("torch", "torch._dynamo", f"{__package__}.requests"):  # Every optimizer imports the second.
        import_module(module)
    if settings.get("imports_late"):
        return None
    sys.path.append(str(Path.cwd()))
    if name in BUILT_IN:
        subject = Subject(import_module(f"{__package__}.engines.{BUILT_IN[name]}"))
    else:
        subject = Subject(import_module(name.removeprefix("python:")))
        if "deepspeed" in sys.modules:
            import_module(f"{__package__}.engines.zero").prepare()
    if hasattr(subject.module, "prepare") and name in BUILT_IN:
        subject.module.prepare()
    if settings["own_optimizers"] and name == "deepspeed":
        import_module(f"{__package__}.engines.zero_optimizers").build(settings["device"])
    if settings["model"]:
        subject.own_model = find_function(settings["model"])
    return subject


def find_function(reference: str) -> Any:
    file, _, name = reference.rpartition(":")
    if not file or not name:
        raise Unusable(f"--model is {reference}; write it as FILE.py:FUNCTION")
    function = getattr(import_module(file), name, None)
    if not callable(function):
        raise Unusable(f"{file} has no function {name}; name one that returns a module, a batch and a loss")
    return function


def import_module(name: str) -> ModuleType:
    """Imports a module by its name, or a file by its path."""
    try:
        return import_file(Path(name)) if name.endswith(".py") else importlib.import_module(name)
    except Unusable:
        raise
    except ModuleNotFoundError as error:
        package = (error.name or name).partition(".")[0].replace("distutils", "setuptools")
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
    sys.path.insert(0, str(path.resolve().parent))  # As if it were run, so that it finds its neighbours.
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
