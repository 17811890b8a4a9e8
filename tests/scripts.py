"""Runs exported scripts. Each runs in a fork of one process, so that PyTorch is imported once for them all."""

import importlib
import json
import multiprocessing
import os
import runpy
import subprocess
import sys
from pathlib import Path


def run_scripts(paths, preload=("torch",)):
    """Each script's exit status, and what it printed."""
    command = [sys.executable, __file__, ",".join(preload), *paths]
    environment = {**os.environ, "DS_ACCELERATOR": "cpu", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, timeout=600, check=True)
    statuses = json.loads(done.stdout.splitlines()[-1])
    return statuses, [Path(f"{path}.log").read_text() for path in paths]


def become_script(path):
    with open(f"{path}.log", "w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    runpy.run_path(path, run_name="__main__")


def status_of(path):
    process = multiprocessing.get_context("fork").Process(target=become_script, args=[path])
    process.start()
    process.join()
    return process.exitcode


if __name__ == "__main__":
    for module in sys.argv[1].split(","):
        importlib.import_module(module)
    print(json.dumps([status_of(path) for path in sys.argv[2:]]))
