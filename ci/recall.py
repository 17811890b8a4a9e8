"""Measures how soon a run finds each past or planted fault. ci/recall runs it.

A run has found a fault once it has saved a shrunk case that has the fault's own features in its trigger, and that
passes without the fault: on the release that fixed it, or on the subject with nothing planted.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

from releases import release_folder

SUBJECTS = Path(__file__).resolve().parents[1] / "tests/program/subjects"


@dataclass
class Fault:
    what: str
    # The trigger must have each of these.
    needs: list[str]
    arguments: list[str] = field(default_factory=lambda: ["--subject", "deepspeed"])
    # The faulty release of the package, and the one that fixed it.
    releases: tuple[str, str] | None = None
    package: str = "deepspeed"
    # What those releases need in an older version than today's.
    companions: tuple[str, ...] = ()
    # It tells the fault from another of the same release that has the same trigger.
    verdict: str | None = None
    # The variables that plant it.
    planted_by: dict[str, str] = field(default_factory=dict)


def planted_in_llama(what: str, fault: str) -> Fault:
    arguments = ["--subject", f"python:{SUBJECTS}/weights_only.py", "--model", f"{SUBJECTS}/nets.py:llama"]
    return Fault(what, [], arguments, planted_by={"FAULT": fault, "FAULTY_DTYPES": "bfloat16"})


FAULTS = {
    "one-rank-overflows": Fault(
        "ZeRO 1 skips a step on one rank only",
        ["stage=1", "overflow"],
        releases=("0.17.6", "0.18.0"),
    ),
    "accumulation": Fault("ZeRO 2 loses micro-batches", ["stage=2", "accumulation"], releases=("0.18.2", "0.18.3")),
    "offload-accumulation": Fault(
        "ZeRO 2 with offload loses micro-batches",
        ["stage=2", "accumulation", "offload_optimizer.device"],
        releases=("0.18.6", "0.19.0"),
    ),
    "fetch-by-all-reduce": Fault(
        "ZeRO 3 sums uninitialised padding",
        ["stage=3", "stage3_use_all_reduce_for_fetch_params"],
        releases=("0.19.3", "0.19.4"),
    ),
    "shifted-labels": Fault(
        "Trainer counts a causal model's first labels",
        [],
        ["--subject", "trainer", "--model", "hf:llama"],
        releases=("5.9.0", "5.10.1"),
        package="transformers",
        companions=("huggingface_hub~=1.5", "tokenizers~=0.22.0", "kernels~=0.12.0"),
    ),
    "short-window": Fault(
        "Trainer divides a short window by the full count",
        ["short_window"],
        ["--subject", "trainer", "--model", f"{SUBJECTS}/nets.py:mlp"],
        releases=("4.54.1", "4.55.0"),
        package="transformers",
        companions=("huggingface_hub~=0.34", "tokenizers~=0.21.0", "kernels~=0.6.1"),
    ),
    "missed-boundary": Fault(
        "Accelerate does not tell DeepSpeed where a short window ends",
        # On this release a full window raises an error, so `short_window` is in no trigger.
        ["accumulation"],
        ["--subject", "accelerate", "--model", f"{SUBJECTS}/nets.py:mlp"],
        releases=("1.7.0", "1.8.0"),
        package="accelerate",
        verdict="mismatch",
    ),
    "two-percent": planted_in_llama("one gradient is 2% off in bfloat16", "factor:1.02:layers.0.mlp.up_proj"),
    "lost-micro-batch": planted_in_llama("the second micro-batch is lost in bfloat16", "loses_micro_batch"),
}


class Bench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options

    def environment(self, fault: Fault, *, is_faulty: bool) -> dict[str, str]:
        variables = {**os.environ, "STRIDECHECK_PYTHON": sys.executable}
        if fault.releases:
            version = fault.releases[0 if is_faulty else 1]
            folder = release_folder(self.options.releases, fault.package, version, fault.companions)
            variables["PYTHONPATH"] = str(folder)
        return variables | (fault.planted_by if is_faulty else {})

    def passes_without(self, fault: Fault, case_file: Path) -> bool:
        command = [self.options.program, "replay", case_file, *fault.arguments, "--device", "cpu", "--json", "-"]
        done = subprocess.run(command, env=self.environment(fault, is_faulty=False), capture_output=True, check=False)
        return done.returncode == 0 and bool(json.loads(done.stdout)["verdicts"]["match"] == 1)

    def seconds_to_find(self, name: str, seed: int) -> float | None:
        """The run is stopped once it has found the fault."""
        fault = FAULTS[name]
        folder = self.options.out / f"{name}-{seed}"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        command = [self.options.program, "run", *fault.arguments, "--device", "cpu", "--known", "none"]
        command += ["--time", str(self.options.time), "--seed", str(seed), "--out", folder]
        environment = self.environment(fault, is_faulty=True)
        start = time.time()
        seen: set[Path] = set()
        with (
            (folder / "log.txt").open("w") as log,
            subprocess.Popen(command, env=environment, stdout=log, stderr=log) as run,
        ):
            has_ended = False
            while not has_ended:
                time.sleep(0.5)
                has_ended = run.poll() is not None
                for case_file in sorted(set(folder.glob("*.json")) - seen, key=os.path.getmtime):
                    seen.add(case_file)
                    if has_its_trigger(fault, case_file) and self.passes_without(fault, case_file):
                        run.terminate()
                        return float(case_file.stat().st_mtime - start)
        if run.returncode not in (0, 1):
            sys.exit(f"the run for {name} ended with status {run.returncode}; see {folder}/log.txt")
        return None


def has_its_trigger(fault: Fault, case_file: Path) -> bool:
    saved = json.loads(case_file.read_text())
    names = {*saved["trigger"], *(feature.partition("=")[0] for feature in saved["trigger"])}
    has_its_verdict = fault.verdict in (None, saved["verdict"])
    return saved.get("shrunk", True) and has_its_verdict and names.issuperset(fault.needs)


def main() -> None:
    parser = argparse.ArgumentParser(prog="ci/recall", description=__doc__)
    for option in ("--program", "--releases", "--out"):
        parser.add_argument(option, type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--seeds", type=int, default=5, help="how many runs for each fault")
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--time", type=float, default=300, help="the seconds of one run")
    parser.add_argument("faults", nargs="*", metavar="FAULT", help=f"default: {', '.join(FAULTS)}")
    options = parser.parse_args()
    if unknown := [name for name in options.faults if name not in FAULTS]:
        parser.error(f"there is no fault {unknown[0]}; choose from {', '.join(FAULTS)}")
    bench = Bench(options)
    print("| fault | in | found by | seconds, by seed | median |\n|---|---|---|---|---|")
    for name in options.faults or FAULTS:
        fault = FAULTS[name]
        seeds = range(options.first_seed, options.first_seed + options.seeds)
        times = [bench.seconds_to_find(name, seed) for seed in seeds]
        median = statistics.median(float("inf") if seconds is None else seconds for seconds in times)
        cells = [
            f"`{name}`: {fault.what}",
            f"{fault.package} {fault.releases[0]}" if fault.releases else "a planted engine",
            f"{len(times) - times.count(None)} of {len(times)}",
            ", ".join("none" if seconds is None else f"{seconds:.0f}" for seconds in times),
            f"{median:.0f} s" if median < float("inf") else "none",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
