"""The `stridecheck` command, which replaces its own process with the driver.

No Python process stays in between, so a launcher's signals reach the driver and its exit status is the command's.
"""

import os
import shutil
import signal
import sys
import sysconfig
from pathlib import Path
from typing import NoReturn

DRIVER = Path(__file__).resolve().parent / "bin" / "stridecheck"
EXIT_UNUSABLE = 2


def driver_path() -> str:
    """For the Python API, STRIDECHECK_DRIVER may name the full program, which has the subjects in C++ too."""
    return os.environ.get("STRIDECHECK_DRIVER") or str(DRIVER)


def environment_of_driver() -> dict[str, str]:
    return {**os.environ, "STRIDECHECK_PACKAGE_PYTHON": sys.executable}


def command_name() -> str:
    """What a user types to start this installation. The driver puts it in each finding's replay line."""
    script = Path(sys.argv[0])
    if script.name == "__main__.py":
        script = Path(sysconfig.get_path("scripts")) / "stridecheck"
    if not script.exists():
        return str(DRIVER)
    on_path = shutil.which("stridecheck")
    if on_path and script.samefile(on_path):
        return "stridecheck"
    return str(script)


def main() -> NoReturn:
    # Python ignores these signals, and a program that it starts would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execve(DRIVER, [command_name(), *sys.argv[1:]], environment_of_driver())
    except OSError as error:
        remedy = "Install stridecheck again with `pip install --force-reinstall`."
        print(f"stridecheck: cannot start {DRIVER}: {error.strerror}. {remedy}", file=sys.stderr)
        sys.exit(EXIT_UNUSABLE)
