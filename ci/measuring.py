"""Runs the program for a figure, and keeps what the run has reported and cost."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from releases import release_folder

ROOT = Path(__file__).resolve().parents[1]


@dataclass
class Measured:
    report: dict[str, Any]
    status: int
    seconds: float
    # It is the most that the machine had in use, over what it had before.
    gibibytes: float

    @property
    def compared(self) -> int:
        return sum(run["compared"] for run in self.report["runs"])

    @property
    def new_findings(self) -> list[dict[str, Any]]:
        return [finding for finding in self.report["findings"] if not finding["known"]]

    def seconds_in(self, *activities: str) -> float:
        profiles = [run["profile"] for run in self.report["runs"]]
        return float(sum(profile[name]["seconds"] for profile in profiles for name in activities if name in profile))


def available_gibibytes() -> float:
    sizes = dict(line.split(":") for line in Path("/proc/meminfo").read_text().splitlines())
    return int(sizes["MemAvailable"].split()[0]) / 2**20


@dataclass
class Meter:
    program: Path
    releases: Path
    out: Path
    seed: int
    runs_so_far: int = 0

    def run(self, options: str, deepspeed: str | None = None) -> Measured:
        """`deepspeed` is an older release to test."""
        variables = {"PYTHONPATH": str(release_folder(self.releases, "deepspeed", deepspeed))} if deepspeed else {}
        return self.measure(["run", *shlex.split(options), "--seed", str(self.seed)], variables)

    def replay(self, cases: list[dict[str, Any]], options: str) -> Measured:
        files = [self.out / f"case-{number}.json" for number in range(len(cases))]
        for file, case in zip(files, cases, strict=True):
            file.write_text(json.dumps({"format": 1, "suite": "model", "case": case}))
        return self.measure(["replay", *map(str, files), *shlex.split(options)], {})

    def python_with_deepspeed(self, version: str) -> Path:
        """Writes a script that stands for the Python of another environment."""
        folder = release_folder(self.releases, "deepspeed", version)
        script = self.out / f"python-with-deepspeed-{version}"
        script.write_text(f'#!/bin/sh\nPYTHONPATH={shlex.quote(str(folder))} exec {shlex.quote(sys.executable)} "$@"\n')
        script.chmod(0o755)
        return script

    def measure(self, arguments: list[str], variables: dict[str, str]) -> Measured:
        self.runs_so_far += 1
        folder = self.out / str(self.runs_so_far)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        report = folder / "report.json"
        command = [str(self.program), *arguments, "--out", str(folder / "cases"), "--json", str(report)]
        environment = {**os.environ, "STRIDECHECK_PYTHON": sys.executable, **variables}
        available_before = least_available = available_gibibytes()
        start = time.monotonic()
        with (
            (folder / "log.txt").open("w") as log,
            subprocess.Popen(command, cwd=ROOT, env=environment, stdout=log, stderr=log) as process,
        ):
            while process.poll() is None:
                least_available = min(least_available, available_gibibytes())
                time.sleep(0.1)
        seconds = time.monotonic() - start
        if not report.exists():
            sys.exit(f"`{shlex.join(arguments)}` ended with status {process.returncode}; see {folder}/log.txt")
        return Measured(json.loads(report.read_text()), process.returncode, seconds, available_before - least_available)
