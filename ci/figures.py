"""Prints the tables of docs/performance.md. ci/figures runs it.

Each table is a function that yields its heading and then its rows. Every run's log and report stay in the build folder.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from measuring import Measured, Meter

Table = Iterator[list[object]]

MODELS = "tests/benchmarks/models.py"
WEIGHTS_ONLY = "python:tests/program/subjects/weights_only.py"
SILENT_VERDICTS = ("mismatch", "corruption", "accepted")
# Two steps of two micro-batches are the most that is drawn for a large model.
LONGEST_CASE = {"optimizer": "adamw", "learning_rate": 2.0**-7, "accumulation": 2, "steps": [{}, {}]}


def causes_of(findings: list[dict[str, Any]]) -> set[str]:
    return {finding["cause"] for finding in findings if finding["cause"]}


def without_cause(run: Measured) -> int:
    return sum(finding["cause"] is None for finding in run.new_findings)


def searches(all_options: list[str], meter: Meter) -> Table:
    yield ["options", "compared", "findings", "not shrunk", "without a cause", "causes", "silent causes", "seconds"]
    for options in all_options:
        run = meter.run(f"{options} --known none")
        shrunk = [finding for finding in run.new_findings if finding["shrunk"]]
        silent = [finding for finding in shrunk if finding["verdict"] in SILENT_VERDICTS]
        findings = [len(run.new_findings), len(run.new_findings) - len(shrunk), without_cause(run)]
        yield [f"`{options}`", run.compared, *findings, len(causes_of(shrunk)), len(causes_of(silent)), run.seconds]


def speed_row(label: str, run: Measured) -> list[object]:
    starting = run.seconds_in("starting ranks")
    in_ranks = run.seconds_in("fresh ranks", "live ranks", "stuck ranks")
    in_driver = run.seconds_in("reference", "judging")
    jobs = run.report["runs"][0]["jobs"]
    return [label, jobs, run.compared, len(run.new_findings), run.seconds, starting, in_ranks, in_driver]


def speeds(all_options: list[str], meter: Meter) -> Table:
    yield ["options", "jobs", "compared", "new findings", "seconds", "starting ranks", "ranks", "reference and judging"]
    for options in all_options:
        yield speed_row(f"`{options}`", meter.run(options))


def speeds_on_cpu(meter: Meter) -> Table:
    yield from speeds([f"--subject {engine} --time 60" for engine in ("deepspeed", "ddp", "fsdp2")], meter)
    options = "--subject deepspeed --known none --time 300"
    yield speed_row(f"`{options}`, on release 0.18.5", meter.run(options, deepspeed="0.18.5"))


def false_alarms(all_options: list[str], meter: Meter) -> Table:
    yield ["options", "cases", "`match`", "new findings", "without a cause"]
    for options in all_options:
        run = meter.run(options)
        matches = run.report["verdicts"]["match"]
        yield [f"`{options}`", run.report["cases"], matches, len(run.new_findings), without_cause(run)]


def steady_signal(subjects: list[str], seconds: int, meter: Meter) -> Table:
    yield ["subject", "compared", "new findings", "without a cause", "exit status", "seconds"]
    for subject in subjects:
        run = meter.run(f"--subject {subject} --time {seconds}")
        yield [f"`{subject}`", run.compared, len(run.new_findings), without_cause(run), run.status, run.seconds]


def seen_in_16_bits(meter: Meter) -> Table:
    dtypes = ["bfloat16", "float16"]
    yield ["model", *dtypes]
    for model in ("gemma", "opt", "vit"):
        run = meter.run(f"--subject {WEIGHTS_ONLY} --model {MODELS}:{model} --cases 24")
        row: list[object] = [f"`{model}`"]
        for dtype in dtypes:
            errors = run.report["runs"][0]["sensitivity_by_parameter"][dtype].values()
            seen = sum(error is not None and error <= 0.02 for error in errors)
            row.append(f"{seen} of {len(errors)}")
        yield row


def large_models(models_and_subjects: list[tuple[str, str]], meter: Meter) -> Table:
    yield ["model", "subject", "seconds in bfloat16", "in float32", "in all", "GiB of host memory"]
    for model, subject in models_and_subjects:
        cases = [{**LONGEST_CASE, "dtype": "bfloat16"}, {**LONGEST_CASE, "clip": 1}]
        if subject == "deepspeed":
            cases[0]["engine"] = {"stage": 3}
            cases[1]["engine"] = {"stage": 2}
        run = meter.replay(cases, f"--subject {subject} --model {MODELS}:{model}")
        replays = run.report["runs"][0]["replays"]
        outcomes = [f"{replay['seconds']:.0f}, `{replay['verdict']}`" for replay in replays]
        yield [f"`{model}`", f"`{subject}`", *outcomes, run.seconds, f"{run.gibibytes:.1f}"]


def upgrade(meter: Meter) -> Table:
    yield ["findings", "fail on both releases", "marked", "undecided", "seconds"]
    baseline = meter.python_with_deepspeed("0.18.3")
    options = f"--subject deepspeed --suite sharding --known none --time 90 --baseline '{baseline}'"
    run = meter.run(options, deepspeed="0.18.2")
    findings = run.new_findings
    on_both = sum(finding["regression"] is False for finding in findings)
    marked = [f"{each['verdict']} `{'+'.join(each['trigger'])}`" for each in findings if each["regression"]]
    undecided = sum(finding["regression"] is None for finding in findings)
    yield [len(findings), on_both, ", ".join(marked), undecided, run.seconds]


SEARCHES = [
    "--subject gloo --time 40",
    "--subject dtensor --time 300",
    "--subject pipelining --time 90",
    "--subject megatron --world 4 --time 90",
]
CONTROLS = [
    "--subject safe --world 3 --time 15",
    "--subject libtorch --time 45",
    "--subject libtorch --suite parallel --world 4 --time 20",
    f"--subject ddp --model {MODELS}:gemma --time 45",
    f"--subject fsdp2 --model {MODELS}:opt --time 45",
]
LISTED_SUBJECTS = ["gloo", "fsdp", "tensor-parallel", "dtensor-replicated", "dtensor", "pipelining", "megatron"]
LARGE = [("distilgpt2", "ddp"), ("distilgpt2", "fsdp2"), ("distilgpt2", "deepspeed"), ("small_gpt2", "ddp")]
ON_CPU: dict[str, Callable[[Meter], Table]] = {
    "search": partial(searches, SEARCHES),
    "speed": speeds_on_cpu,
    "false-alarms": partial(false_alarms, CONTROLS),
    "steady": partial(steady_signal, LISTED_SUBJECTS, 45),
    "16-bits": seen_in_16_bits,
    "large": partial(large_models, LARGE),
    "upgrade": upgrade,
}

THIRTY_CASES = "--subject deepspeed --suite sharding --known none --cases 30"
LLAMA_IN_BFLOAT16 = "--subject python:tests/benchmarks/ddp_in_bfloat16.py --model hf:llama --cases 1000 --jobs 8"
# GPU time is dear, so these are small, and run only when they are named.
ON_GPU: dict[str, Callable[[Meter], Table]] = {
    "gpu-nccl": partial(searches, ["--subject nccl --time 45"]),
    "gpu-causes": partial(searches, ["--subject deepspeed --time 300"]),
    "gpu-ddp": partial(speeds, ["--subject ddp --time 300"]),
    "gpu-fsdp2": partial(speeds, ["--subject fsdp2 --time 300"]),
    "gpu-deepspeed": partial(speeds, ["--subject deepspeed --time 300"]),
    "gpu-brief": partial(speeds, ["--subject ddp --time 45", "--subject deepspeed --time 45"]),
    "gpu-jobs": partial(speeds, [f"{THIRTY_CASES} --jobs 1", f"{THIRTY_CASES} --jobs 4"]),
    "gpu-false-alarms": partial(false_alarms, [LLAMA_IN_BFLOAT16]),
    "gpu-large": partial(large_models, [("billion_llama", "fsdp2")]),
}


def cell_text(cell: object) -> str:
    return f"{cell:,.0f}" if isinstance(cell, int | float) else str(cell)


def print_table(table: Table) -> None:
    heading = next(table)
    print(f"| {' | '.join(map(cell_text, heading))} |\n{'|---' * len(heading)}|")
    for row in table:
        print(f"| {' | '.join(map(cell_text, row))} |", flush=True)


def main() -> None:
    tables = ON_CPU | ON_GPU
    parser = argparse.ArgumentParser(prog="ci/figures", description=__doc__)
    for option in ("--program", "--releases", "--out"):
        parser.add_argument(option, type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"default: {', '.join(ON_CPU)}")
    options = parser.parse_args()
    if unknown := [name for name in options.tables if name not in tables]:
        parser.error(f"there is no table {unknown[0]}; choose from {', '.join(tables)}")
    for name in options.tables or ON_CPU:
        out = options.out.resolve() / name
        out.mkdir(parents=True, exist_ok=True)
        print(f"\n## {name}\n")
        print_table(tables[name](Meter(options.program.resolve(), options.releases.resolve(), out, options.seed)))


if __name__ == "__main__":
    main()
