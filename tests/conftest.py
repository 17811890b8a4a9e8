import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

SOURCE = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("STRIDECHECK_BUILD", SOURCE / "build")).resolve()
TESTBED = SOURCE / ".deps/testbed/bin"


def cached(name):
    return re.search(rf"^{name}:\w+=(.*)$", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE)[1]


def require(tool):
    if not tool.exists():
        pytest.skip(f"there is no {tool}; ci/test installs it")
    return tool


def require_namespaces():
    if subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True, check=False).returncode:
        pytest.skip("this user may not make namespaces")


class Program:
    """The stridecheck program, run in a folder of its own and with no GPU in sight."""

    def __init__(self, folder):
        self.folder = folder
        self.started = folder.stat().st_mtime
        self.environment = {
            **os.environ,
            "CUDA_VISIBLE_DEVICES": "",
            "TMPDIR": str(folder),
            "STRIDECHECK_PYTHON": sys.executable,
        }

    def start(self, *arguments, **options):
        command = [BUILD / "bin/stridecheck", *map(str, arguments)]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        return subprocess.Popen(command, cwd=self.folder, env=self.environment, text=True, **options)

    def __call__(self, *arguments):
        with self.start(*arguments) as process:
            try:
                out, err = process.communicate(timeout=300)
            finally:
                process.kill()
        return subprocess.CompletedProcess(arguments, process.returncode, out, err)

    def report(self, *arguments):
        done = self(*arguments, "--json", "-")
        assert done.stdout, done.stderr
        return done.returncode, json.loads(done.stdout)


@pytest.fixture
def stridecheck(tmp_path):
    return Program(tmp_path)
