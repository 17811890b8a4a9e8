"""Trains each of many Hugging Face types under a trainer, and so over each of its engines. ci/sweep runs it.

The faults that every type has are known beforehand, so that a run's time goes into what is particular to its type. It
exits 1 if a run fails to start, or has a finding that no catalogued cause explains.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

KNOWN = Path(__file__).resolve().parent / "sweep-known.json"
ENGINES = ["ddp", "fsdp", "fsdp2", "deepspeed"]
TYPES_BY_TASK = [
    "llama gpt2 gpt_neo gptj gpt_neox opt bloom falcon mistral gemma gemma2 qwen2 qwen3 phi phi3 olmo2 starcoder2",
    "mixtral qwen2_moe olmoe granitemoe",
    "bert roberta distilbert albert electra deberta-v2 modernbert",
    "t5 mt5 bart marian pegasus",
    "wav2vec2 hubert wavlm whisper",
    "vit swin convnext resnet beit",
]


def report_of(model_type: str, options: argparse.Namespace) -> Any:
    """It is None if the run could not start. A report that is there already is kept, so a sweep can be taken up."""
    folder = options.out / f"{options.subject}-{model_type}"
    report = folder / "report.json"
    if not report.exists():
        folder.mkdir(parents=True, exist_ok=True)
        command = [options.program, "run", "--subject", options.subject, "--model", f"hf:{model_type}"]
        command += ["--python", sys.executable, "--known", KNOWN, "--time", str(options.time), "--seed", options.seed]
        with (folder / "log.txt").open("w") as log:
            subprocess.run([*command, "--out", folder, "--json", report], stdout=log, stderr=log, check=False)
    return json.loads(report.read_text()) if report.exists() else None


def new_causes(report: Any, engine: str) -> list[str]:
    findings = [each for each in report["findings"] if each["operation"] == engine and not each["known"]]
    return sorted({finding["cause"] or f"UNEXPLAINED {finding['verdict']}" for finding in findings})


def cell_for(report: Any, engine: str) -> str:
    compared = report["runs"][0]["coverage"].get(f"operations/{engine}", 0)
    return ", ".join([str(compared), *(f"`{cause}`" for cause in new_causes(report, engine))])


def main() -> int:
    parser = argparse.ArgumentParser(prog="ci/sweep", description=__doc__)
    for option in ("--program", "--out"):
        parser.add_argument(option, type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--subject", default="trainer", choices=["trainer", "accelerate", "lightning"])
    parser.add_argument("--time", type=float, default=60, help="the seconds of one type")
    parser.add_argument("--seed", default="1")
    parser.add_argument("types", nargs="*", metavar="TYPE", default=" ".join(TYPES_BY_TASK).split())
    options = parser.parse_args()
    print(f"| type | {' | '.join(ENGINES)} |\n|---|{'---|' * len(ENGINES)}")
    status = 0
    for model_type in options.types:
        report = report_of(model_type, options)
        cells = [cell_for(report, engine) if report else "NOT RUN" for engine in ENGINES]
        print(f"| `{model_type}` | {' | '.join(cells)} |", flush=True)
        if not report or report["runs"][0]["problem"] or any("UNEXPLAINED" in cell for cell in cells):
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
