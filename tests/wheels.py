"""Builds the wheel as pip does for a user, and installs it in new virtual environments."""

import fcntl
import functools
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

from conftest import BUILD, SOURCE, cached, require

PACKAGING_PYTHON = SOURCE / ".deps/packaging/bin/python"
FOLDER = BUILD / "wheel"
# With the same values as in the main build, ccache already has nearly every object.
SHARED_SETTINGS = ("CMAKE_CXX_COMPILER", "CMAKE_CXX_COMPILER_LAUNCHER", "CMAKE_PREFIX_PATH", "STRIDECHECK_WERROR")


def pip(*arguments):
    command = [require(PACKAGING_PYTHON), "-m", "pip", *map(str, arguments), "--no-index"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def settings_of_the_main_build():
    cache = (BUILD / "CMakeCache.txt").read_text()
    return [
        f"--config-settings=cmake.define.{name}={cached(name)}" for name in SHARED_SETTINGS if f"\n{name}:" in cache
    ]


@functools.cache
def built_wheel():
    # CTest runs folders of tests side by side, and they share one build folder.
    FOLDER.mkdir(exist_ok=True)
    with (FOLDER / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        out = FOLDER / f"for-{os.getpid()}"
        options = [f"--config-settings=build-dir={FOLDER / 'build'}", *settings_of_the_main_build()]
        pip("wheel", "--no-build-isolation", "--wheel-dir", out, *options, SOURCE)
        (wheel,) = out.glob("*.whl")
        wheel = wheel.replace(FOLDER / wheel.name)
        shutil.rmtree(out)
    return wheel


def site_packages(environment):
    (folder,) = environment.glob("lib/python*/site-packages")
    return folder


def install_wheel(environment, with_torch=True):
    """Makes a virtual environment, which borrows this Python's PyTorch. Returns its folder of commands."""
    venv.create(environment, symlinks=True)
    pip("--python", environment / "bin/python", "install", "--no-compile", built_wheel())
    if with_torch:
        borrowed = [folder for folder in sys.path if Path(folder).name.endswith("-packages")]
        (site_packages(environment) / "borrowed.pth").write_text("\n".join(borrowed))
    return environment / "bin"
