"""Installs older releases of a package beside today's, each in a folder that goes on PYTHONPATH."""

import os
import subprocess
import sys
from pathlib import Path


def release_folder(releases: Path, package: str, version: str, companions: tuple[str, ...] = ()) -> Path:
    """`companions` are what that release needs in an older version than today's."""
    folder = releases / f"{package}-{version}"
    if (folder / package).exists():
        return folder
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--upgrade", "--target", str(folder)]
    if companions:
        subprocess.run([*install, *companions], check=True)
    variables = {**os.environ, "DS_ACCELERATOR": "cpu"}
    subprocess.run([*install, "--no-deps", f"{package}=={version}"], env=variables, check=True)
    return folder
