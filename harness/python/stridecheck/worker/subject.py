"""Loads the code under test: a built-in subject, a user's module, or nothing at all for the reference."""

import os
import sys
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from .catalogue import Row, built_in_rows, find_row
from .importing import import_module

# Every optimizer of torch.optim imports this at its first use, which would cost each fresh rank seconds.
NEEDED_BY_OPTIMIZERS = "torch._dynamo"


@dataclass
class Subject:
    # It is None in the process that computes the reference.
    module: ModuleType | None = None
    # It is None unless the subject is built in.
    row: Row | None = None
    # The module that has its `ParallelEngine`, if it has one.
    parallel: Any = None
    # The function of `--model`.
    build_own_model: Any = None
    workarounds: list[str] = field(default_factory=list)

    def hook(self, name: str) -> Any:
        """An optional member of a built-in subject's file. In a user's module the name may mean something else."""
        return getattr(self.module, name, None) if self.row else None

    @property
    def collectives(self) -> Any:
        """What holds the functions that are named as in torch.distributed."""
        return self.hook("COLLECTIVES") or self.module


def is_reference(settings: dict[str, Any]) -> bool:
    return settings.get("role") == "reference"


def load_subject(settings: dict[str, Any]) -> Subject | None:
    """Returns None if the setting `imports_late` leaves the subject to be imported by each rank."""
    set_environment(settings["device"])
    import_common_modules(settings)
    if settings.get("imports_late"):
        return None
    sys.path.append(str(Path.cwd()))
    subject = Subject() if is_reference(settings) else import_subject(settings)
    if settings.get("model"):
        subject.build_own_model = import_module(f"{__package__}.model_sources").find_model(settings)
    return subject


def set_environment(device: str) -> None:
    if device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    # Every row's variable is set, because a user's module may import any of their packages.
    for row in built_in_rows():
        if row.device_variable:
            os.environ[row.device_variable] = device
    # A rank gets one thread, because the ranks already share the cores.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    # Each probe reads the flight recorder's whole buffer, so it is kept short.
    os.environ.setdefault("TORCH_FR_BUFFER_SIZE", "512")
    # PyTorch then looks for a GPU without starting CUDA, which a forked rank could not start again.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"


def import_common_modules(settings: dict[str, Any]) -> None:
    """What is imported before the ranks fork costs its time only once."""
    import_module("torch")
    import_module(f"{__package__}.requests")
    if is_reference(settings):
        import_module(f"{__package__}.reference")
    elif settings.get("imports_late"):
        import_module(NEEDED_BY_OPTIMIZERS)


def import_subject(settings: dict[str, Any]) -> Subject:
    row = find_row(settings["subject"])
    module = import_module(row.module_name if row else settings["subject"].removeprefix("python:"))
    parallel = import_module(f"{__package__}.subjects.{row.parallel_path.stem}") if row else module
    subject = Subject(module, row, parallel if hasattr(parallel, "ParallelEngine") else None)
    if hasattr(module, "Engine") or subject.parallel or subject.hook("JOB"):
        import_module(NEEDED_BY_OPTIMIZERS)
    # It may import a package that the next lines prepare.
    if prepare_run := subject.hook("prepare_run"):
        prepare_run(settings)
    for other in built_in_rows():
        if other.prepares_package and other.package in sys.modules:
            adapter = import_module(other.module_name)
            adapter.prepare()
            subject.workarounds += adapter.package_workarounds(settings["device"])
    if prepare := subject.hook("prepare"):
        prepare()
    if workarounds := subject.hook("workarounds"):
        subject.workarounds += workarounds(settings["device"])
    return subject
