"""Runs the program from Python. It draws, judges and shrinks nothing itself."""

import functools
import json
import os
import site
import subprocess
import sys
import sysconfig
import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from .command import driver_path, environment_of_driver
from .naming import Model, PathLike, Subject, model_argument, sharded_subject, subject_argument
from .report import CheckFailed, Report, SetupError, read_report

if TYPE_CHECKING:
    from typing_extensions import Unpack

DEFAULT_CASES = 100
DEFAULT_OUT = "stridecheck-out"
EXIT_FINDING = 1

# A test runner puts here what its own command line says. That wins over the arguments of a call.
OVERRIDES: dict[str, Any] = {}
# The worker sets it. It imports the caller's file, where a check at the top level would start workers without end.
is_in_worker = False


class Options(TypedDict, total=False):
    """Each is the program's option of that name. A list stands for an option that is repeated."""

    model: Model
    config: PathLike
    reference: Literal["per-rank", "joined"]
    suite: str | Sequence[str]
    world: int
    device: Literal["cpu", "cuda"]
    seed: int
    cases: int
    time: float
    jobs: int
    deadline: float
    min_cases: int
    require: str | Sequence[str]
    require_gpus: int
    known: PathLike | Sequence[PathLike]
    baseline: PathLike
    python: PathLike
    out: PathLike
    html: PathLike
    junit: PathLike
    strict: bool
    verbose: bool


def check(subject: Subject, **options: "Unpack[Options]") -> Report:
    """Draws cases for the subject, and compares its ranks with one device.

    `subject` is a built-in one's name, or your own: a file, a module, or its class `Engine`. It raises `CheckFailed`
    for a new finding, and `SetupError` if the check could not be made.
    """
    __tracebackhide__ = True
    settings: dict[str, Any] = dict(options)
    if OVERRIDES.keys() & {"cases", "time"}:
        settings = {key: value for key, value in settings.items() if key not in ("cases", "time")}
    settings |= OVERRIDES
    if settings.get("time") is None and settings.get("cases") is None:
        settings["cases"] = DEFAULT_CASES
    return run_program(["run", f"--subject={subject_argument(subject)}"], settings)


def check_sharded(
    sharded: Callable[..., Any], one_device: Callable[..., Any], signature: dict[str, Any], **options: "Unpack[Options]"
) -> Report:
    """Compares `sharded(mesh, *pieces)` with `one_device(*wholes)`, forward and backward. It raises as `check` does."""
    __tracebackhide__ = True
    return check(sharded_subject(sharded, one_device, signature, Path(options.get("out", DEFAULT_OUT))), **options)


def replay(case_file: PathLike, subject: Subject | None = None, **options: "Unpack[Options]") -> Report:
    """Runs one case file. It needs the subject or the model only if that is your own. It raises as `check` does."""
    __tracebackhide__ = True
    own_subject = [] if subject is None else [f"--subject={subject_argument(subject)}"]
    device = {"device": OVERRIDES["device"]} if "device" in OVERRIDES else {}
    return run_program(["replay", os.path.relpath(case_file), *own_subject], {**options, **device})


def arguments_for(settings: dict[str, Any]) -> list[str]:
    arguments = []
    for name, value in settings.items():
        if name not in Options.__annotations__:
            raise TypeError(f"there is no option {name!r}; the options are {', '.join(Options.__annotations__)}")
        flag = "--" + name.replace("_", "-")
        if value is True:
            arguments.append(flag)
        elif value is not None and value is not False:
            values = value if isinstance(value, list | tuple) else [model_argument(value) if name == "model" else value]
            arguments += [f"{flag}={each}" for each in values]
    return arguments


@functools.cache
def folders_of_environment() -> list[str]:
    """What this Python has on its path before any program runs, such as the folders of editable installs."""
    command = [sys.executable, "-E", "-c", "import json, sys; print(json.dumps(sys.path))"]
    last_line = subprocess.run(command, capture_output=True, check=True).stdout.splitlines()[-1]
    return list(json.loads(last_line))


def folders_of_caller() -> list[str]:
    """The ranks must find the caller's own packages. This Python's libraries would hide those of another Python."""
    libraries = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
    asked_for = [Path(folder).resolve() for folder in os.environ.get("PYTHONPATH", "").split(os.pathsep) if folder]

    def is_callers_own(folder: str) -> bool:
        path = Path(folder).resolve()
        if path in asked_for:
            return True
        is_library = any(path.is_relative_to(Path(library).resolve()) for library in libraries)
        return not is_library and folder not in folders_of_environment()

    return [folder for folder in sys.path if folder and is_callers_own(folder)]


def run_program(command: list[str], settings: dict[str, Any]) -> Report:
    __tracebackhide__ = True
    if is_in_worker:
        raise SetupError(
            "the ranks import this file, so it must not start a check at its top level; "
            'move the call into a test, or under `if __name__ == "__main__":`'
        )
    environment = environment_of_driver() | {"PYTHONPATH": os.pathsep.join(folders_of_caller())}
    with tempfile.TemporaryDirectory() as folder:
        report_file = Path(folder, "report.json")
        arguments = ["stridecheck", *command, *arguments_for(settings), "--quiet", f"--json={report_file}"]
        try:
            done = subprocess.run(
                arguments, executable=driver_path(), env=environment, capture_output=True, errors="replace", check=False
            )
        except OSError as error:
            raise SetupError(f"cannot start {driver_path()}: {error.strerror}; install stridecheck with pip") from None
        if done.returncode not in (0, EXIT_FINDING):
            raise SetupError((done.stdout + done.stderr).strip() or f"the program ended with status {done.returncode}")
        report = read_report(json.loads(report_file.read_bytes()), done.stdout)
    if done.returncode == EXIT_FINDING:
        raise CheckFailed(report)
    # Nobody reads the text of a check that passes.
    for warning in dict.fromkeys(warning for run in report.json["runs"] for warning in run["warnings"]):
        warnings.warn(warning, stacklevel=3)
    return report
