"""Trains each of many Hugging Face types over each engine. ci/sweep runs it.

One written case first tells whether Trainer gives the type's loss the right weight. The drawn cases then run under
Trainer if it does, and else under Accelerate, where they can still show the engines' faults. The faults that every type
has are known beforehand, so that a run's time goes into what is particular to its type.

It exits 1 if a run fails to start, or has a finding that no catalogued cause explains.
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


def report_of(report: Path, arguments: list[Any], options: argparse.Namespace) -> Any:
    """It is None if the run could not start. A report that is there already is kept, so a sweep can be taken up."""
    folder = report.parent
    if not report.exists():
        folder.mkdir(parents=True, exist_ok=True)
        command = [options.program, *arguments, "--python", sys.executable, "--out", folder, "--json", report]
        with (folder / "log.txt").open("a") as log:
            subprocess.run(command, stdout=log, stderr=log, check=False)
    return json.loads(report.read_text()) if report.exists() else None


def faults_of_trainer(options: argparse.Namespace) -> dict[str, str]:
    """The cause for each type whose written case fails."""
    folder = options.out / "written"
    folder.mkdir(parents=True, exist_ok=True)
    for model_type in options.types:
        model = {"type": model_type, "config": {"padding": True, "ignored_labels": True}}
        case = {"operation": "ddp", "model": model, "accumulation": 2, "learning_rate": 0.0625}
        stored = {"format": 1, "suite": "model", "subject": "trainer", "case": case}
        (folder / f"{model_type}.json").write_text(json.dumps(stored))
    files = [folder / f"{model_type}.json" for model_type in options.types]
    report = report_of(folder / "report.json", ["replay", *files], options)
    if report is None or report["runs"][0]["problem"]:
        sys.exit(f"the written cases did not all run; see {folder}/log.txt")
    return {finding["case"]["model"]["type"]: cause_of(finding) for finding in report["findings"]}


def drawn_run(model_type: str, subject: str, options: argparse.Namespace) -> Any:
    """A cause needs a trigger. So if a finding has none, a second run takes up what is saved, and shrinks it."""
    folder = options.out / model_type
    arguments = ["run", "--subject", subject, "--model", f"hf:{model_type}", "--known", KNOWN, "--seed", options.seed]
    report = report_of(folder / "report.json", [*arguments, "--time", options.time], options)
    if report and not all(finding["cause"] for finding in report["findings"]):
        report["findings"] = report_of(folder / "shrunk.json", [*arguments, "--cases", "0"], options)["findings"]
    return report


def cause_of(finding: Any) -> str:
    return f"`{finding['cause']}`" if finding["cause"] else f"UNEXPLAINED {finding['verdict']}"


def cell_for(report: Any, engine: str) -> str:
    """How many cases were compared, and the causes of the new findings."""
    compared = report["runs"][0]["coverage"].get(f"operations/{engine}", 0)
    findings = [each for each in report["findings"] if each["operation"] == engine and not each["known"]]
    return ", ".join([str(compared), *sorted(set(map(cause_of, findings)))])


def main() -> int:
    parser = argparse.ArgumentParser(prog="ci/sweep", description=__doc__)
    for option in ("--program", "--out"):
        parser.add_argument(option, type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--time", default="60", help="the seconds of one type")
    parser.add_argument("--seed", default="1")
    parser.add_argument("types", nargs="*", metavar="TYPE", default=" ".join(TYPES_BY_TASK).split())
    options = parser.parse_args()
    faults = faults_of_trainer(options)
    print(f"| type | its loss under Trainer | {' | '.join(ENGINES)} |\n|---|---|{'---|' * len(ENGINES)}")
    status = 0
    for model_type in options.types:
        report = drawn_run(model_type, "accelerate" if model_type in faults else "trainer", options)
        cells = [faults.get(model_type, "right"), *(cell_for(report, each) if report else "" for each in ENGINES)]
        print(f"| `{model_type}` | {' | '.join(cells)} |", flush=True)
        if not report or report["runs"][0]["problem"] or any("UNEXPLAINED" in cell for cell in cells):
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
